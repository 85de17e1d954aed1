import errno
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import goldnn_command
from manual import Page

import goldnn
from goldnn.cli import COMMANDS, main, printing
from goldnn.cli.options import protect


def test_help_lists_every_command_and_imports_nothing_heavy():
    program = "import sys, goldnn.cli; goldnn.cli.main(['--help']); print({'numpy', 'llvmlite'} & {*sys.modules})"
    out = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert out.endswith("set()\n")
    assert all(f"\n  {name} " in out for name in COMMANDS)


def test_runs_as_a_module():
    finished = subprocess.run([sys.executable, "-m", "goldnn", "run", "absent"], capture_output=True, text=True)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert finished.stderr == "goldnn: absent: cannot read it: No such file or directory\n"


def test_a_full_disk_behind_stdout_is_no_failed_comparison(monkeypatch, capsys):
    def refuse(text):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(sys.stdout, "write", refuse)
    assert main(["--version"]) == 2
    assert "No space left" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command", ["run", "inspect", "bench", "diff", "explain", "cut", "spec run", "fuzz", "eval", "analyze"]
)
def test_commands_share_their_options(command):
    shown = goldnn_command(*command.split(), "--help").out
    assert [name for name in ("--engine", "--threads", "--arithmetic", "--seed", "--json") if name not in shown] == []


def test_version():
    newest = re.findall(r"^## (.*)", Page("../CHANGELOG.md").text, re.MULTILINE)[0]
    assert goldnn_command("--version").out == f"goldnn {newest}\n"


@pytest.mark.parametrize("arguments", [["jump"], ["run"], ["run", "m", "--threads", "0"], ["run", "m", "--engine=gpu"]])
def test_bad_usage_exits_with_2(arguments):
    finished = goldnn_command(*arguments)
    assert (finished.status, finished.out) == (2, "")


@pytest.mark.parametrize("is_terminal", [False, True])
def test_users_text_stays_text(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    printing.table(["name"], [["[red]x[/bold] :smile: \x1b[2J"]])
    assert "[red]x[/bold] :smile: \\x1b[2J" in capsys.readouterr().out


def test_json_is_strict(capsys):
    printing.print_json({1: np.array([np.nan, -np.inf, 0.5]), "rows": [{"path": Path("NaN")}, {}]})
    assert capsys.readouterr().out.splitlines() == [
        "{",
        '  "1": ["nan", "-inf", 0.5],',
        '  "rows": [',
        "    {",
        '      "path": "NaN"',
        "    },",
        "    {}",
        "  ]",
        "}",
    ]


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_protected_under_any_name(link, tmp_path):
    (tmp_path / "a").touch()
    link(tmp_path / "a", tmp_path / "b")
    with pytest.raises(goldnn.InputError, match="destroy an input"):
        protect([tmp_path / "a"], [tmp_path / "b"])
    with pytest.raises(goldnn.InputError, match="two outputs"):
        protect([], [tmp_path / "c", tmp_path / "d" / ".." / "c"])
