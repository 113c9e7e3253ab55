"""Prometheus itself reads the server, with the files of deploy/."""

import http.client
import json
import math
import re
import socket
import subprocess
import time
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
import yaml
from folders import debian_program
from harness import PATIENCE, ROOT, TINY, RunningServer, greedy, token_ids, wait_until
from observe import COMPLETION, MONOTONE, TRACE_ID, TRACEPARENT, Scrape, promtool

DEPLOY = ROOT / "deploy"
# The last asks for no format, and gets protobuf by its Accept header.
JOBS = ("tickwise", "text", "protobuf")


class Prometheus:
    """With the shipped configuration, but quicker, aimed at `server`, and with a job for each format."""

    def __init__(self, folder, server):
        config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
        job = config["scrape_configs"][0] | {"static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
        config["scrape_configs"] = [
            job,
            job | {"job_name": "text", "params": {"format": ["text"]}},
            job | {"job_name": "protobuf", "params": {}},
        ]
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(DEPLOY / name) for name in config["rule_files"]]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        # Bound but not listening, it lets Prometheus have the port and keeps chance users off it.
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind(("127.0.0.1", 0))
        self._port = self._holder.getsockname()[1]
        self._moment = None
        self._log = folder / "log"
        flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
        flags += [f"--web.listen-address=127.0.0.1:{self._port}", "--enable-feature=native-histograms,exemplar-storage"]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen([debian_program("prometheus"), *flags], stdout=log, stderr=log)

    def close(self):
        self._process.kill()
        self._process.wait()
        self._holder.close()

    def log(self):
        assert self._process.poll() is None, self._log.read_text()
        return self._log.read_text()

    def api(self, path, **parameters):
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE)) as connection:
            connection.request("GET", f"/api/v1/{path}?{urlencode(parameters)}")
            answer = json.load(connection.getresponse())
        assert answer["status"] == "success", answer
        return answer["data"]

    def values(self, query):
        """As of the end of the last wait, so that a later scrape that times out hides nothing."""
        return [float(series["value"][1]) for series in self.api("query", query=query, time=self._moment)["result"]]

    def wait_for_requests(self, count):
        # A scrape that began while the last request was ending may have only a part of it.
        query = f"sum by (job) (tickwise_requests_total) and on (job) timestamp(up) > {time.time()}"

        def is_scraped():
            self._moment = time.time()
            return self.values(query) == [count] * len(JOBS)

        wait_until(is_scraped, "a scrape by every job")


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    server = RunningServer(TINY, "--alias", "tiny", "--threads", 1)
    try:
        with closing(Prometheus(tmp_path_factory.mktemp("prometheus"), server)) as prometheus:
            wait_until(lambda: "Server is ready" in prometheus.log(), "Prometheus to start")
            prometheus.wait_for_requests(0)
            bodies = [greedy(token_ids(10 + 7 * index, index // 2), 3) for index in range(100)]
            bodies.append(greedy([100] * 20, 200, **MONOTONE))
            receipts = [server.post(COMPLETION, body, TRACEPARENT).json["stats"] for body in bodies]
            prometheus.wait_for_requests(len(receipts))
            yield SimpleNamespace(server=server, prometheus=prometheus, receipts=receipts)
    finally:
        server.stop()


def test_all_three_formats_are_scraped_whole(scraped):
    prometheus, families = scraped.prometheus, Scrape(scraped.server).families
    assert not re.findall(r"level=(?:warn|error) component=\"scrape.*", prometheus.log())
    for job in JOBS:
        assert prometheus.values(f'tickwise_generated_tokens_total{{job="{job}"}}') == [100 * 3 + 200]
        names = prometheus.api("label/__name__/values", **{"match[]": f'{{job="{job}"}}'})
        assert families <= {re.sub(r"^tickwise_|_bucket$", "", name) for name in names}


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("*/*", "text/plain; version=0.0.4"),
        ("application/openmetrics-text;version=1.0.0,text/plain;q=0.5", "application/openmetrics-text"),
    ],
)
def test_the_accept_header_picks_the_format(scraped, accept, expected):
    assert scraped.server.get("/metrics", {"Accept": accept}).headers["Content-Type"].startswith(expected)


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9, 0.99])
@pytest.mark.parametrize(("name", "field"), [("time_to_first_token", "ttft_ms"), ("request_duration", "e2e_ms")])
def test_a_quantile_of_the_native_histogram_is_within_5_percent(scraped, name, field, quantile):
    exact = sorted(receipt[field] for receipt in scraped.receipts)[math.ceil(quantile * len(scraped.receipts)) - 1]
    query = f'histogram_quantile({quantile}, sum(tickwise_{name}_seconds{{job="protobuf"}}))'
    assert scraped.prometheus.values(query) == [pytest.approx(exact / 1000, rel=0.05)]


def test_an_exemplar_leads_to_its_request_and_trace(scraped):
    first_tokens = {receipt["id"]: receipt["ttft_ms"] / 1000 for receipt in scraped.receipts}
    query = 'tickwise_time_to_first_token_seconds_bucket{job="tickwise"}'
    exemplars = [
        item for series in scraped.prometheus.api("query_exemplars", query=query) for item in series["exemplars"]
    ]
    assert exemplars
    for exemplar in exemplars:
        assert float(exemplar["value"]) == pytest.approx(first_tokens[exemplar["labels"]["request_id"]], rel=1e-4)
        assert exemplar["labels"]["trace_id"] == TRACE_ID


def test_every_query_of_the_grafana_dashboard_returns_data(scraped):
    dashboard = json.loads((DEPLOY / "grafana.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert scraped.prometheus.api(f"label/{label}/values", **{"match[]": series.replace("$job", "tickwise")})
    assert len(queries) > 20
    for query in queries:
        for variable, value in {"$job": "tickwise", "$instance": ".+", "$__rate_interval": "10m"}.items():
            query = query.replace(variable, value)
        values = scraped.prometheus.values(query)
        assert values and all(map(math.isfinite, values)), query


def test_the_alerts_read_series_that_are_served(scraped):
    (group,) = scraped.prometheus.api("rules")["groups"]
    tested = {
        case["alert_rule_test"][0]["alertname"]
        for case in yaml.safe_load((DEPLOY / "alerts_test.yml").read_text())["tests"]
    }
    assert tested == {rule["name"] for rule in group["rules"]}
    for rule in group["rules"]:
        selectors = re.findall(r"\w+\{.*?\}", rule["query"])
        assert selectors and all(map(scraped.prometheus.values, selectors)), rule["query"]


def test_promtool_finds_nothing(scraped):
    for path in ("/metrics", "/metrics/dispatch?format=prometheus"):
        assert promtool("check", "metrics", piped=scraped.server.get(path).body.decode()) == ""
    promtool("check", "config", DEPLOY / "prometheus.yml")
    promtool("test", "rules", DEPLOY / "alerts_test.yml")
