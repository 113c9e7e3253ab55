# Builds the Debian package, and installs it in a clean image. See docs/install.md.
FROM debian:12-slim AS build
WORKDIR /source
# First alone, so that a change to the sources keeps this layer.
COPY scripts/common.sh scripts/packages.sh scripts/
RUN scripts/packages.sh build deb
COPY . .
RUN make deb

FROM debian:12-slim
RUN --mount=type=bind,from=build,source=/source/dist,target=/packages \
    apt-get update \
    && apt-get install --yes --no-install-recommends /packages/*.deb \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 tickwise \
    && useradd --uid 10001 --gid 10001 --no-log-init --create-home --home-dir /data tickwise
USER 10001:10001
WORKDIR /data
# Inside a container, loopback is out of everyone's reach.
ENV HOME=/data TICKWISE_HOST=0.0.0.0
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["tickwise"]
CMD ["serve"]
