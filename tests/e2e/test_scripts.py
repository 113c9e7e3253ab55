import subprocess
import sys

import pytest
from harness import ROOT

FOLDERS = """
tickwise_folder(base LIBRARIES spdlog::spdlog)
tickwise_folder(formats USES base)
tickwise_folder(backends/cpu USES formats)
tickwise_folder(engine USES backends/cpu
                LIBRARIES PkgConfig::xxhash)
tickwise_folder(server USES engine)
tickwise_folder(cli USES server)
"""


@pytest.mark.parametrize(
    ("file", "include", "allowed"),
    [
        ("src/engine/a.cpp", '"formats/a.h"', True),
        ("src/cli/a.cpp", '"tickwise/engine.h"', True),
        ("src/cli/a.cpp", "<sys/stat.h>", True),
        ("src/formats/a.h", '"backends/cpu/a.h"', False),
        ("src/formats/a.h", '"tickwise/engine.h"', False),
        ("src/formats/a.h", '"formats/../engine/a.h"', False),
        ("src/server/http/a.cpp", '"engine/a.h"', False),
        ("src/cli/a.cpp", "<formats/a.h>", False),
        ("include/tickwise/a.h", '"base/a.h"', False),
    ],
)
def test_the_include_check_follows_the_cmake_file(tmp_path, file, include, allowed):
    for name, text in {file: f"#include {include}\n", "src/CMakeLists.txt": FOLDERS}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/check_includes.py", tmp_path], capture_output=True, text=True
    )
    assert (done.returncode, f"{file}:1: " in done.stderr) == ((0, False) if allowed else (1, True))
