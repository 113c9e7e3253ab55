"""`explain`, `top`, `devices` and `run --stats`."""

import json
import os
import pty
import re
import select
import signal
import termios
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyte
import pytest
from command import error_of, output_of, started, tickwise
from harness import PATIENCE, TINY, token_ids, wait_until

STEERING = "a\x1b]0;title\x07\x1b[2J\x9b2J\r\nb"
ESCAPED = r"a\x1b]0;title\x07"


class Window:
    """A terminal emulator around a process."""

    def __init__(self):
        self.keyboard, self.device = pty.openpty()
        self.screen = pyte.Screen(120, 30)
        self.received = b""
        self._stream = pyte.ByteStream(self.screen)
        self.resize(120, 30)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self.device, (rows, columns))

    def text(self):
        while select.select([self.keyboard], [], [], 0)[0]:
            piece = os.read(self.keyboard, 65536)
            self.received += piece
            self._stream.feed(piece)
        return "\n".join(self.screen.display)

    def wait_for(self, text):
        wait_until(lambda: text in self.text(), f"{text!r} on the screen")

    def is_as_found(self):
        self.text()
        modes = termios.tcgetattr(self.device)[3]
        on_main_screen = self.received.count(b"\x1b[?1049h") == self.received.count(b"\x1b[?1049l") > 0
        return (
            bool(modes & termios.ECHO and modes & termios.ICANON and on_main_screen) and not self.screen.cursor.hidden
        )


@contextmanager
def top(url, *arguments):
    window = Window()

    def take_terminal():
        os.login_tty(os.dup(window.device))

    with started("top", "--url", url, *arguments, env={"TERM": "xterm"}, preexec_fn=take_terminal) as window.process:
        yield window
    os.close(window.keyboard)
    os.close(window.device)


@contextmanager
def imitation(answer):
    """A server whose answer to each path is answer(path)."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps(answer(self.path)).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_explain_draws_the_receipt_to_scale(tiny):
    answer = tiny.complete(token_ids(90, seed=71), 30, cache_salt="explain")
    receipt = answer["stats"]
    title, bar, *rest = output_of("explain", answer["id"], "--url", tiny.url).splitlines()
    assert title.startswith(f"{answer['id']}  tiny  OK  ") and len(bar) == 80
    for glyph, phase in [("░", "queue"), ("▒", "prefill"), ("█", "decode")]:
        assert bar.count(glyph) == pytest.approx(80 * receipt["phases_ms"][phase] / receipt["e2e_ms"], abs=1.01)
    assert "Tokens       90 in (0 cached, 90 computed), 30 out" in rest
    assert rest[-1] == f"Verdict      {receipt['verdict']}"


def test_explain_and_top_name_what_is_wrong(serve):
    server = serve(TINY, "--max-context", 128, "--api-key", "secret")
    server.key = "secret"
    url = ["--url", server.url]
    known = server.complete(token_ids(5), 2)["id"]
    assert known in output_of("explain", known, *url, "--api-key", "secret")
    assert known in output_of("top", env={"TICKWISE_URL": server.url, "TICKWISE_API_KEY": "secret"})
    assert "API key" in error_of("explain", known, *url) and "API key" in error_of("top", *url)
    assert "404" in error_of("explain", "cmpl-0123456789abcdef", *url, "--api-key", "secret")
    assert "is not a request's id" in error_of("explain", "../stats", *url)
    assert "ID is required" in error_of("explain", *url)
    with imitation(lambda path: [1, 2]) as other:
        assert "is not Tickwise's" in error_of("top", "--url", other)
    with top(server.url) as window:
        assert window.process.wait(PATIENCE) == 1
        assert window.is_as_found() and "API key" in window.text()


def test_top_prints_one_plain_frame_into_a_pipe(tiny):
    answer = tiny.complete(token_ids(33), 7)
    stats = tiny.wait_until_idle()
    frame = output_of("top", "--url", tiny.url)
    assert "\x1b" not in frame and frame.count("Tickwise") == 1
    assert f"0 running, 0 waiting, 0 preempted, {stats['requests']['finished']} finished" in frame
    assert "{in_use} in use, {cached} cached, {free} free".format(**stats["kv_blocks"]) in frame
    assert re.search(rf"^{answer['id']} +OK +33 +7 ", frame, re.MULTILINE)


def test_top_follows_the_server_and_the_window(serve):
    server = serve(TINY, "--max-context", 128)
    with top(server.url) as window:
        window.wait_for("0 finished")
        ids = [server.complete(token_ids(9), 4)["id"] for _ in range(6)]
        window.wait_for(ids[-1])
        window.wait_for("VERDICT")

        window.resize(80, 14)
        wait_until(lambda: "PHASES" in window.text() and "VERDICT" not in window.text(), "a narrow frame")
        wait_until(lambda: "decode" in window.text().splitlines()[-1], "the legend on the last row")
        wait_until(lambda: re.findall("|".join(ids), window.text()) == [ids[-1], ids[-2]], "only the newest two")

        window.process.send_signal(signal.SIGTSTP)
        os.waitpid(window.process.pid, os.WUNTRACED)
        assert window.is_as_found()
        window.process.send_signal(signal.SIGCONT)
        wait_until(lambda: not window.is_as_found(), "top to take the terminal again")

        server.stop()
        window.wait_for("connect")
        os.write(window.keyboard, b"q")
        assert window.process.wait(PATIENCE) == 0 and window.is_as_found()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_top_restores_the_terminal_on_a_signal(tiny, number):
    with top(tiny.url) as window:
        window.wait_for("KV pages")
        assert not window.is_as_found()
        window.process.send_signal(number)
        assert window.process.wait(PATIENCE) == 128 + number and window.is_as_found()


def test_top_takes_its_rates_from_the_servers_clock():
    looks = iter([(100, 1000, 50), (104, 1100, 2050)])

    def answer(path):
        if path != "/stats":
            return {"requests": []}
        seconds, generated, prefill = next(looks)
        return {"uptime_seconds": seconds, "engine": {"tokens": {"generated": generated, "prefill": prefill}}}

    with imitation(answer) as url:
        frame = output_of("top", "--url", url)
    assert "Generated    25.0 tokens/s" in frame and "Prefill      500 tokens/s" in frame


def test_a_server_cannot_steer_the_terminal(tiny):
    receipt = tiny.complete(token_ids(5), 2)["stats"]
    receipt |= dict.fromkeys(["id", "model", "caller", "outcome", "error_code", "verdict"], STEERING)
    receipt["cache"] = {"source": STEERING, "miss": {"reason": STEERING}}
    receipt["phases_ms"] |= {"queue": -1e308, "decode": 1e308, "prefill": STEERING}
    others = {"uptime_seconds": 1, "requests": [receipt, None], "backend": {"devices": [{"name": STEERING}]}}
    with imitation(lambda path: receipt | others) as url:
        for text in [output_of("explain", "any", "--url", url), output_of("top", "--url", url)]:
            assert ESCAPED in text and not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)
        with top(url) as window:
            window.wait_for("the rest")
            assert ESCAPED in window.text() and window.screen.title == ""


def test_devices_agrees_with_the_kernel_and_with_stats(tiny):
    text = output_of("devices")
    (device,) = tiny.get("/stats").json["backend"]["devices"]
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    assert device["name"] == (name[1] if name else "unknown") and f"cpu: {device['name']}\n" in text
    total = int(re.search(r"MemTotal:\s*(\d+)", Path("/proc/meminfo").read_text())[1]) << 10
    assert 0 < device["free_bytes"] < device["total_bytes"] == total
    assert float(re.search(r"([\d.]+) GiB total", text)[1]) == pytest.approx(total / 2**30, rel=0.01)
    assert "Kernels    scalar (available: scalar" in output_of("devices", env={"TICKWISE_ISA": "scalar"})


def test_run_draws_the_receipt_on_standard_error_only_when_asked(tiny):
    command = ["run", TINY, "Once upon a time", "--raw", "--temperature", 0, "--max-tokens", 5]
    plain, with_stats = tickwise(*command), tickwise(*command, "--stats")
    usage = tiny.complete("Once upon a time", 5, ignore_eos=False)["usage"]
    assert with_stats.stdout == plain.stdout and "Verdict" not in plain.stderr
    assert "{0} in (0 cached, {0} computed), {1} out".format(usage["prompt_tokens"], usage["completion_tokens"]) in (
        with_stats.stderr
    )
    assert re.search(r"^Verdict +\S", with_stats.stderr, re.MULTILINE)
