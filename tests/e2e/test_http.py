"""The protocol and its limits, through raw sockets."""

import os
import random
import resource
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from harness import PATIENCE, TINY, greedy, post_bytes, read_reply, read_to_end, read_until, wait_until

HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
TOKENIZE = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\n"
BODY = b'{"prompt": "Hello"}'
MIB = 1 << 20


def head(length, more=b""):
    return TOKENIZE + more + b"Content-Length: %d\r\n\r\n" % length


def test_one_connection_serves_streams_errors_and_plain_responses(tiny):
    with tiny.connect() as connection:
        for request, status in [
            (post_bytes("/v1/completions", greedy("a", 4, stream=True)), 200),
            (post_bytes("/v1/completions", {}) + b"\r\n", 400),
            (b"GET /nowhere HTTP/1.1\r\nHost: localhost\r\n\r\n", 404),
            (post_bytes("/v1/completions", greedy("a", 4)), 200),
            (HEALTH, 200),
        ]:
            connection.sendall(request)
            assert read_reply(connection).status == status


def test_pipelined_requests_are_answered_in_order(tiny):
    requests = post_bytes("/v1/completions", greedy("a", 50, stream=True)) + HEALTH * 100
    with tiny.send(requests + post_bytes("/tokenize", {"prompt": "a"}, "Connection: close\r\n")) as connection:
        first, *middle, last = read_to_end(connection).split(b"HTTP/1.1 200 OK")[1:]
    assert b"[DONE]" in first and len(middle) == 100 and b'"count":1' in last


def test_a_chunked_body_may_arrive_byte_by_byte(tiny):
    request = TOKENIZE + b"Transfer-Encoding: chunked\r\n\r\n3\r\n%s\r\n10\r\n%s\r\n0\r\n\r\n" % (BODY[:3], BODY[3:])
    with tiny.connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in request:
            connection.sendall(bytes([byte]))
        assert read_reply(connection).json == tiny.post("/tokenize", BODY).json


def test_expect_continue_is_granted_or_refused_before_the_body(tiny):
    expect = b"Expect: 100-continue\r\n"
    with tiny.send(head(len(BODY), expect)) as connection:
        assert read_until(connection, b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert read_reply(connection).status == 200
    with tiny.send(head(32 * MIB + 1, expect)) as connection:
        assert read_until(connection, b"\r\n").startswith(b"HTTP/1.1 413 ")


def test_head_gets_the_headers_of_get_and_no_body(tiny):
    with tiny.send(b"HEAD /v1/models HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n") as connection:
        response = read_to_end(connection)
    assert response.startswith(b"HTTP/1.1 200 ") and response.endswith(b"\r\n\r\n")
    assert b"Content-Length: %d\r\n" % len(tiny.get("/v1/models").body) in response


def test_http_1_0_gets_a_stream_without_chunks(tiny):
    with tiny.send(b"GET /health HTTP/1.0\r\nConnection: keep-alive\r\n\r\n") as connection:
        assert read_reply(connection).headers["Connection"] == "keep-alive"
        request = post_bytes("/v1/completions", greedy("a", 4, stream=True), "Connection: keep-alive\r\n")
        connection.sendall(request.replace(b"HTTP/1.1", b"HTTP/1.0"))
        reply = read_reply(connection)
    assert "Transfer-Encoding" not in reply.headers and reply.events[-1] == "[DONE]"


@pytest.mark.parametrize(
    ("method", "path", "status", "allow"),
    [
        ("GET", "/health?verbose=1", 200, None),
        ("GET", "/v1/nowhere", 404, None),
        ("GET", "/v1/audiobooks", 404, None),
        ("GET", "/%0d%0aX-Injected:%20%ff", 404, None),
        ("GET", "/v1/chat/completions", 405, "POST"),
        ("DELETE", "/v1/models/tiny", 405, "GET, HEAD"),
        ("POST", "/v1/audio/speech", 501, None),
        ("GET", "/v1/embeddings", 405, "POST"),
    ],
)
def test_routes_that_are_missing_say_in_what_way(tiny, method, path, status, allow):
    reply = tiny.request(method, path)
    assert (reply.status, reply.headers["Allow"], reply.headers["X-Injected"]) == (status, allow, None)
    assert status == 200 or reply.error["message"]


def test_a_body_of_32_mib_passes_and_a_larger_one_gets_its_413(tiny):
    assert tiny.post("/tokenize", BODY.ljust(32 * MIB)).status == 200
    # This client reads nothing until it has sent everything.
    reply = tiny.post("/tokenize", BODY.ljust(32 * MIB + 1))
    assert reply.status == 413 and "32" in reply.error["message"] and "--max-body" in reply.error["message"]


def test_large_headers_are_refused(tiny):
    assert tiny.get("/health", {"Cookie": "x" * 30_000}).status == 200
    reply = tiny.get("/health", {"Cookie": "x" * 1_000_000})
    assert reply.status == 431 and "--max-header" in reply.error["message"]


def test_damaged_requests_leave_the_server_serving(tiny):
    generator = random.Random(1)
    for _ in range(300):
        request = bytearray(post_bytes("/v1/completions", greedy("Hello", 2, stream=True, stop=["a"], logprobs=1)))
        for _ in range(generator.randint(1, 3)):
            request[generator.randrange(len(request))] = generator.randrange(256)
        with tiny.send(bytes(request)) as connection:
            connection.shutdown(socket.SHUT_WR)
            assert not read_to_end(connection).startswith(b"HTTP/1.1 500")
    assert tiny.complete("Hello", 2)["usage"]["completion_tokens"] == 2
    tiny.wait_until_idle()


def test_bodies_in_progress_share_a_limit(serve):
    server = serve(TINY, "--max-body", "1MiB", "--max-total-body", "1MiB")

    def refusal():
        # This sends no body, so it never takes the room of the one that is arriving.
        with server.send(head(MIB, b"Expect: 100-continue\r\n")) as connection:
            return None if connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 100" else read_reply(connection)

    with server.send(head(MIB) + b" " * 1000):
        reply = wait_until(refusal, "the first body to be read")
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        assert "--max-total-body" in reply.error["message"]
    wait_until(lambda: server.post("/tokenize", BODY.ljust(MIB)).status == 200, "the first body to be freed")


def test_slow_headers_slow_bodies_and_idle_connections_time_out(serve):
    server = serve(TINY, "--header-timeout", 1, "--body-timeout", 1, "--idle-timeout", 0.2)
    with server.connect() as silent, server.send(HEALTH) as idle, server.send(head(100) + b"{") as slow_body:
        with server.send(TOKENIZE + b"X: ") as slow_head:
            slow_head.settimeout(0.05)

            def drip():
                slow_head.sendall(b"x")  # Progress does not extend the limit.
                with suppress(TimeoutError):
                    return slow_head.recv(1, socket.MSG_PEEK)

            wait_until(drip, "the headers to time out")
            slow_head.settimeout(PATIENCE)
            replies = {"--header-timeout": read_reply(slow_head), "--body-timeout": read_reply(slow_body)}
        for flag, reply in replies.items():
            assert reply.status == 408 and flag in reply.error["message"]
        assert read_reply(idle).status == 200
        assert read_to_end(idle) == read_to_end(silent) == b""


def test_1024_connections_are_served_under_a_low_soft_limit_and_one_more_is_told_why_not(serve):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
        server = serve(TINY)
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, hard))
        connections = [stack.enter_context(server.send(HEALTH)) for _ in range(1024)]
        assert all(read_reply(connection).status == 200 for connection in connections)
        reply = server.get("/health")
        assert (reply.status, reply.error["code"]) == (429, "too_many_connections")
        connections[0].close()
        wait_until(lambda: server.get("/health").status == 200, "the free place to be used")


def test_running_out_of_descriptors_only_delays_a_connection(serve):
    server = serve(TINY)
    pid = server.process.pid
    room = max(map(int, os.listdir(f"/proc/{pid}/fd"))) + 5
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (room, resource.prlimit(pid, resource.RLIMIT_NOFILE)[1]))
    connections = [server.send(HEALTH) for _ in range(room + 5)]
    wait_until(lambda: "cannot accept connections" in server.output(), "the descriptors to run out")
    for connection in connections:
        with connection:
            assert read_reply(connection).status == 200


def test_an_idle_server_uses_no_cpu(serve):
    server = serve(TINY, "--threads", 2)

    def activity():
        """Every thread's processor time, and how often it has been switched in."""
        return [
            ((task / "stat").read_text().split()[13:15], (task / "status").read_text().split("voluntary")[1:])
            for task in Path(f"/proc/{server.process.pid}/task").iterdir()
        ]

    def is_still_for_a_second():
        before = activity()
        time.sleep(1)
        return activity() == before

    with server.send(post_bytes("/v1/completions", greedy("Hello", 100))) as kept_alive:
        assert read_reply(kept_alive).json["usage"]["completion_tokens"] == 100
        assert any(is_still_for_a_second() for _ in range(5))
