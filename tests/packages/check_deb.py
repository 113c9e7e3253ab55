"""Builds the .deb and installs it under a temporary root, with a dpkg database of its own. `make packages` runs it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT, neutral_environment, smollm, wait_until

UNIT = "lib/systemd/system/tickwise.service"


def run(*command: object, path: str = os.environ["PATH"]) -> str:
    environment = neutral_environment() | {"PATH": path}
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]
    return done.stdout + done.stderr


def dpkg(root: Path, *arguments: object) -> None:
    # The package's scripts must not reach the machine's own systemd.
    (root / "stand-ins").mkdir(exist_ok=True)
    if not (root / "stand-ins/systemctl").exists():
        (root / "stand-ins/systemctl").symlink_to("/bin/true")
    own_root = [f"--root={root}", f"--log={root}/dpkg.log", "--force-script-chrootless", "--force-not-root"]
    # The machine's settings may leave out manual pages.
    run("dpkg", *own_root, "--path-include=*", *arguments, path=f"{root}/stand-ins:/usr/sbin:/usr/bin:/sbin:/bin")


def install(package: Path, root: Path) -> None:
    """The database starts as a copy of the machine's, so Depends are checked against what is installed."""
    (root / "var/lib/dpkg").mkdir(parents=True)
    stanzas = Path("/var/lib/dpkg/status").read_text().split("\n\n")
    others = [stanza for stanza in stanzas if not stanza.startswith("Package: tickwise\n")]
    (root / "var/lib/dpkg/status").write_text("\n\n".join(others))
    dpkg(root, "--install", package)


@pytest.fixture(scope="module")
def package() -> Path:
    built = subprocess.run([ROOT / "scripts/deb.sh", ROOT / "dist"], stdout=subprocess.PIPE, text=True, check=True)
    return Path(built.stdout.strip())


@pytest.fixture(scope="module")
def root(package: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    folder = tmp_path_factory.mktemp("root")
    install(package, folder)
    yield folder
    shutil.rmtree(folder)


def test_lintian_has_no_warning(package: Path) -> None:
    run("lintian", "--allow-root", "--fail-on", "error,warning", package)


def test_each_library_that_it_needs_is_in_depends(package: Path, root: Path) -> None:
    depends = re.findall(r"(?:^|, )([^ ,\n]+)", run("dpkg-deb", "--field", package, "Depends"))
    for binary in root / "usr/bin/tickwise", next(root.glob("usr/lib/**/libtickwise.so")):
        dynamic = run("readelf", "--dynamic", binary)
        assert not re.search(r"R(UN)?PATH.*[\[:]/", dynamic)
        needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
        assert needed
        for library in needed:
            owners = re.findall(r"^[^:]+", run("dpkg-query", "--search", f"*/{library}"), re.MULTILINE)
            provided = run("dpkg-query", "--show", "--showformat=${Provides} ", *owners).replace(",", " ").split()
            assert {*owners, *provided} & set(depends), library


def test_the_unit_is_sound_hardened_and_off(root: Path, tmp_path: Path) -> None:
    unit = tmp_path / "tickwise.service"
    unit.write_text((root / UNIT).read_text().replace("ExecStart=/", f"ExecStart={root}/"))
    assert run("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", unit) == ""
    run("systemd-analyze", "security", "--offline=yes", "--threshold=16", unit)
    assert not list(root.glob("etc/systemd/**/tickwise.service"))
    assert (root / "etc/tickwise/environment").stat().st_mode & 0o777 == 0o600


def test_the_units_command_serves_a_real_model(root: Path, tmp_path: Path) -> None:
    def setting(name: str) -> list[str]:
        (value,) = re.findall(rf"^{name}=(.*)", (root / UNIT).read_text(), re.MULTILINE)
        return [re.sub("(^|=)/", rf"\1{root}/", word) for word in shlex.split(value)]

    variables = dict(word.split("=") for word in setting("Environment"))
    # As /etc/tickwise/environment could: no download, and no port that something else may have.
    variables |= {"TICKWISE_MODEL": str(smollm()), "TICKWISE_PORT": "0"}
    log = tmp_path / "log"
    with (
        log.open("wb") as output,
        subprocess.Popen(setting("ExecStart"), env=variables, cwd="/", stdout=output, stderr=output) as server,
    ):

        def listening() -> re.Match[str] | None:
            assert server.poll() is None, log.read_text()
            return re.search(r"Listening on (http://127\.0\.0\.1:\d+)\n", log.read_text())

        try:
            url = wait_until(listening, "the server to start")[1] + "/v1/chat/completions"
            messages = [{"role": "user", "content": "What is the capital of France?"}]
            body = json.dumps({"messages": messages, "temperature": 0, "max_tokens": 12}).encode()
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, body, PATIENCE) as reply:
                assert "Paris" in json.load(reply)["choices"][0]["message"]["content"]
            server.terminate()
            assert server.wait(PATIENCE) == 0
        finally:
            server.kill()


def test_the_examples_build_against_it(root: Path) -> None:
    run(ROOT / "scripts/check_examples.sh", root / "usr")


def test_the_manual_and_the_completions_lie_where_they_are_looked_for(root: Path) -> None:
    assert "tickwise batch FILE" in run("man", "--manpath", root / "usr/share/man", "tickwise")
    places = {"bash": "bash-completion/completions/tickwise", "zsh": "zsh/vendor-completions/_tickwise"}
    for shell, place in (places | {"fish": "fish/vendor_completions.d/tickwise.fish"}).items():
        assert (root / "usr/share" / place).read_text() == run(root / "usr/bin/tickwise", "completions", shell)


def test_an_edited_configuration_lasts_until_a_purge(package: Path, tmp_path: Path) -> None:
    install(package, tmp_path)
    configuration = tmp_path / "etc/tickwise/tickwise.toml"
    configuration.write_text("port = 1\n")
    dpkg(tmp_path, "--install", package)
    dpkg(tmp_path, "--remove", "tickwise")
    assert configuration.read_text() == "port = 1\n"
    dpkg(tmp_path, "--purge", "tickwise")
    assert not list(tmp_path.rglob("*tickwise*"))
