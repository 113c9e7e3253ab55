"""The flight recorder, and an engine that hangs."""

import json
import select
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

from harness import TINY, greedy, post_bytes, token_ids, wait_until
from observe import Scrape, answer_of, arrive_together, covers, frozen_engine, send
from pytest import approx

HANG_SECONDS = 0.3


def tracks_of(trace):
    """Checks the trace-event format, and gives each named track's slices. Any two are apart, or one is in the other."""
    names, slices = {}, defaultdict(list)
    for event in trace["traceEvents"]:
        assert isinstance(event["name"], str) and isinstance(event["args"], dict)
        assert all(isinstance(event[key], int) for key in ("pid", "tid", "ts")) and event["ph"] in ("M", "X", "C")
        track = event["pid"], event["tid"]
        if event["ph"] == "X":
            assert event["dur"] >= 0
            slices[track].append(event)
        elif event["ph"] == "C":
            assert all(isinstance(value, int | float) for value in event["args"].values())
        elif event["name"] == "thread_name":
            names[track] = event["args"]["name"]
    for events in slices.values():
        open_until = []
        for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
            end = event["ts"] + event["dur"]
            open_until = [until for until in open_until if until > event["ts"]]
            assert end <= min(open_until, default=end), event
            open_until.append(end)
    return {names[track]: events for track, events in slices.items()}


def test_the_trace_has_every_step_and_a_track_for_each_request(serve):
    server = serve(TINY, "--kv-tokens", 1024, "--max-context", 1024, "--threads", 1)
    bodies = [greedy(token_ids(100, 0), 800), greedy(token_ids(100, 1), 800), greedy(token_ids(1000, 2), 1)]
    receipts = [answer["stats"] for answer in arrive_together(server, *bodies)]
    stats = server.wait_until_idle()
    tracks = tracks_of(server.get("/trace?seconds=3600").json)

    assert set(tracks) == {"steps"} | {receipt["id"] for receipt in receipts}
    steps = [event["args"] for event in tracks["steps"] if event["cat"] == "step"]
    assert len(steps) == stats["steps"] and all(step["predicted_ms"] > 0 and step["ms"] > 0 for step in steps)
    assert sum(sum(step["tokens"].values()) for step in steps) == stats["tokens"]["computed"]
    assert {"schedule", "model", "sampling"} <= {event["name"] for event in tracks["steps"]}
    assert any(step["waiting"].get("kv_memory") for step in steps)
    assert "queue: kv_memory" in {event["name"] for event in tracks[receipts[2]["id"]]}
    for receipt in receipts:
        for phase, ms in receipt["phases_ms"].items():
            drawn = sum(event["dur"] for event in tracks[receipt["id"]] if event["name"].partition(":")[0] == phase)
            assert drawn == approx(1000 * ms, abs=1)
    wait_until(lambda: not tracks_of(server.get("/trace?seconds=0.05").json), "the window to pass the last step")


@contextmanager
def hung_in_a_step(server):
    """Gives the connection of the request that is held up. A stop that falls between two steps is tried again."""
    for attempt in range(20):
        start = server.wait_until_idle()["steps"]
        with send(server, token_ids(4000, attempt), 50) as connection:
            server.wait_for(lambda stats, start=start: stats["steps"] > start)
            with frozen_engine(server):
                if "running" in {event["name"] for event in server.get("/trace?seconds=0").json["traceEvents"]}:
                    yield connection.dup()
                    return
    raise AssertionError("the engine was never caught in a step")


@covers("step_overruns_total")
def test_a_hung_engine_turns_health_to_503_leaves_a_trace_and_recovers(serve, tmp_path):
    limits = ["--hang-seconds", HANG_SECONDS, "--overrun-seconds", HANG_SECONDS, "--max-step-tokens", 32]
    server = serve(TINY, "--threads", 1, "--trace-dir", tmp_path, *limits)
    with hung_in_a_step(server) as held:
        start, overruns = time.monotonic(), Scrape(server)("step_overruns_total")
        reply = wait_until(lambda: (r := server.get("/health")).status == 503 and r, "/health to notice")
        assert reply.error["code"] == "hung" and "has run for" in reply.error["message"]
        assert server.get("/health_generate").error["code"] == "hung"
        assert server.stats()["requests"]["running"] == Scrape(server)("requests_in_flight", state="running") == 1
        file = wait_until(lambda: next(tmp_path.glob("overrun-*.json"), None), "a trace of the hang")
        hung_ms = 1000 * (time.monotonic() - start)
    longest = max(event["dur"] for event in tracks_of(json.loads(file.read_text()))["steps"])
    assert longest >= HANG_SECONDS * 1e6 and str(file) in wait_until(
        lambda: "trace is in" in (o := server.output()) and o, "the log"
    )

    receipt = answer_of(held)["stats"]
    assert receipt["outcome"] == "OK" and sum(receipt["engine_ms"].values()) >= hung_ms
    server.wait_until_idle()
    assert server.get("/health").status == 200 and Scrape(server)("step_overruns_total") > overruns


def test_an_overrun_that_is_no_hang_leaves_a_trace_in_the_state_folder(serve):
    server = serve(TINY, "--threads", 1, "--overrun-seconds", 0.05, "--hang-seconds", 3600, "--max-step-tokens", 32)
    with hung_in_a_step(server) as held:
        (running,) = (e for e in server.get("/trace?seconds=0").json["traceEvents"] if e["name"] == "running")
        time.sleep(0.05 + 10 * running["args"]["predicted_ms"] / 1000)
        assert server.get("/health").status == 200
    answer_of(held)
    file = wait_until(lambda: next(server.state_home.glob("tickwise/overrun-*.json"), None), "a trace of the overrun")
    steps = [event["args"] for event in tracks_of(json.loads(file.read_text()))["steps"] if event["cat"] == "step"]
    assert any(step.get("ms", 0) > max(50, 10 * step["predicted_ms"]) for step in steps)


def test_reading_waits_for_neither_the_engine_nor_a_load(serve, tmp_path):
    config = tmp_path / "tickwise.toml"
    config.write_text("".join(f"[[models]]\nsource = '{TINY}'\nalias = '{alias}'\nload = false\n" for alias in "ab"))
    server = serve("--config", config)
    server.post("/models/load", {"model": "a"})
    with ExitStack() as stack:
        # A load needs the engine's thread, so these hold every worker that loads until the test ends.
        stack.enter_context(frozen_engine(server))
        loads = [stack.enter_context(server.send(post_bytes("/models/load", {"model": "b"}))) for _ in range(3)]
        for path in ("/health", "/metrics", "/metrics/dispatch", "/stats", "/requests", "/trace"):
            assert server.get(path).status == 200
        assert not select.select(loads, [], [], 0)[0]
