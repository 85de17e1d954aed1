"""TIM-VX's own operator tests."""

import re

import pytest
from manual import Page
from vx_records import failures, records, run_record

import goldnn

DOUBTED = {name for name, record in records().items() if "doubt" in record and not record["recomputed"]}
MANUAL = Page("vx.md").text


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize("name", [name for name in records() if name not in DOUBTED])
def test_a_record_meets_its_checks(name, engine):
    record = records()[name]
    # One engine gets the arguments by position and the other by name, so that both ways are tried.
    assert not failures(record, run_record(record, by_name=engine == "native", engine=engine))


def outcome(record):
    try:
        return "differs" if failures(record, run_record(record, engine="reference")) else "passes"
    except goldnn.Error as error:
        return type(error).__name__


def test_the_manual_tells_what_each_doubted_record_gives(shared):
    told = dict(re.findall(r"^\| `(\w+\.\w+)` \| (\w+) \|", MANUAL, re.MULTILINE))
    assert told == {name: outcome(records()[name]) for name in DOUBTED}
