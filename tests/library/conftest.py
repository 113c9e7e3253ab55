"""These tests use the wheel in dist/ and an install of build/. They load the engine, so they get their own pytest."""

import importlib
import sys

import pytest
from harness import ROOT
from installs import fresh_venv


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """The `bin` of a fresh environment that has the wheel."""
    wheels = list(ROOT.glob("dist/tickwise-*.whl"))
    assert len(wheels) == 1, "run `make wheel`"
    return fresh_venv(tmp_path_factory.mktemp("wheel") / "venv", wheels[0])


@pytest.fixture(scope="session")
def tw(programs):
    """The package, from that environment."""
    (packages,) = programs.parent.glob("lib/python*/site-packages")
    sys.path.insert(0, str(packages))
    module = importlib.import_module("tickwise")
    assert module.__file__.startswith(str(packages))
    return module
