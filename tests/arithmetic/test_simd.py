"""Rules that depend on a result's position, or on which kernel takes a layer."""

import numpy as np
import pytest

import goldnn
from goldnn.arithmetic import Rule
from goldnn.cases.generator import generate
from goldnn.diagnose import cut_vectors, explain
from goldnn.diagnose.arguments import open_device
from goldnn.graph import Builder, Quantization, Tensor, int32

RULES = {
    "conv": "two-step-up/reference-groups",
    "depthwise.int8": "two-step/simd(lanes=8)",
    "transpose_conv.int8": "two-step/simd(lanes=8)",
    "transpose_conv.uint8": "two-step/simd(across=elements)",
    "requantize": "two-step/simd(across=elements)",
    "quantize": "float64/simd(lanes=8, across=elements, mode=even, reciprocal=true)",
    "add.int8": "two-step/simd(across=elements, once=true)/splat(lanes=8, across=elements, mode=floor)",
    "add.uint8": "two-step/simd(lanes=8, across=elements, mode=floor)",
    "mean": "two-step/global-pool/simd",
    "resize.uint8": "raw/joint-weights",
}
OPTIMIZED = goldnn.Profile.of("litert").override(RULES)
OPERATORS = ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "QUANTIZE", "ADD", "MEAN", "RESIZE_BILINEAR"]
ENGINES = ["reference", "native"]


def int8(shape, scale):
    return Tensor(np.dtype(np.int8), shape, Quantization(scale))


def quartering(op, shape):
    """A model in which an input of -6 gives -1.5: that is -1 with ties upward, and -2 with ties away from zero."""
    builder = Builder()
    x = int8(shape, 1.0)
    constants = {"convert": [], "dense": [int8(None, 1.0).holding(np.eye(shape[-1], dtype=np.int8))]}[op]
    out = builder.apply(op, x, *constants, out=int8(shape, 4.0))
    out.name = "y"
    return builder.graph([x], [out]), np.full(shape, -6, np.int8)


def with_rule(family, rule):
    return goldnn.Profile.of("litert").override({family: rule})


@pytest.mark.parametrize("name", [*dict.fromkeys(RULES.values()), "float32-even/scales32 else two-step/simd(lanes=8)"])
def test_a_name_is_kept_and_needs_format_2(name, tmp_path):
    assert str(Rule.named(name)) == name
    key = next((key for key, rule in RULES.items() if rule == name), "conv")
    profile = with_rule(key, name)
    profile.save(tmp_path / "device.toml")
    assert "format = 2" in (tmp_path / "device.toml").read_text()
    assert goldnn.Profile.of(tmp_path / "device.toml").rules == profile.rules


@pytest.mark.parametrize(
    ("family", "name", "cause"),
    [
        ("conv", "float64/simd", "needs fixed point"),
        ("add", "two-step/splat", "splat needs simd"),
        ("add", "weighted/simd", "without weights"),
        ("mul", "two-step/simd", "has no simd"),
        ("conv", "two-step/simd(lanes=0)", "lanes"),
        ("mul", "two-step else one-step", "has no fallback"),
        ("conv", "two-step else raw", "no conv rule 'raw'"),
        ("conv", "two-step else one-step else short", "2 fallbacks"),
    ],
)
def test_what_would_be_ignored_is_refused(family, name, cause):
    with pytest.raises(goldnn.Error, match=cause):
        with_rule(family, name)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("op", "family"), [("convert", "requantize"), ("dense", "dense")])
@pytest.mark.parametrize(
    ("across", "wanted"), [("channels", [[-1] * 4 + [-2]] * 2), ("elements", [[-1] * 5, [-1] * 3 + [-2] * 2])]
)
def test_whole_vectors_round_in_their_way_and_explain_follows_them(engine, op, family, across, wanted):
    graph, x = quartering(op, (2, 5))
    profile = with_rule(family, f"two-step/simd(lanes=4, across={across})")
    assert goldnn.Session(graph, engine=engine, arithmetic=profile).run(x)[0].tolist() == wanted
    for at in [(0, 4), (1, 0), (1, 4)]:
        lines = {line.name: line for line in explain(graph, x, "y", at, arithmetic=profile).lines}
        value = wanted[at[0]][at[1]]
        assert lines["second rounding"].value == value
        assert ("upward" if value == -1 else "away") in lines["second rounding"].how


def test_a_transpose_does_not_sink_past_it():
    builder = Builder()
    x = int8((2, 5), 1.0)
    out = builder.apply("convert", builder.apply("transpose", x, int32([1, 0])), out=int8((5, 2), 4.0))
    profile = with_rule("requantize", "two-step/simd(lanes=4, across=elements)")
    session = goldnn.Session(builder.graph([x], [out]), engine="native", arithmetic=profile)
    assert session.run(np.full((2, 5), -6, np.int8))[0].ravel().tolist() == [-1] * 8 + [-2] * 2


def test_vectors_have_no_formula_or_table_that_holds_only_for_one_loop():
    graph, x = quartering("convert", (2, 5))
    (layer,) = cut_vectors(graph, np.zeros_like(x), arithmetic=OPTIMIZED).layers
    assert not layer.formula
    assert {*layer.arrays} == {"input", "output"}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("is_constant", "wanted"), [(True, -2), (False, -1)])
def test_weights_that_arrive_at_run_time_follow_the_fallback(engine, is_constant, wanted):
    builder = Builder()
    x = int8((1, 1), 1.0)
    one = np.ones((1, 1), np.int8)
    weights = int8((1, 1), 1.0).holding(one) if is_constant else int8((1, 1), 1.0)
    out = builder.apply("dense", x, weights, out=int8((1, 1), 4.0))
    inputs = {x: -6 * one} if is_constant else {x: -6 * one, weights: one}
    profile = with_rule("dense", "float32-even else two-step-up")
    session = goldnn.Session(builder.graph([*inputs], [out]), engine=engine, arithmetic=profile)
    assert session.run(*inputs.values())[0].item() == wanted


@pytest.mark.parametrize("operator", OPERATORS)
def test_both_engines_give_the_bytes_of_the_optimized_kernels(operator):
    pytest.importorskip("ai_edge_litert")
    with open_device("litert-optimized", 60) as device:
        for seed in range(8):
            case = generate(operator, ("int8", "uint8")[seed % 2], seed, arithmetic=OPTIMIZED)
            graph = case.to_graph()
            (wanted,) = device.run(graph, case.inputs)
            for engine in ENGINES:
                (result,) = goldnn.Session(graph, engine=engine, arithmetic=OPTIMIZED).run(*case.inputs)
                np.testing.assert_array_equal(result, wanted, f"seed {seed} on the {engine} engine")
