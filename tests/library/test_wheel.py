"""The wheel, in processes of its own."""

import re
import signal
import ssl
import subprocess
import sys
import textwrap
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from command import self_signed
from fake_hub import REPO, FakeHub
from harness import PATIENCE, ROOT, TINY, wait_until
from installs import check_serves_and_generates, code_blocks, link_hub_models, run, user_environment

PREAMBLE = f"""
import asyncio, os, signal, sys, threading, time
import tickwise
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores it for a job in the background.
TINY = {str(TINY)!r}
LONG = dict(ignore_eos=True, max_tokens=8000)

def wait_for(llm, condition):
    while not condition(llm.stats()["engine"]):
        time.sleep(0.005)
"""


def script(programs, code):
    return [programs / "python", "-u", "-W", "error::ResourceWarning", "-c", PREAMBLE + textwrap.dedent(code)]


@contextmanager
def started(programs, code, env=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(script(programs, code), cwd="/", env=user_environment(env), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_it_serves_and_generates_with_a_real_model(programs):
    check_serves_and_generates(programs)


def test_the_command_and_the_package_have_the_projects_version(programs, tw):
    version = run(ROOT / "build/tickwise", "--version").stdout
    assert run(programs / "tickwise", "--version").stdout == version == f"tickwise {tw.__version__}\n"
    assert (Path(tw.__file__).parents[1] / f"tickwise-{tw.__version__}.dist-info").is_dir()


def test_it_needs_only_the_libraries_that_every_linux_has(tw):
    package = Path(tw.__file__).parent
    for binary in (package / "bin/tickwise", tw._native.__file__):
        needed = dict(re.findall(r"(\S+) => (\S+)", run("ldd", binary).stdout))
        outside = {name.split(".so")[0] for name, path in needed.items() if not path.startswith(str(package))}
        assert "libc" in outside and outside <= {"libc", "libm", "libgcc_s", "libstdc++", "libz", "libresolv"}


def test_it_has_the_licence_of_all_that_it_holds(tw):
    licences = Path(tw.__file__).with_name("licenses")
    packages = [line.split()[0] for line in (licences / "packages.txt").read_text().splitlines()]
    files = {Path(file).name for file in run("dpkg-query", "--listfiles", *packages).stdout.splitlines()}
    copies = {re.sub("-[0-9a-f]{8}", "", copy.name) for copy in licences.parents[1].glob("tickwise.libs/*")}
    assert copies and copies | {"CLI.hpp", "pbf_writer.hpp"} <= files
    for name in [*packages, "xgrammar", "dlpack", "picojson", "nanobind", "robin-map"]:
        assert b"copyright" in b"".join(file.read_bytes() for file in (licences / name).iterdir()).lower(), name
    assert "GNU LESSER" in (licences / "common-licenses/LGPL-3").read_text()


def test_it_checks_certificates_where_libcurls_own_file_of_authorities_is_missing(programs, tw, tmp_path):
    # As on another distribution: this copy of libcurl knows only a file that is not there.
    (curl,) = Path(tw.__file__).parents[1].glob("tickwise.libs/libcurl-*")
    assert b"ca-certificates.crt" in curl.read_bytes()
    (tmp_path / curl.name).write_bytes(curl.read_bytes().replace(b"ca-certificates.crt", b"ca-certificates.not"))
    libraries = {"LD_PRELOAD": tmp_path / curl.name, "LD_LIBRARY_PATH": curl.parent}
    unset = dict.fromkeys(["SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"], "")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*self_signed(tmp_path, "IP:127.0.0.1"))
    with closing(FakeHub(tls)) as hub:
        env = hub.environment(tmp_path) | libraries | unset
        assert "self-signed" in run(programs / "tickwise", "pull", REPO, env=env, status=1).stderr


def test_the_pages_code_runs_and_has_the_right_types(programs, tmp_path):
    page = "\n".join(code_blocks("python.md", "python"))
    (tmp_path / "page.py").write_text(page)
    link_hub_models(tmp_path)
    output = run(programs / "python", "page.py", cwd=tmp_path).stdout
    assert "Paris" in output and re.search(r"^384 .*Berlin.*Bananas.*context_length_exceeded", output, re.M | re.S)

    mistakes = ['llm.generate("a", temperature="hot")', 'llm.generate(["a"]).text', "llm.chat([], max_token=1)"]
    (tmp_path / "page.py").write_text(page + "\n".join(mistakes))
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", programs / "python", "page.py"]
    lines = {int(line) for line in re.findall(r"page.py:(\d+): error", run(*mypy, cwd=tmp_path, status=1).stdout)}
    assert lines == {page.count("\n") + 1 + index for index in range(len(mistakes))}


@pytest.mark.parametrize(
    "call",
    [
        "llm.generate(['a'] * 3000, progress=False, **LONG)",
        "asyncio.run(llm.agenerate(['a'] * 3000, progress=False, **LONG))",
        "stream_for_ever()",
    ],
)
def test_ctrl_c_cancels_the_call_and_leaves_it_usable(programs, call):
    code = f"""
        llm = tickwise.LLM(TINY, kv_tokens=16384)
        before = llm.generate("Hello", max_tokens=8, temperature=0).text

        def report():  # It runs only if the call has released the GIL.
            wait_for(llm, lambda engine: engine["tokens"]["generated"] > 50)
            print("busy")

        def stream_for_ever():
            while True:
                with llm.stream("a", **LONG) as stream:
                    list(stream)

        try:
            threading.Thread(target=report).start()
            {call}
        except KeyboardInterrupt as interrupt:
            kept = interrupt  # As a REPL keeps it, with all its frames.
        wait_for(llm, lambda engine: engine["kv_blocks"]["in_use"] == 0 == engine["requests"]["waiting"])
        print(llm.generate("Hello", max_tokens=8, temperature=0).text == before)
    """
    with started(programs, code) as process:
        assert process.stdout.readline() == "busy\n"
        process.send_signal(signal.SIGINT)
        assert (*process.communicate(timeout=PATIENCE), process.returncode) == ("True\n", "", 0)


def test_ctrl_c_stops_a_download_and_the_next_try_draws_its_bar(programs, tmp_path):
    code = f"""
        try:
            tickwise.LLM({REPO!r}, progress=False)
        except KeyboardInterrupt:
            print("stopped")
    """
    with closing(FakeHub()) as hub:
        hub.files = {"m-Q4_K_M.gguf": TINY.with_suffix(".gguf").read_bytes()}
        hub.gate.clear()
        env = hub.environment(tmp_path)
        with started(programs, code, env) as process:
            wait_until(hub.downloads, "the download to start")
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "stopped\n"
            hub.gate.set()
            assert (*process.communicate(timeout=PATIENCE), process.returncode) == ("", "", 0)
        assert not list(tmp_path.rglob("*.gguf"))
        done = run(*script(programs, f"print(tickwise.LLM({REPO!r}).model()['architecture'])"), env=env)
        assert done.stdout == "llama\n" and "m-Q4_K_M.gguf: 100%" in done.stderr


def test_it_exits_quietly_with_streams_and_daemon_threads_alive(programs):
    code = """
        llm = tickwise.LLM(TINY, kv_tokens=16384)
        streams = [llm.stream("a", **LONG) for _ in range(3)]
        next(streams[0])
        asyncio.run(streams[1].__anext__())

        def keep_calling(prompt):
            while True:
                llm.generate(prompt, max_tokens=1, raise_errors=False)

        for prompt in ("a", "b", "c", "too long " * 20000):
            threading.Thread(target=keep_calling, args=[prompt], daemon=True).start()
        wait_for(llm, lambda engine: engine["outcomes"]["OK"] and engine["outcomes"]["INVALID_ARGUMENT"])
        sys.setswitchinterval(1e-5)  # So that the exit finds the threads anywhere.
        sys.exit(7)
    """
    for _ in range(5):
        assert run(*script(programs, code), status=7).stderr == ""


def test_a_forked_child_is_told_to_make_its_own(programs):
    code = """
        llm = tickwise.LLM(TINY, kv_tokens=8192)
        text = llm.generate("Hello", max_tokens=8, temperature=0).text
        stream = llm.stream("a", **LONG)
        next(stream)
        if os.fork() == 0:
            try:
                list(stream)
            except tickwise.UnavailableError as error:
                print(error.code)
            print(llm.generate("Hello", raise_errors=False).error.code)
            print(tickwise.LLM(TINY, kv_tokens=8192).generate("Hello", max_tokens=8, temperature=0).text == text)
            sys.exit()
        print(os.wait()[1], llm.generate("Hello", max_tokens=8, temperature=0).text == text)
    """
    assert run(*script(programs, code)).stdout == "forked\nforked\nTrue\n0 True\n"
