"""For `make packages`: pip builds the last commit from its git URL, in an isolated environment."""

import os

from harness import ROOT
from installs import check_serves_and_generates, fresh_venv, run


def test_the_git_url_installs_and_serves(tmp_path):
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
    # As in scripts/wheel.sh, these settings only let ccache reuse the objects of build/.
    cached = {"CXX": os.environ.get("CXX", "c++"), "TICKWISE_ALLOW_WARNINGS": "OFF", "SKBUILD_BUILD_DIR": "build"}
    check_serves_and_generates(fresh_venv(tmp_path / "venv", f"git+{ROOT.as_uri()}@{commit}", env=cached, timeout=3600))
