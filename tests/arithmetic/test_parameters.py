"""Rules with parameters: their modes against exact fractions, their names, and the files that hold them."""

import math
from fractions import Fraction

import numpy as np
import pytest

import goldnn
from goldnn.arithmetic import PROFILES, Rule
from goldnn.arithmetic.measured import Coding, Site, Table
from goldnn.arithmetic.modes import Mode
from goldnn.graph import Builder, Quantization, Tensor

HALF = Fraction(1, 2)
EXACTLY = {
    Mode.UP: lambda x: math.floor(x + HALF),
    Mode.DOWN: lambda x: math.ceil(x - HALF),
    Mode.AWAY: lambda x: math.floor(x + HALF) if x > 0 else math.ceil(x - HALF),
    Mode.TOWARD_ZERO: lambda x: math.ceil(x - HALF) if x > 0 else math.floor(x + HALF),
    Mode.EVEN: round,
    Mode.FLOOR: math.floor,
    Mode.CEILING: math.ceil,
    Mode.TRUNCATE: math.trunc,
}
LITERT = PROFILES["litert"]


@pytest.mark.parametrize("mode", Mode)
def test_a_shift_rounds_as_fractions_do(mode):
    x = np.arange(-40, 40)
    for bits in range(4):
        for offset in (0, 3, -2):
            wanted = [EXACTLY[mode](Fraction(int(each), 2**bits) + offset) for each in x]
            assert mode.shift(x, bits, offset).tolist() == wanted


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", Mode)
def test_floats_round_as_fractions_do_on_both_sides_of_each_tie(mode, dtype):
    ties = np.r_[np.arange(-9, 10), 2**22 + 1, -(2**22) - 1].astype(dtype) / 2
    x = np.concatenate([ties, np.nextafter(ties, dtype(np.inf)), np.nextafter(ties, dtype(-np.inf))])
    assert mode.round(x).tolist() == [EXACTLY[mode](Fraction(float(each))) for each in x]


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("fixed(first=up,mode=away)", "two-step"),
        ("fixed", "one-step"),
        ("fixed(bits=15, carry=saturate, narrowed=true)", "short"),
        ("float32( mode = even , zero-point = before )", "float32-offset-even"),
        ("one-step / weights(bits=21, mode=even) / ratio32", "weighted"),
        ("fixed(bits=16, mode=even)/accumulator(bits=24)", "fixed(mode=even, bits=16)/accumulator(bits=24)"),
        ("two-step/accumulator(bits=64)", "two-step"),
        ("float64/average()", "float64/average"),
    ],
)
def test_a_rule_has_one_name_however_it_is_typed(typed, name):
    assert str(Rule.named(typed)) == name
    assert Rule.named(name) == Rule.named(typed)


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("conv", "fixed(bits=32)", "a mantissa's bits cannot be 32"),
        ("conv", "fixed(bits=-1)", "bits cannot be '-1'"),
        ("conv", "fixed(width=8)", "there is no parameter 'width'"),
        ("conv", "fixed(mode=odd)", "there is no mode 'odd'"),
        ("conv", "fixed(bits=8, bits=9)", "bits is given twice"),
        ("conv", "fixed(bits=8", "there is no conv rule"),
        ("conv", "weighted", "that family has no weights"),
        ("conv", "nobody-registered-this", "register a rounding of that name"),
        ("mul", "fixed(shift=shared)", "that family has no shared shift"),
        ("mul", "fixed/accumulator(bits=16)", "that family has no accumulator"),
        ("add", "fixed/weights", "exactly one of"),
        ("mean", "raw/average", "there is no mean rule"),
        ("mean", "fixed/average(fraction-bits=8)", "by=reciprocal"),
    ],
)
def test_a_rule_that_would_be_ignored_or_misread_is_refused(key, name, message):
    with pytest.raises(goldnn.InputError, match=message.replace("(", r"\(")):
        LITERT.override({key: name})


def test_a_file_of_format_1_keeps_its_format_and_its_rules(tmp_path):
    text = 'format = 1\nname = "npu"\nbase = "tflm"\n\n[rules]\nadd = "weighted/even-clamp"\nconv = "short/negated"\n'
    (tmp_path / "npu.toml").write_text(text)
    assert goldnn.Profile.of(tmp_path / "npu.toml").to_toml() == text


BYTES = Coding("int8", 0.05, 3)
NEGATING = Table(Site.of("leaky_relu", {"alpha": 0.1}, BYTES, BYTES), tuple(range(127, -129, -1)))


def leaky_relu(profile, engine, alpha=0.1, scale=0.05):
    builder = Builder()
    x = Tensor(np.int8, (3,), Quantization(scale, 3))
    graph = builder.graph([x], [builder.apply("leaky_relu", x, alpha=float(np.float32(alpha)))])
    return goldnn.Session(graph, arithmetic=profile, engine=engine).run(np.int8([-97, 3, 50]))[0].tolist()


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_a_table_survives_its_file_and_serves_only_its_own_site(tmp_path, engine):
    profile = LITERT.override({"conv": "fixed(bits=9)"}, "npu").with_tables([NEGATING])
    profile.save(tmp_path / "npu.toml")
    assert (tmp_path / "npu.toml").read_text().startswith("format = 2\n")
    assert goldnn.Profile.of(tmp_path / "npu.toml") == profile
    assert leaky_relu(profile, engine) == [96, -4, -51]
    assert leaky_relu(profile, engine, alpha=0.2) == [-17, 3, 50]
    assert leaky_relu(profile, engine, scale=0.06) == [-7, 3, 50]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("127, ", "", "has 255 values"),
        ("127, ", "128, ", "128, which is no int8"),
        ("127, ", "1.5, ", "1.5, which is no int8"),
        ("zero_point", "zero", "no setting of its input 'zero'"),
        ('operator = "leaky_relu"', "", "has no operator"),
        ("leaky_relu", "leeky_relu", "which is no operator"),
        ("[[tables]]", "[tables]", "begin each with a line"),
    ],
)
def test_a_damaged_table_is_refused_by_name(tmp_path, old, new, message):
    (tmp_path / "npu.toml").write_text(LITERT.with_tables([NEGATING]).to_toml().replace(old, new, 1))
    with pytest.raises(goldnn.InputError, match=message):
        leaky_relu(tmp_path / "npu.toml", "reference")


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("two-step", np.multiply, "built-in"),
        ("a/b", np.multiply, "cannot be named"),
        ("unrounded", lambda x, multiplier: x * multiplier, "no whole number"),
        ("summed", lambda x, multiplier: x.sum(), "for accumulators of"),
        ("text", "floor", "not a function"),
    ],
)
def test_a_rounding_that_cannot_work_is_not_registered(name, function, message):
    with pytest.raises(goldnn.InputError, match=message):
        goldnn.register_rounding(name, function)


def test_a_file_holds_only_a_registered_roundings_name():
    goldnn.register_rounding("floored", lambda x, multiplier: np.floor(x * multiplier))
    text = LITERT.override({"mul": "floored"}, "npu").to_toml()
    assert text == 'format = 2\nname = "npu"\nbase = "litert"\n\n[rules]\nmul = "floored"\n'


def test_a_weight_that_is_whole_is_not_cut_by_the_error_of_a_division():
    smaller, larger, output = (float(np.float32(scale)) for scale in (0.03, 0.08, 0.1))
    assert Fraction(smaller) / Fraction(larger) == Fraction(3, 8)
    weights = Rule.named("fixed/weights(parts=4096, mode=floor)").weights
    assert weights.whole((smaller / output, larger / output)) == [1536, 4096]
