"""For `make packages`: pip builds the last commit from its git URL, in an isolated environment."""

import os
from pathlib import Path

from harness import ROOT
from installs import check_serves_and_generates, fresh_venv, run


def test_the_git_url_installs_and_serves(tmp_path):
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
    # As in scripts/wheel.sh, these settings only let ccache reuse the objects of build/.
    cached = {"CXX": os.environ.get("CXX", "c++"), "TICKWISE_ALLOW_WARNINGS": "OFF", "SKBUILD_BUILD_DIR": "build"}
    check_serves_and_generates(fresh_venv(tmp_path / "venv", f"git+{ROOT.as_uri()}@{commit}", env=cached, timeout=3600))


def test_pip_gets_as_far_as_the_compiler_without_cmake_and_with_an_empty_cache(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name not in ("cmake", "ninja", "make", "gmake", "g++"):
            (programs / program.name).symlink_to(program)
    # It stops at XGrammar's first source, since the rest takes minutes.
    compiler = 'case "$*" in *DXGRAMMAR*) echo compiling XGrammar >&2; exit 1;; esac; exec /usr/bin/g++ "$@"'
    (programs / "g++").write_text(f"#!/bin/sh\n{compiler}\n")
    (programs / "g++").chmod(0o755)
    run("/usr/bin/python3", "-m", "venv", tmp_path / "venv")
    env = {"PATH": programs, "XDG_CACHE_HOME": tmp_path / "cache"}
    done = run(tmp_path / "venv/bin/pip", "install", ROOT, env=env, status=1, timeout=600)
    assert "compiling XGrammar" in done.stdout + done.stderr
