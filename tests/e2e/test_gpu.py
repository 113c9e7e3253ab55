"""The GPU build on Mesa's software Vulkan device. It shows what is computed and reported, and nothing about speed."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from command import environment, error_of, output_of
from harness import BINARY, GPU_BINARY, MODELS, PATIENCE, ROOT, TINY, smollm, token_ids
from observe import Scrape
from playwright.sync_api import expect

SMALL = ("--max-context", 256, "--kv-tokens", 1024, "--speculate", "off")
# The loader's variables, by their old and new names. They hide a real GPU from the tests.
DRIVER_VARIABLES = ("VK_ICD_FILENAMES", "VK_DRIVER_FILES")
NO_DRIVER = dict.fromkeys(DRIVER_VARIABLES, os.devnull)


@pytest.fixture(scope="module")
def mesa():
    manifests = sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    assert manifests, "Mesa's software device is missing: run `scripts/packages.sh software-gpu`"
    assert GPU_BINARY.exists(), f"{GPU_BINARY} is missing: run `make test`"
    return dict.fromkeys(DRIVER_VARIABLES, ":".join(map(str, manifests)))


@pytest.fixture
def on_gpu(serve, mesa):
    return lambda model, *flags: serve(model, "--device", "vulkan", *SMALL, *flags, env=mesa, binary=GPU_BINARY)


def test_a_real_model_answers(on_gpu):
    server = on_gpu(smollm())
    question = [{"role": "user", "content": "What is the capital of France?"}]
    answer = server.client.chat.completions.create(model="any", messages=question, temperature=0, max_tokens=7)
    assert answer.choices[0].message.content == "The capital of France is Paris."
    assert server.get("/metrics/dispatch").json["gpu_ratio"] == 1


@pytest.mark.parametrize("gpu_layers", [2, 1])
def test_the_telemetry_names_the_device_that_did_the_work(on_gpu, serve, gpu_layers):
    server, on_cpu = on_gpu(TINY, "--gpu-layers", gpu_layers), serve(TINY, *SMALL, "--device", "cpu")
    assert server.get("/metrics/dispatch").json["total_dispatches"] == 0
    answer, expected = (each.complete(token_ids(9), 8, logprobs=0) for each in (server, on_cpu))
    first, reference = (each["choices"][0]["logprobs"]["token_logprobs"][0] for each in (answer, expected))
    assert first == pytest.approx(reference, abs=0.05)
    server.wait_until_idle(), on_cpu.wait_until_idle()
    scrape, view, steps = Scrape(server), server.get("/metrics/dispatch").json, server.get("/stats/steps").json["steps"]

    counts = {"gpu": 8} if gpu_layers == 2 else {"gpu": 8, "cpu": 8}
    assert len(steps) == 8 and scrape.by("device", "dispatches_total") == counts
    assert view["gpu_ratio"] == 1 / len(counts)
    for device in counts:
        seconds = sum(step["devices"][device]["ms"] for step in steps) / 1000
        assert scrape("dispatch_seconds_sum", device=device) == pytest.approx(seconds, abs=1e-5)
        assert view[device]["latency_us"]["mean"] == pytest.approx(seconds / 8 * 1e6, abs=2)
    replayed = sum(step["mode"] == "graph" for step in steps)
    assert scrape("steps_total", mode="graph") == replayed >= 6

    # A device's time that ended at submission would leave most of the model's stage unexplained.
    gpu_ms, dispatch_ms = (sum(s["devices"][d]["ms"] for s in steps for d in ds) for ds in (["gpu"], counts))
    model_ms = sum(step["stages_ms"]["model"] for step in steps)
    assert 0.5 * model_ms < dispatch_ms <= model_ms
    engine, phases = answer["stats"]["engine_ms"], answer["stats"]["phases_ms"]
    assert 0 < engine["sync"] <= gpu_ms and engine["backend"] + engine["sync"] >= dispatch_ms - 0.01
    assert sum(engine.values()) == pytest.approx(phases["prefill"] + phases["decode"], abs=0.01)

    for op in ("project", "mlp", "logits"):
        assert scrape("op_operations_total", op=op) == Scrape(on_cpu)("op_operations_total", op=op) > 0
    assert (scrape("op_operations_total", op="mlp", device="cpu") > 0) == (gpu_layers == 1)
    stats = server.get("/stats").json
    assert stats["engine"]["sync_ms"] == pytest.approx(engine["sync"], abs=0.01)
    peaks = {peak["device"]: peak for peak in stats["roofline"]["peaks"]}
    points = [point for point in stats["roofline"]["ops"] if point["device"] == "gpu"]
    assert [(point["op"], point["steps"]) for point in points] == [("graph", "prefill"), ("graph", "decode")]
    for point in points:
        shares = [point[rate] / peaks["gpu"][rate] for rate in ("bytes_per_second", "operations_per_second")]
        assert point["peak_ratio"] == pytest.approx(max(shares), abs=1e-3)

    backend = stats["backend"]
    _, gpu = backend["devices"]
    assert (backend["selected"], backend["available"]) == ("vulkan", ["cpu", "vulkan"])
    assert (gpu["id"], gpu["type"], gpu["gpu_type"]) == ("vulkan:0", "gpu", "software") and "llvmpipe" in gpu["name"]
    assert 0 < gpu["model_bytes"] == scrape("memory_bytes", device="gpu") < gpu["total_bytes"]
    assert 0 < gpu["free_bytes"] <= gpu["total_bytes"]
    # 1,024 tokens, each with a key and a value of 32 F16 numbers in each layer.
    assert scrape("memory_bytes", device="gpu", kind="kv_pool") == 1024 * 2 * 32 * 2 * gpu_layers


def test_the_dashboard_and_top_show_the_gpu(page, on_gpu):
    server = on_gpu(TINY, "--gpu-layers", 1)
    server.complete(token_ids(9), 4)
    gpu = server.get("/stats").json["backend"]["devices"][1]
    page.goto(server.url)
    cells = page.locator("#devices tr", has_text=f"vulkan:0: {gpu['name']}").locator("td")
    expect(cells.nth(1)).to_have_text("software")
    number, unit = cells.nth(2).inner_text().split()
    assert float(number) * 1024 ** ["B", "KiB", "MiB", "GiB"].index(unit) == pytest.approx(gpu["model_bytes"], rel=0.01)
    expect(page.locator("#devices")).to_contain_text("waiting for a GPU")
    expect(page.locator("#steps .readout")).to_contain_text(re.compile(r"GPU .* \(graph\)"))
    expect(page.locator("#roofline")).to_contain_text("gpu graph")
    assert re.search(r"^vulkan:0 +[\d.]+ .iB for models", output_of("top", "--url", server.url), re.MULTILINE)


def test_info_prints_the_plan(mesa):
    def plan(model, *flags):
        text = output_of("info", model, "--device", "vulkan", *SMALL, *flags, env=mesa, binary=GPU_BINARY)
        return dict(re.findall(r"^  (cpu|vulkan:0) .*: (.*)\n    Memory +weights .* = ", text, re.MULTILINE))

    assert plan(TINY) == {"cpu": "the embedding look-up", "vulkan:0": "layers 0 to 1, the output"}
    split = plan(TINY, "--gpu-layers", 1)
    assert sorted(re.search(r"layer (\d)", share)[1] for share in split.values()) == ["0", "1"]
    assert "the routed experts of 2 layers" in plan(MODELS / "mixtral")["vulkan:0"]


def test_auto_declines_the_rasteriser_and_says_why(serve, mesa):
    server = serve(TINY, *SMALL, env=mesa, binary=GPU_BINARY)
    assert server.complete("a", 2)["stats"]["engine_ms"]["sync"] == 0
    assert server.get("/metrics/dispatch").json["gpu_ratio"] == 0
    backend = server.get("/stats").json["backend"]
    assert backend["selected"] == "cpu" and backend["devices"][1]["model_bytes"] == 0
    assert "software rasteriser" in backend["reason"] and backend["reason"] in server.output()
    text = output_of("devices", env=mesa, binary=GPU_BINARY)
    assert "cpu (available: cpu, vulkan)" in text and backend["reason"] in text
    assert re.search(r"vulkan:0: llvmpipe.*\n  Type +software\n  Memory +[\d.]+ .iB total", text)


def test_a_device_that_is_missing_is_an_error_and_never_the_cpu(mesa):
    def error(device, env, binary=GPU_BINARY):
        return error_of("run", TINY, "Hi", "--device", device, env=env, binary=binary)

    assert re.search("--device vulkan: there is no such GPU: .*driver", error("vulkan", NO_DRIVER))
    assert re.search(r"The CPU is used: .*driver", output_of("devices", env=NO_DRIVER, binary=GPU_BINARY))
    assert "this machine has vulkan:0 (llvmpipe" in error("vulkan:1", mesa)
    assert "build with GPU=cuda" in error("cuda", mesa)
    assert "build with GPU=vulkan" in error("vulkan", mesa, BINARY)


def test_gpu_check_refuses_where_there_is_no_gpu(mesa):
    def refusal(**variables):
        env = environment(mesa | {"BUILT": GPU_BINARY.parent, "DEVICE": None} | variables)
        done = subprocess.run(
            [ROOT / "scripts/gpu_check.sh"], env=env, capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == 1 and "Conformance" not in done.stdout
        return done.stderr

    assert "GPU=vulkan or GPU=cuda" in refusal(GPU="")
    assert "lists no real GPU" in refusal(GPU="vulkan")
    assert "there is no device vulkan:1" in refusal(GPU="vulkan", DEVICE="vulkan:1")
