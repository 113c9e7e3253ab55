"""The manual page and the completions, as man and each shell read them."""

import os
import re
import shlex
import subprocess

import pytest
from command import command_in_terminal, environment, error_of, output_of
from harness import BINARY, PATIENCE


def subcommands():
    return re.findall(r"^  ([a-z]+)  ", output_of("--help"), re.MULTILINE)


def flags_of(subcommand):
    """Each flag with its meaning."""
    rows = re.findall(r"^  (?:-\w,)?(--\S+)(?: \S+)?\s+(\S.*)", output_of(subcommand, "--help"), re.MULTILINE)
    return dict(rows)


def test_each_subcommands_help_has_an_example_that_it_accepts():
    for name in subcommands():
        example = re.search(r"^Example: (.*)", output_of(name, "--help"), re.MULTILINE)[1]
        words = shlex.split(re.split("[|>]", example)[0])
        assert words[:2] == ["tickwise", name]
        assert {word for word in words if word.startswith("--")} <= set(flags_of(name))


def test_the_manual_page_is_sound_and_has_all_of_the_help():
    page = output_of("manual").encode()
    lint = subprocess.run(["mandoc", "-T", "lint", "-W", "warning"], input=page, capture_output=True)
    assert lint.stdout + lint.stderr == b""
    shown = subprocess.run(["mandoc", "-T", "ascii"], input=page, capture_output=True, check=True).stdout.decode()
    text = " ".join(re.sub(".\b", "", shown).split())
    for name in subcommands():
        assert f"Example: tickwise {name}" in text
        for flag, meaning in flags_of(name).items():
            if flag != "--help":
                assert re.search(rf"{flag} (\S+ )?{re.escape(meaning)} For [a-z, ]*\b{name}\b", text), (name, flag)


# Each makes Tab print the candidates, one to a line, between two marks.
SETUP = {
    "bash": r"""
        source /usr/share/bash-completion/bash_completion; source ../_tickwise
        show() { _tickwise "$@"; printf '%s\n' '<<' "${COMPREPLY[@]}" '>>'; COMPREPLY=(); }
        complete -F show tickwise; PS1='ready '
    """,
    "zsh": r"""
        fpath=(${PWD:h} $fpath); autoload compinit; compinit -u -D
        compadd() {
          if [[ ${@[1,(i)(-|--)]} == *-(O|A|D)\ * ]]; then builtin compadd "$@"; return; fi
          local -a hits; builtin compadd -O hits "$@"; found+=($hits); builtin compadd "$@"
        }
        show() { found=(); _main_complete; compstate[list]= compstate[insert]=; print -rl -- '<<' $found '>>'; }
        zle -C show complete-word show; bindkey -e; bindkey '^I' show; PS1='ready '
    """,
}


@pytest.fixture(scope="module", params=["bash", "zsh", "fish"])
def complete(request, tmp_path_factory):
    """What the shell offers for a line, in a folder with three files and with one model downloaded."""
    shell, home = request.param, tmp_path_factory.mktemp(request.param)
    snapshot = home / "hub/models--owner--repo/snapshots" / ("0" * 40)
    for folder in home / "bin", home / "files", snapshot, snapshot.parents[1] / "refs":
        folder.mkdir(parents=True)
    for file in home / "files/my model.gguf", home / "files/in.jsonl", home / "files/a.toml", snapshot / "m-Q8_0.gguf":
        file.write_text("GGUF")
    (snapshot.parents[1] / "refs/main").write_text(snapshot.name)
    (home / "bin/tickwise").symlink_to(BINARY)
    (home / "_tickwise").write_text(output_of("completions", shell))
    variables = {"HOME": home, "HF_HUB_CACHE": home / "hub", "PATH": f"{home}/bin:{os.environ['PATH']}", "TERM": "dumb"}
    unset = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_DATA_HOME", "ZDOTDIR"])
    options = {"cwd": home / "files", "env": environment(variables | unset)}

    def with_fish(line):
        command = ["fish", "--no-config", "-c", "source ../_tickwise; complete -C $argv[1]", line]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True, **options)
        assert done.stderr == ""
        return {re.sub("^--[a-z-]+=", "", row.split("\t")[0]) for row in done.stdout.splitlines()}

    if shell == "fish":
        yield with_fish
        return
    (home / f".{shell}rc").write_text(SETUP[shell])
    with command_in_terminal([shell, "-d" if shell == "zsh" else "-i"], **options) as terminal:

        def with_tab(line):
            terminal.type(f"\x15{line}\t")
            terminal.read_until("<<\r\n")
            return set(terminal.read_until(">>\r\n").split("\r\n")) - {""}

        terminal.read_until("ready ")
        yield with_tab


def test_every_subcommand_and_flag_is_offered(complete):
    assert complete("tickwise ") - {"--help", "--version"} == set(subcommands())
    for name in subcommands():
        assert complete(f"tickwise {name} --") == set(flags_of(name)), name


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("serve --kv-type ", {"f16", "q8_0"}),
        ("serve --port 1 --kv-type=q", {"q8_0"}),
        ("serve --cache-mode live+", {"live+snapshot"}),
        ("serve --port ", set()),
        ("serve --config a", {"a.toml"}),
        ("serve my", {"my model.gguf"}),
        ("serve a.gguf --threads 2 own", {"owner/repo:Q8_0"}),
        ("embed a.gguf i", {"in.jsonl"}),
        ("batch i", {"in.jsonl"}),
        ("batch in.jsonl -o a", {"a.toml"}),
        ("batch -m my", {"my model.gguf"}),
        ("completions z", {"zsh"}),
    ],
)
def test_values_are_offered(complete, line, offered):
    assert {word.replace("\\ ", " ") for word in complete(f"tickwise {line}")} == offered


def test_another_shell_is_refused():
    assert "'tcsh' is not one of bash, zsh, fish" in error_of("completions", "tcsh")
