"""Runs workers behind vllm-router, with Prometheus over them, all on loopback. docs/fleet.md describes it."""

import argparse
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from folders import CACHE, ROOT, debian_program

HOST = "127.0.0.1"
ROUTER = CACHE / "vllm-router-venv/bin/vllm-router"
ROUTER_FLAGS = [
    *("--policy", "cache_aware"),
    *("--worker-startup-check-interval", "1"),
    # A dead worker is out within a second, and a request's retries last for three.
    *("--health-check-interval-secs", "1", "--health-failure-threshold", "1", "--health-success-threshold", "1"),
    *("--retry-max-retries", "8", "--retry-initial-backoff-ms", "100"),
    # It counts a 501 or a 504 against the worker, so a few requests with a short `timeout` would close the fleet.
    "--disable-circuit-breaker",
]
STOP_SECONDS = 30


class FleetError(Exception):
    pass


@dataclass
class Member:
    name: str
    port: int
    log: Path
    process: subprocess.Popen[bytes]

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def answers(self, method: str, path: str) -> bool:
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=STOP_SECONDS)) as connection:
            try:
                connection.request(method, path)
                return connection.getresponse().status == 200
            except (OSError, http.client.HTTPException):
                return False

    def obituary(self) -> str:
        last_lines = "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])
        return f"{self.name} has ended with status {self.process.returncode}. The end of {self.log}:\n{last_lines}"

    def wait_until_ready(self, path: str) -> None:
        while not self.answers("GET", path):
            if self.process.poll() is not None:
                raise FleetError(self.obituary())
            time.sleep(0.05)

    def stop(self) -> None:
        try:
            self.process.terminate()
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            print(f"{self.name} did not stop within {STOP_SECONDS} s, and is killed", file=sys.stderr)
        finally:
            self.process.kill()
            self.process.wait()


def cpu_shares(count: int) -> list[list[int]]:
    """The processors that this process may use, dealt out by whole cores. Too few cores are shared."""
    by_core: dict[str, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        by_core.setdefault(siblings.read_text() if siblings.exists() else str(cpu), []).append(cpu)
    cores = list(by_core.values())
    shares = [cores[len(cores) * index // count : len(cores) * (index + 1) // count] for index in range(count)]
    return [[cpu for core in share or cores for cpu in core] for share in shares]


def shared_defaults(binary: Path, count: int, environment: Mapping[str, str]) -> dict[str, str]:
    """Each worker's part of the threads and the memory that a lone server would take."""
    report = subprocess.run([binary, "devices"], capture_output=True, text=True, env=environment)
    threads = re.search(r"(\d+) \(--threads\)", report.stdout)
    memory = re.search(r"([\d.]+) ([KMGT])iB \(--memory\)", report.stdout)
    if not threads or not memory:
        raise FleetError(f"`{binary} devices` failed: {report.stderr.strip()}")
    memory_bytes = float(memory[1]) * 1024 ** (1 + "KMGT".index(memory[2]))
    return {
        "TICKWISE_THREADS": str(max(1, int(threads[1]) // count)),
        "TICKWISE_MEMORY": str(int(memory_bytes / count)),
    }


class Fleet(ExitStack):
    """Leaving its `with` block stops whatever start() has started. A port of 0 takes free ones."""

    def __init__(
        self,
        serve_arguments: Sequence[str],
        folder: Path,
        size: int = 2,
        binary: Path = ROOT / "build/tickwise",
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        super().__init__()
        self.workers: list[Member] = []
        self.folder = folder.resolve()
        self._serve = [str(binary), "serve", *serve_arguments]
        self._cpus = cpu_shares(size)
        self._environment = dict(environment)
        # As variables, so that the user's own variables and flags win.
        self._defaults = shared_defaults(binary, size, environment) | {
            "TICKWISE_CACHE_DIR": str(self.folder / "cache"),
            "TICKWISE_METRICS_COMPAT": "vllm",
        }

    def start(self, port: int = 0, prometheus_port: int = 0) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        router_port, prometheus_port = self._reserve(port), self._reserve(prometheus_port)
        worker_ports = [self._reserve(port and port + 1 + index) for index in range(len(self._cpus))]
        self.router_metrics_port = self._reserve(0)
        # One after the other, so that a model is downloaded once.
        for worker_port in worker_ports:
            self._start_worker(worker_port)
        self.prometheus = self._start_prometheus(prometheus_port)
        self.router = self._start_router(router_port)
        self.router.wait_until_ready("/readiness")
        self.prometheus.wait_until_ready("/-/ready")

    def _reserve(self, port: int) -> int:
        """A socket that is bound but never listens lets a member have the port, and keeps chance users off it."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind((HOST, port))
        except (OSError, OverflowError) as error:
            raise FleetError(f"cannot use port {port}: {error}. See --port and --prometheus-port") from None
        return int(holder.getsockname()[1])

    def _launch(self, name: str, port: int, command: Sequence[object], environment: Mapping[str, str]) -> Member:
        log = self.folder / f"{name}.log"
        print(f"Starting {name}, whose log is {log}", flush=True)
        # In a session of its own it gets no Ctrl-C, so that members stop in order. It ends too if we are killed.
        with log.open("wb") as output:
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM", *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
            )
        member = Member(name, port, log, process)
        self.callback(member.stop)
        return member

    def _start_worker(self, port: int) -> None:
        cpus = ",".join(map(str, self._cpus[len(self.workers)]))
        command = ["taskset", "--cpu-list", cpus, *self._serve, "--host", HOST, "--port", port]
        worker = self._launch(f"worker-{len(self.workers) + 1}", port, command, self._defaults | self._environment)
        self.workers.append(worker)
        worker.wait_until_ready("/health")

    def _start_router(self, port: int) -> Member:
        if not ROUTER.exists():
            raise FleetError(f"{ROUTER} is missing: run `make router`")
        command = [ROUTER, *ROUTER_FLAGS, "--host", HOST, "--port", port]
        command += ["--prometheus-host", HOST, "--prometheus-port", self.router_metrics_port]
        # Its default lets any web page read the answers.
        command += ["--cors-allowed-origins", f"http://{HOST}:{port}"]
        command += ["--worker-urls", *(worker.url for worker in self.workers)]
        return self._launch("router", port, command, self._environment | {"NO_PROXY": HOST, "no_proxy": HOST})

    def _start_prometheus(self, port: int) -> Member:
        def job(name: str, ports: Sequence[int]) -> dict[str, object]:
            return {"job_name": name, "static_configs": [{"targets": [f"{HOST}:{port}" for port in ports]}]}

        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "15s"},
            "rule_files": [str(ROOT / "deploy/alerts.yml")],
            "scrape_configs": [
                job("tickwise", [worker.port for worker in self.workers]),
                job("router", [self.router_metrics_port]),
            ],
        }
        path = self.folder / "prometheus.yml"
        path.write_text(json.dumps(config, indent=2))  # JSON is YAML.
        command = [debian_program("prometheus"), f"--config.file={path}", f"--web.listen-address={HOST}:{port}"]
        command += [f"--storage.tsdb.path={self.folder}/prometheus", "--storage.tsdb.retention.time=1d"]
        return self._launch("prometheus", port, [*command, "--enable-feature=exemplar-storage"], self._environment)

    def watch(self) -> None:
        """Goes on without a worker that has ended, as long as another is left."""
        alive = [self.router, self.prometheus, *self.workers]
        while True:
            time.sleep(0.2)
            for member in [member for member in alive if member.process.poll() is not None]:
                alive.remove(member)
                if member not in self.workers or not any(worker in alive for worker in self.workers):
                    raise FleetError(member.obituary())
                print(member.obituary(), file=sys.stderr, flush=True)


def interrupt(_signal: int, _frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other arguments, the model first, go to `tickwise serve`.", allow_abbrev=False
    )
    parser.add_argument("--workers", type=int, default=2, help="how many (default 2)")
    parser.add_argument("--port", type=int, default=8000, help="the router's, and the workers take the next ones")
    parser.add_argument("--prometheus-port", type=int, default=9090)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/fleet", help="for the logs, cache and metrics")
    parser.add_argument("--binary", type=Path, default=ROOT / "build/tickwise")
    options, serve_arguments = parser.parse_known_args()
    if options.workers < 1:
        parser.error("--workers must be 1 or more")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, interrupt)
    try:
        with Fleet(serve_arguments, options.folder, options.workers, options.binary) as fleet:
            fleet.start(options.port, options.prometheus_port)
            for member in (fleet.router, *fleet.workers, fleet.prometheus):
                print(f"{member.name:<11} {member.url}  process {member.process.pid}")
            print(f"Send requests to {fleet.router.url}/v1. Ctrl-C stops everything.", flush=True)
            fleet.watch()
    except KeyboardInterrupt:
        pass
    except (FleetError, OSError) as error:
        print(f"fleet: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
