import re
from fractions import Fraction

import numpy as np
import pytest
from command_line import goldnn_command
from vector_checker import MODES, nearest_float

import goldnn
from goldnn.arithmetic import Rule, names
from goldnn.diagnose import explain_numbers


def by_hand(rule, x, mantissa, shift, bits, zero_point):
    settings = dict(re.findall(r"([\w-]+)=(\w+)", rule.replace("toward-zero", "toward_zero")))
    when = settings.get("zero-point", "after")
    value = x * mantissa * Fraction(2) ** (shift - bits)
    if rule.startswith("float"):
        digits = 24 if rule.startswith("float32") else 53
        factor = nearest_float(mantissa * Fraction(2) ** (shift - bits), digits)
        value = nearest_float(nearest_float(Fraction(x), digits) * factor, digits)
        if when == "before":
            value = nearest_float(value + zero_point, digits) - zero_point
    elif "first" in settings:
        rest = 2 ** max(-shift, 0)
        early = zero_point if when == "before" else 0
        value = Fraction(MODES[settings["first"]]((value + early) * rest), rest) - early
    last = MODES[settings["mode"]]
    return last(value) + zero_point if when == "after" else last(value + zero_point)


@pytest.mark.parametrize("seed", range(24))
def test_every_mode_against_fractions(seed):
    rng = np.random.default_rng(seed)
    bits = (31, 16, 8)[seed % 3]
    mantissa = int(rng.integers(1, 2**bits) if seed % 2 else rng.choice([-3, 1, 2, 3]) << bits - 2)
    x, shift, zero_point = int(rng.integers(-40, 40)), int(rng.integers(-3, 2)), int(rng.integers(1, 9))
    if seed > 20:
        x, shift = x << 34 | 5, -25
    found = explain_numbers(x, mantissa, shift, zero_point, bits=bits)
    results = {rule: value for rule, value in found.results.items() if "mode=" in rule}
    assert len(results) == 3 * 11 * 8 and all(map(Rule.named, results))
    assert results == {rule: by_hand(rule, x, mantissa, shift, bits, zero_point) for rule in results}
    assert found.results["two-step"] == by_hand("first=up, mode=away", x, mantissa, shift, bits, zero_point)


def test_a_real_multiplier_is_rounded_and_cut():
    """0.3 is 153.6 / 2^9."""
    found = explain_numbers(512, 0.3, bits=8)
    assert (found.multiplier, found.shift) == (154, -1)
    assert [found.results[f"fixed(bits=8, {cut}mode=up)"] for cut in ("", "mantissa=floor, ")] == [154, 153]


def test_registered_roundings_and_the_profiles_own_rule(monkeypatch):
    monkeypatch.setattr(names, "REGISTERED", {})
    goldnn.register_rounding("one-more", lambda x, multiplier: np.floor(x * multiplier) + 1)
    narrow = goldnn.Profile.of("litert").override({"conv": "one-step/accumulator(bits=8)"})
    found = explain_numbers(1000, 0.5, arithmetic=narrow)
    assert found.giving(501) == ["one-more"]
    assert found.giving(64) == ["one-step/accumulator(bits=8)"]


@pytest.mark.parametrize(
    "numbers",
    [
        "--accumulator -10 --multiplier 0.25",
        "--accumulator -0xa --multiplier 0x4000_0000 --shift -1",
        "--accumulator 0xFFFFFFF6 --multiplier 0x8000 --shift 0xff --bits 16",
    ],
)
def test_the_ways_to_write_one_tie(numbers):
    found = goldnn_command("explain", *numbers.split(), "--zero-point", "-5", "--json").json
    assert (found["exact"], found["shift"], found["value"], found["results"]["one-step"]) == (-7.5, -1, -8, -7)


BAD = {
    "": "give a MODEL",
    "--accumulator 5": "both --accumulator and --multiplier",
    "--accumulator 5 --multiplier 0.5 --at 0": "--at needs a MODEL",
    "model.tflite --shift 1": "--shift is for bare numbers",
    "model.tflite --tensor 1": "both --tensor and --at",
    "--accumulator five --multiplier 0.5": "--accumulator is 'five'",
    "--accumulator 1.5 --multiplier 0.5": "no whole number",
    "--accumulator 5 --multiplier nan": "no real number",
    "--accumulator 5 --multiplier 1961497519": "has no shift",
    "--accumulator 5 --multiplier 0.5 --shift 1": "a real multiplier takes no shift",
    "--accumulator 5 --multiplier 70000 --shift 1 --bits 16": "a mantissa of 16 bits",
    "--accumulator 5 --multiplier 1961497519 --shift 36": "for product >> 36 give -5",
    "--accumulator 6220 --multiplier 1961497519 --shift 30": "signed exponent",
    "--accumulator 5 --multiplier 0.5 --bits 32": "outside 2..31",
}


@pytest.mark.parametrize("line", BAD)
def test_bad_combinations(line):
    finished = goldnn_command("explain", *line.split())
    assert finished.status == 2 and BAD[line] in finished.err
