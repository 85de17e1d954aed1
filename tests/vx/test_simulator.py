"""Every op class against the recorded answers of VeriSilicon's simulator."""

import re

import numpy as np
import pytest
from manual import Page
from timvx_answers import answer, questions
from vx_examples import EXAMPLES, TYPES

from goldnn import vx
from goldnn.comparison import Tolerance, for_any_summation_order

SECTION = Page("vx.md").text.split("## Against the simulator")[1].split("\n## ")[0]
VERDICTS = ("identical", "one step", "differs")
FOLLOWED = ["Relu6", "Pow.negative", "Mod", "Prelu", "Conv1d.dilated", "Cast", "Cast.from_int32", "HashtableLookup"]


def verdict_on(theirs, ours):
    if for_any_summation_order(theirs).accepts(ours, theirs):
        return "identical"
    return "one step" if theirs.dtype.itemsize == 1 and Tolerance(steps=1).accepts(ours, theirs) else "differs"


def verdict(name, engine="reference"):
    theirs = answer("classes", name)
    if isinstance(theirs, str):
        return theirs
    return max(map(verdict_on, theirs, questions("classes")[name].ours(engine=engine)), key=VERDICTS.index)


def verdicts(example):
    """For float32, uint8 and int8. An example of truth values stands for all three."""
    return tuple(np.resize([verdict(f"{example.name}.{dtype}") for dtype in example.types], len(TYPES)).tolist())


def table():
    """The manual's verdicts, by the name of a class or of one of its examples."""
    rows = re.findall(r"^\| ([\w ]+) \| ([\w ]+) \| ([\w ]+) \| (`.*) \|$", SECTION, re.MULTILINE)
    return {name: tuple(told) for *told, names in rows for name in re.findall(r"`([\w.]+)`", names)}


def test_the_manual_tells_how_each_example_compares():
    told = table()
    assert {name: verdicts(example) for name, example in EXAMPLES.items()} == {
        name: told.get(name) or told.get(example.kind) for name, example in EXAMPLES.items()
    }


def test_each_class_has_an_example_unless_it_cannot_be_compared():
    classes = {getattr(vx.ops, name).__name__ for name in vx.ops.__all__}
    absent = {name for name, told in table().items() if told[0] == "not in the SDK"}
    assert classes - {example.kind for example in EXAMPLES.values()} == absent | {"NBG", "TinyYolov4Postprocess"}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", FOLLOWED)
def test_the_native_engine_follows_the_driver_too(name, dtype):
    assert verdict(f"{name}.{dtype}", "native") == "identical"
