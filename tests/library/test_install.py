"""`cmake --install`, and C++ and C programs that are built against it."""

import re
import shlex
import sys

import pytest
from harness import ROOT
from installs import code_blocks, link_hub_models, run


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", ROOT / "build", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def headers(prefix):
    return {path.name: re.sub("//.*", "", path.read_text()) for path in (prefix / "include/tickwise").iterdir()}


def test_the_examples_build_and_answer(prefix):
    output = run(ROOT / "scripts/check_examples.sh", prefix).stdout
    assert output.count("Paris") >= 2 and '"verdict":' in output


def test_the_pages_cpp_runs(prefix, tmp_path):
    [project], [source] = code_blocks("library.md", "cmake"), code_blocks("library.md", "cpp")
    (tmp_path / "CMakeLists.txt").write_text(project)
    (tmp_path / "app.cpp").write_text(source)
    link_hub_models(tmp_path)
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    output = run(tmp_path / "build/app", cwd=tmp_path).stdout
    assert re.search(r'Paris.*"outcome":"OK".*384 dimensions\nbest: 1\n[1-9]\d* tokens on cpu', output, re.DOTALL)


def test_the_pages_c_runs_with_pkg_config(prefix, tmp_path):
    (tmp_path / "app.c").write_text(*code_blocks("library.md", "c"))
    link_hub_models(tmp_path)
    (description,) = prefix.rglob("tickwise.pc")
    flags = run("pkg-config", "--cflags", "--libs", "tickwise", env={"PKG_CONFIG_PATH": description.parent}).stdout
    run("cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "app.c", *shlex.split(flags), cwd=tmp_path)
    done = run(tmp_path / "a.out", cwd=tmp_path, env={"LD_LIBRARY_PATH": description.parents[1]})
    assert done.stdout.startswith("384 values")


def test_the_headers_include_only_each_other_and_the_standard_library(prefix):
    installed = headers(prefix)
    included = {name for text in installed.values() for name in re.findall(r'#include [<"](.+)[>"]', text)}
    others = {name for name in included if not re.fullmatch(r"[a-z_]+|std(def|int)\.h", name)}
    assert others and others <= {f"tickwise/{name}" for name in installed}


def test_the_library_exports_the_functions_of_its_headers_and_nothing_else(prefix):
    installed = headers(prefix)
    declared = set(re.findall(r"\b(tickwise_\w+)\(", installed.pop("c_api.h")))
    for text in installed.values():
        declared |= {f"tickwise::{name}" for name in re.findall(r"^(?!using)\w[^(=\n]* (\w+)\(", text, re.MULTILINE)}
    engine = installed["engine.h"].split("class Engine {")[1].split(" private:")[0]
    declared |= {f"tickwise::Engine::{name}" for name in re.findall(r"^  [^(=\n]*?(~?\w+)\(", engine, re.MULTILINE)}

    (library,) = prefix.rglob("libtickwise.so.0")
    symbols = [line.split(" ", 2)[2] for line in run("nm", "-DC", "--defined-only", library).stdout.splitlines()]
    exported = {re.split(r"[(\[@]", symbol)[0] for symbol in symbols if not symbol.startswith("TICKWISE_")}
    assert {name for name in exported if not name.endswith(" for tickwise::Error")} == declared
    overloads = set(re.findall(r"name_of\((\w+) ", "".join(installed.values())))
    assert set(re.findall(r"name_of\(tickwise::(\w+)", "".join(symbols))) == overloads


def test_the_components_divide_the_install(prefix, tmp_path):
    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()}

    for component in ("runtime", "development"):
        run("cmake", "--install", ROOT / "build", "--prefix", tmp_path / component, "--component", component)
    runtime, development = files(tmp_path / "runtime"), files(tmp_path / "development")
    assert runtime | development == files(prefix) and not runtime & development
    assert {"tickwise", "libtickwise.so.0"} <= {path.name for path in runtime}
    assert {"engine.h", "libtickwise.so", "tickwise-config.cmake"} <= {path.name for path in development}


def test_a_build_names_each_missing_package(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("CURL", "spdlog")]
    done = run("cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", *hidden, status=1)
    assert "sudo apt-get install libcurl4-openssl-dev libspdlog-dev\n" in done.stderr


def test_without_a_compiler_it_names_all_that_a_build_needs(tmp_path):
    nowhere = ["-DCMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH=OFF", "-DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF"]
    done = run("cmake", "-S", ROOT, "-B", tmp_path, "-DTICKWISE_PYTHON=ON", *nowhere, status=1)
    assert re.search(r"sudo apt-get install g\+\+ .* libhwloc-dev .*python3-venv python3-dev\n", done.stderr)


def test_a_build_under_pip_names_them_too(tmp_path):
    pip = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", f"--wheel-dir={tmp_path}", ROOT]
    no_modules = {"PKG_CONFIG_LIBDIR": tmp_path, "PKG_CONFIG_PATH": ""}
    hidden = "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON"
    done = run(*pip, env=no_modules | {"CMAKE_ARGS": hidden}, status=1)
    assert re.search("sudo apt-get install .*libhwloc-dev .*libxxhash-dev .*python3-dev", done.stdout + done.stderr)
