import os
import re
import signal
import socket
import stat
import time
from pathlib import Path

import pytest
from command import error_of
from harness import PATIENCE, TINY, greedy, read_to_end, smollm, wait_until
from observe import stalled_stream

PROMPT = [3 + i * 7 % 500 for i in range(1500)]


def start_draining(server, number):
    server.process.send_signal(number)
    wait_until(lambda: server.get("/health").status == 503, "the drain to start")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_lets_requests_finish_refuses_new_ones_and_exits_0(serve, number):
    server = serve(TINY)
    with stalled_stream(server) as connection:
        start_draining(server, number)
        assert server.post("/v1/completions", greedy("Hi", 1)).status == 503
        rest = read_to_end(connection)
    assert rest.count(b'"finish_reason":"length"') == 4 and b"data: [DONE]" in rest
    assert server.process.wait(PATIENCE) == 0


def test_a_second_signal_ends_at_once(serve):
    server = serve(TINY, "--write-timeout", 10 * PATIENCE)
    with stalled_stream(server):
        start_draining(server, signal.SIGTERM)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE) == 128 + signal.SIGTERM


def test_it_listens_on_loopback_only(serve):
    server = serve(TINY)
    tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
    listening = re.findall(rf" (\w+):{server.port:04X} 0+:0000 0A ", tables)
    assert listening == ["0100007F"]


def test_a_port_that_is_taken_is_reported_before_the_model_is_looked_for():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        line = error_of("serve", "./no-such-model", "--port", port)
    assert str(port) in line and "no-such-model" not in line


def test_an_idle_server_uses_no_processor_time(serve):
    server = serve(TINY)
    server.complete("Hi", 8)

    def seconds_used():
        fields = Path(f"/proc/{server.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    before = seconds_used()
    time.sleep(1)
    assert seconds_used() - before < 0.1


def test_a_model_that_does_not_fit_is_refused_with_the_arithmetic():
    line = error_of("serve", smollm(), "--port", 0, "--memory", "300MiB")
    assert re.search(r"budget of 300 MiB .*weights 2\d\d MiB \+ KV cache .* = \d+ MiB", line)


def test_a_quantised_model_stays_within_a_budget_that_its_float_form_would_not(serve):
    server = serve(smollm(), "--memory", "300MiB", "--quantize", "q4_0")
    server.complete(PROMPT[:400], 4)
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) <= 300 * 1024


def answer_and_reuse(server):
    answer = server.complete(PROMPT, 16, logprobs=2)
    return answer["choices"], answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def entries(folder):
    return list(folder.glob("snapshots/*.twkv"))


@pytest.fixture
def killed(serve, tmp_path):
    """A cache folder whose server answered PROMPT and then died, and that answer."""
    folder = tmp_path / "cache"
    server = serve(TINY, "--cache-dir", folder)
    answer, reused = answer_and_reuse(server)
    assert reused == 0
    wait_until(lambda: len(entries(folder)) >= len(PROMPT) // 32, "the prompt's pages to reach the disk")
    server.process.kill()
    server.process.wait()
    return folder, answer


def test_the_cache_folder_survives_kill_9_and_is_private(serve, killed):
    folder, cold = killed
    server = serve(TINY, "--cache-dir", folder)
    answer, reused = answer_and_reuse(server)
    server.stop()  # Until then, files come and go.
    assert answer == cold and reused > len(PROMPT) * 0.9
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [folder, *folder.rglob("*")])


@pytest.mark.parametrize("damage", ["flipped", "cut"])
def test_a_damaged_entry_is_dropped_with_a_warning_and_never_used(serve, killed, damage):
    folder, cold = killed
    victim = sorted(entries(folder), key=lambda path: path.stat().st_mtime_ns)[10]
    content = bytearray(victim.read_bytes())
    content[len(content) // 2] ^= 0x40
    victim.write_bytes(content if damage == "flipped" else content[:100])
    server = serve(TINY, "--cache-dir", folder)
    answer, reused = answer_and_reuse(server)
    assert answer == cold and reused <= len(PROMPT) - 32
    assert "warning" in server.output()


@pytest.mark.parametrize("other", [[TINY.with_name("tiny-draft")], [TINY, "--kv-type", "q8_0"]], ids=["weights", "kv"])
def test_entries_of_other_bits_are_not_used(serve, killed, other):
    assert answer_and_reuse(serve(*other, "--cache-dir", killed[0]))[1] == 0
