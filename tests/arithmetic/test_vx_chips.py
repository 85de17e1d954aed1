"""The profiles of VeriSilicon's chips, against what its simulator answered."""

import numpy as np
import pytest
from timvx_answers import PROFILE_OF, answer, questions

import goldnn
from goldnn.graph import Builder, Quantization, Tensor

GROUP = "arithmetic"
FINDINGS = ("layers", "single", "transposed", "sums", "pools", "clamps")


def differing(name, chip, profile, engine="reference"):
    """The positions of the operators whose results are not the chip's."""
    pairs = zip(questions(GROUP)[name].ours(profile, engine), answer(GROUP, name, chip), strict=True)
    return [position for position, (ours, theirs) in enumerate(pairs) if not np.array_equal(ours, theirs)]


@pytest.mark.parametrize("chip", PROFILE_OF)
@pytest.mark.parametrize("name", FINDINGS)
def test_a_chips_profile_gives_its_bytes(name, chip):
    assert differing(name, chip, PROFILE_OF[chip]) == []


@pytest.mark.parametrize(
    ("name", "chip"), [("layers", "C5"), ("layers", "88"), *((name, "88") for name in FINDINGS[1:])]
)
def test_so_does_machine_code(name, chip):
    assert differing(name, chip, PROFILE_OF[chip], "native") == []
    assert not goldnn.Session(questions(GROUP)[name].graph, arithmetic=PROFILE_OF[chip]).program().declined


@pytest.mark.parametrize("name", FINDINGS)
def test_plain_float32_does_not(name):
    assert differing(name, "C5", "vx-float32")


@pytest.mark.parametrize("chip", PROFILE_OF)
def test_no_other_profile_gives_a_chips_layers(chip):
    for profile in {*PROFILE_OF.values()} - {PROFILE_OF[chip]}:
        assert differing("layers", chip, profile)


@pytest.mark.parametrize(("chip", "engine"), [("C5", "reference"), ("88", "native")])
def test_a_graph_tells_where_the_driver_keeps_a_relu6(chip, engine):
    assert differing("kept", chip, PROFILE_OF[chip], engine) == []
    assert differing("kept", chip, "vx-float32") == [0, 1, 2, 3]


def test_an_overflowing_weight_is_not_followed():
    (difference,) = answer(GROUP, "overflow")
    (our_difference,) = questions(GROUP)["overflow"].ours()
    a, b = questions(GROUP)["overflow"].inputs
    exact = np.clip((7.0 * a - 23.0 * b) / 256 / 0.12, -128, 127)
    assert np.abs(our_difference - exact).max() < 1
    assert np.abs(difference - exact).max() > 50


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_shapes_that_come_late_choose_the_kernel(engine):
    """One model, whose window is the whole image or a part of it."""
    profile = goldnn.Profile.of("litert").override(
        {"average_pool": "fixed(mode=floor)/average/only(whole=true) else fixed(mode=ceiling)/average"}
    )
    builder = Builder()
    x = Tensor(np.int8, (1, None, 2, 1), Quantization(1.0))
    y = builder.apply("average_pool", x, like=x, size=2, stride=2)
    session = goldnn.Session(builder.graph([x], [y]), arithmetic=profile, engine=engine)
    window = np.array([1, 0, 0, 0], np.int8).reshape(1, 2, 2, 1)
    assert session.run(window)[0].ravel().tolist() == [0]
    assert session.run(np.tile(window, (1, 2, 1, 1)))[0].ravel().tolist() == [1, 1]


@pytest.mark.parametrize("name", [*dict.fromkeys(PROFILE_OF.values()), "vx-float32"])
def test_a_file_holds_each_profile_and_its_rules(name, tmp_path):
    profile = goldnn.Profile.of(name)
    for each in (profile, goldnn.Profile.of("litert").with_rules(profile.rules, name)):
        each.save(tmp_path / "npu.toml")
        assert goldnn.Profile.of(tmp_path / "npu.toml") == each


@pytest.mark.parametrize("head", ["format = 1\n", ""])
def test_a_file_of_the_first_format_keeps_its_bytes(head, tmp_path):
    (tmp_path / "old.toml").write_text(f'{head}base = "vx"\n[rules]\nmul = "one-step"\n')
    profile = goldnn.Profile.of(tmp_path / "old.toml")
    rules = {str(profile.rule(key)) for key in ("conv.uint8", "add.int8", "average_pool.int8", "relu6.uint8")}
    assert rules == {"float32-offset-even/scales32"}


@pytest.mark.parametrize(
    ("family", "rule", "message"),
    [
        ("add", "two-step/only(ratio=4)", "no rule for what is outside"),
        ("matmul", "two-step/only(side=3) else one-step", "has no only"),
        ("mean", "two-step else one-step", "has no fallback"),
        ("add", "two-step/only(ratio=0) else one-step", "limit"),
        ("add", "two-step/running-sum", "no add rule"),
        ("mul", "float32-even/running-sum", "has no running sum"),
        ("add", "one-step/weights(bits=8, layer=true)", "need parts"),
        ("mean", "one-step/average(parts=255)", "by=reciprocal"),
        ("mean", "one-step/average(by=reciprocal, dequantized=true)", "no mean rule"),
        ("conv", "float32(bits=25)", "multiplier's bits"),
        ("conv", "float32(excess=128)", "zero-point=before"),
    ],
)
def test_a_rule_that_means_nothing_is_refused(family, rule, message):
    with pytest.raises(goldnn.InputError, match=message):
        goldnn.Profile.of("litert").override({family: rule})
