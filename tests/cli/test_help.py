"""The commands' options, as `--help` shows them, against each other and against the manual."""

import re
from collections import defaultdict

import pytest
from command_line import goldnn_command
from manual import ROOT, Page

from goldnn.cli import COMMANDS

OPTION = r"(?<![\w-])--?[a-z][a-z-]*(?<!-)(?![\w-])"
SHARED_PAGE = "cli.md"
PAGES = {
    "demo": ["tutorial.md"],
    "run": ["detection.md"],
    "inspect": ["inspect.md"],
    "bench": [],
    "eval": ["eval.md"],
    "analyze": ["analyze.md", "eval.md"],
    "diff": ["diagnosis.md", "verdicts.md", "dumps.md"],
    "explain": ["diagnosis.md", "rtl.md"],
    "cut": ["diagnosis.md"],
    "probe": ["probe.md"],
    "fuzz": ["fuzz.md"],
    "spec run": ["specs.md"],
    "spec export": ["specs.md"],
    "export": ["export.md"],
}
OTHER_PROGRAMS = {"--debug", "--save-inputs", "--save-outputs", "--fixed", "--input"}


@pytest.fixture(scope="module")
def helps():
    """For each command, what follows each of its options: the name of a value, or nothing."""
    found = {}
    for command in PAGES:
        text = goldnn_command(*command.split(), "--help").out
        rows = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)(?: (\S+))?", text, re.MULTILINE)
        found[command] = {name: value for names, value in rows for name in names.split(", ") if name != "-h"}
    return found


def test_every_command_has_its_pages_and_a_row():
    assert [*dict.fromkeys(command.split()[0] for command in PAGES)] == [*COMMANDS]
    assert re.findall(r"^\| \[`(\w+)`\]", Page(SHARED_PAGE).text, re.MULTILINE) == [*COMMANDS]


@pytest.mark.parametrize("group", [[], ["spec"]])
def test_no_summary_is_cut_off(group):
    assert not re.findall(r".*\w\.\.\.$", goldnn_command(*group, "--help").out, re.MULTILINE)


@pytest.mark.parametrize("command", PAGES)
def test_every_option_is_documented(helps, command):
    documented = re.findall(OPTION, "".join(Page(name).text for name in [SHARED_PAGE, *PAGES[command]]))
    assert "--help" in helps[command]
    assert helps[command].keys() - documented == set()


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda path: path.name
)
def test_a_page_names_only_options_that_exist(helps, path):
    text = Page(path.name).text.replace("\\\n", "")
    for command, rest in re.findall(rf"goldnn ({'|'.join(PAGES)}) ([^`\n]*)", text):
        unquoted = re.sub(r"""(["']).*?\1|#.*""", "", rest)
        assert set(re.findall(OPTION, unquoted)) <= helps[command].keys(), rest
    known = OTHER_PROGRAMS.union(*helps.values())
    assert set(re.findall(r"`(--[a-z][a-z-]*)", text)) <= known


def test_an_option_takes_the_same_kind_of_value_everywhere(helps):
    values = defaultdict(set)
    for options in helps.values():
        for name, value in options.items():
            values[name].add("a choice" if "|" in value else value)
    assert {name: sorted(kinds) for name, kinds in values.items() if len(kinds) > 1} == {
        "-o": ["DIR", "FILE", "FILE.toml"],
        "--output": ["DIR", "FILE", "FILE.toml"],
        "--against": ["OTHER", "a choice"],  # bench can time only the runtimes that share its process
        "--operators": ["", "A,B"],  # a model has its operators, and the fuzzer is told which to make
    }
