import random

import numpy as np
import pytest
from spec_files import ADD, expanded, operands_of, saved

import goldnn
from goldnn.cases import check

PLAIN = ADD + "example.DisableLifeTimeVariation()\n"
SOFTMAX = """
T = ("TENSOR_FLOAT32", [2, 1, 3])
x, y, axis = Input("x", T), Output("y", T), Int32Scalar("axis", -1)
Model().Operation("SOFTMAX", x, 1.0, axis).To(y)
example = Example({x: [0, 1, 2, 3, 4, 5], y: [0.09003057, 0.24472847, 0.66524096] * 2}).DisableLifeTimeVariation()
"""


def all_pass(folder):
    cases = goldnn.load_spec(folder / "sum.mod.py")
    assert [str(verdict) for verdict in map(check, cases) if not verdict.passed] == []


def test_groups_multiply_with_the_first_slowest(tmp_path):
    records = expanded(tmp_path, ADD + "example.AddRelaxed()")
    lifetimes = [
        "",
        "_all_inputs_as_internal",
        "_all_tensors_as_inputs",
        "_all_tensors_as_inputs_all_inputs_as_internal",
    ]
    assert list(records) == [f"sum{first}{last}" for first in ("", "_relaxed") for last in lifetimes]
    all_pass(tmp_path)


def test_inputs_become_internal_behind_an_add(tmp_path):
    main = expanded(tmp_path, ADD)["sum_all_tensors_as_inputs_all_inputs_as_internal"].main
    names = ["a", "b", "activation", "total", "a_new", "placeholder1", "param1", "b_new", "placeholder2", "param2"]
    assert [operand.name for operand in main.operands] == names
    assert [operation.inputs for operation in main.operations] == [(4, 5, 6), (7, 8, 9), (0, 1, 2)]
    assert main.inputs == (4, 7)


def test_android_10_turns_parameters_into_inputs(tmp_path):
    records = expanded(tmp_path, PLAIN + "example.AddInput(b).AddVariations('as_input', includeDefault=False)")
    assert list(records) == ["sum_weight_as_input", "sum_weight_as_input_weight_as_input"]
    assert records["sum_weight_as_input"].main.inputs == (0, 1)
    all_pass(tmp_path)


def test_conversion_rounds_ties_to_even_and_clamps(tmp_path):
    source = PLAIN + 'example.AddVariations(DataTypeConverter().Identify({total: ("TENSOR_QUANT8_ASYMM", 1.0, 1)}))'
    assert operands_of(expanded(tmp_path, source)["sum_quant8"])["total"].data.tolist() == [2, 0, 8, 0]


def test_hidden_channel_scales_convert_but_stay_off_the_operand(tmp_path):
    source = """
example.AddVariations(DataTypeConverter().Identify({
    a: ("TENSOR_QUANT8_SYMM_PER_CHANNEL", 0, 0, SymmPerChannelQuantParams(channelDim=0, scales=[0.5, 0.01])),
    b: ("TENSOR_INT32", 0, 0, SymmPerChannelQuantParams(channelDim=0, scales=[0.25, 0.5], hide=True)),
}))"""
    operands = operands_of(expanded(tmp_path, PLAIN + source)["sum_channelQuant8"])
    assert operands["a"].data.tolist() == [2, 4, 127, 100]
    assert (operands["b"].data.tolist(), operands["b"].channel_quant) == ([2, -6], None)


def test_activations_clamp_the_expected_output(tmp_path):
    quantized = 'example.AddVariations(DataTypeConverter("quant8", scale=0.5, zeroPoint=100))\n'
    records = expanded(tmp_path, PLAIN + quantized + "example.AddAllActivations(total, activation)")
    assert operands_of(records["sum_relu6"])["total"].data.tolist() == [1.5, 0, 6, 0]
    assert operands_of(records["sum_quant8_relu1"])["total"].data.tolist() == [102, 98, 102, 98]
    all_pass(tmp_path)


@pytest.mark.parametrize(
    ("call", "names"),
    [
        ("AddAxis(0, x, y, axis)", ["", "dim3_axis0"]),
        ("AddAllPositiveAxis(x, y, axis)", ["dim3_axis0", "dim3_axis1", "dim3_axis2"]),
        ("AddAllAxis(x, y, axis)", [f"dim3_axis{n}{sign}" for sign in ("_neg", "") for n in range(3)]),
        ("AddDims([1], x, y, axis)", ["", "dim1_axis0"]),
        ("AddAllDims(x, y)", ["dim3_axis2", "dim2_axis1", "dim1_axis0"]),
        ("AddAllDimsAndPositiveAxis(x, y, axis)", [f"dim{r}_axis{n}" for r in (3, 2, 1) for n in range(r)]),
        (
            "AddAllDimsAndAxis(x, y, axis)",
            [f"dim{r}_axis{n}{s}" for r in (3, 2, 1) for n in range(r) for s in ("", "_neg")],
        ),
    ],
)
def test_the_working_axis_moves(tmp_path, call, names):
    assert list(expanded(tmp_path, f"{SOFTMAX}example.{call}")) == [f"sum_{name}".rstrip("_") for name in names]
    all_pass(tmp_path)


def test_nchw_transposes(tmp_path):
    source = """
    x, y = Input("x", "TENSOR_INT32", "{1, 1, 2, 3}"), Output("y", "TENSOR_INT32", "{1, 1, 2, 3}")
    shape = Int32Vector("shape", [1, 1, 2, 3])
    Model().Operation("RESHAPE", x, shape).To(y)
    Example({x: range(6), y: range(6)}).AddNchw(x, y, shape)
    """
    operands = operands_of(expanded(tmp_path, source)["sum_nchw"])
    assert (operands["x"].dims, operands["x"].data.tolist()) == ((1, 3, 1, 2), [0, 3, 1, 4, 2, 5])
    assert operands["shape"].data.tolist() == [1, 3, 1, 2]


def test_converters_reach_into_subgraphs(tmp_path):
    source = """
    T = ("TENSOR_FLOAT32", [1])
    def branch(step):
        return Model().Operation("ADD", Input("x", T), [step], 0).To(Output("y", T))
    flag, x, y = Input("flag", ("TENSOR_BOOL8", [1])), Input("x", T), Output("y", T)
    choice = Model("choice")
    choice.Operation("IF", flag, branch(1.0), branch(2.0), x).To(y)
    Example({flag: [False], x: [5], y: [7]}, model=choice).AddVariations("int32", AllOutputsAsInternalCoverter())
    """
    record = expanded(tmp_path, source)["sum_choice_int32"]
    assert [subgraph.operands[1].data.tolist() for subgraph in record.subgraphs[1:]] == [[1], [2]]
    assert not any("FLOAT" in operand.type for operand in record.operands)
    all_pass(tmp_path)


def test_a_long_chain_declared_backwards_is_sorted(tmp_path):
    source = """
    T = ("TENSOR_FLOAT32", [1])
    links = [Input("x", T), *(Internal("t", T) for _ in range(2999)), Output("y", T)]
    model = Model()
    for n in reversed(range(3000)):
        model.Operation("NEG", links[n]).To(links[n + 1])
    Example({links[0]: [1], links[-1]: [1]})
    """
    operations = expanded(tmp_path, source)["sum"].main.operations
    assert all(operations[n].outputs == operations[n + 1].inputs for n in range(2999))


def test_plain_examples_merge_and_repeats_are_numbered(tmp_path):
    more = """
Example({a: [0] * 4, total: [0.5, -3] * 2}, name="other").DisableLifeTimeVariation()
Example(({a: [1] * 4}, {total: [1.5, -2] * 2}))
"""
    assert list(expanded(tmp_path, PLAIN + more)) == ["sum", "sum_2", "sum_other"]


def test_versions(tmp_path):
    source = PLAIN + 'example.AddVariations("float16", "int32", "relaxed")\nExample.SetVersion("V1_3", "sum_int32")'
    records = expanded(tmp_path, source, "V1_2/sum.mod.py")
    assert [record.min_version for record in records.values()] == ["V1_2", "V1_2", "V1_3", None]


def test_nothing_leaks_from_file_to_file(tmp_path):
    source = ADD.replace("a: [1, 2, 7, 1]", "a: [__import__('random').random()] * 4")
    state = random.getstate()
    before = operands_of(expanded(tmp_path, source)["sum"])
    expanded(tmp_path, ADD + "Configuration.use_shm_for_weights = True\nimport random\nrandom.seed(5)\nleak = 1")
    after = operands_of(expanded(tmp_path, source + "assert 'leak' not in globals()")["sum"])
    assert list(after) == list(before)
    assert after["b"].lifetime == "CONSTANT_COPY"
    assert after["a"].data.tolist() == before["a"].data.tolist()
    assert random.getstate() == state


@pytest.mark.parametrize("form", ["{}", "__import__('json').loads('''{}''')"])
def test_long_lists_keep_their_values_and_lines(tmp_path, form):
    literal = form.format("[" + ",\n".join(["1, -2.5e-3, 7.0"] * 2000) + "]")
    source = f"x = {literal}\nassert repr(x) == repr([1, -0.0025, 7.0] * 2000)\n1 / 0"
    with pytest.raises(goldnn.Error, match="line 2002: ZeroDivisionError"):
        goldnn.load_spec(saved(tmp_path, source))


def test_a_spec_saved_on_windows(tmp_path):
    (tmp_path / "sum.mod.py").write_bytes(("# größe" + ADD).replace("\n", "\r\n").encode("utf-8-sig"))
    all_pass(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "place", "cause"),
    [
        ('"ADD"', '"ADDD"', "line 5", "did you mean 'ADD'"),
        ('"TENSOR_FLOAT32", [2]', '"TENSOR_FLOAT", [2]', "line 2", "no operand type"),
        ('"{2, 2}")\nb', '"2x2")\nb', "line 1", "not a shape string"),
        ("[0.5, -3]", "[0.5]", "line 2", "shape [2], but 1 values"),
        ("[0.5, -3]", "['x', 'y']", "line 2", "must be numbers"),
        ('"activation", 0', '"activation", 0.5', "line 4", "does not fit INT32"),
        ("b, activation)", "[1, 2.0], activation)", "line 5", "not clear"),
        (".To(total)", "", "line 5", "no outputs"),
        ("a: [1, 2, 7, 1], ", "", "line 6", "no values for 'a'"),
        (", total: [1.5, -1, 7.5, -2]", "", "line 6", "--record"),
        ("[1, 2, 7, 1]", "[1, 2, 7]", "line 6", "but 3 values"),
        ("-2]})", "-2]}).AddVariations('float17')", "line 6", "did you mean 'float16'"),
        ("-2]})", "-2]})\nexample.AddNchw(a)", "line 7", "4-D tensor"),
        ("-2]})", "-2]})\nexample.AddInput(Int32Scalar('z', 0))", "line 7", "not an operand of"),
        ("-2]})", "-2]})\nExample.SetVersion('V1_0', 'typo')", "line 7", "no example 'typo'"),
        ("-2]})", "-2]})\ndef f():\n  1 / 0\nf()", "line 8, called from line 9", "ZeroDivisionError"),
        ("-2]})", "-2]})\nraise SystemExit(0)", "line 7", "SystemExit"),
        ("-2]})", "-2]})\nfor _ in range(30): example.AddRelaxed()", "line 6", "limit"),
        ("Model()", "Model(", "line 5", "SyntaxError"),
    ],
)
def test_a_mistake_names_its_file_and_line(tmp_path, old, new, place, cause):
    path = saved(tmp_path, ADD.replace(old, new))
    with pytest.raises(goldnn.Error) as caught:
        goldnn.load_spec(path)
    assert str(caught.value).startswith(f"{path}, {place}: ")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    "seven",
    [
        "math.sqrt(49)",
        "np.sqrt(49)",
        "numpy.sqrt(49)",
        "copy.copy(7)",
        "next(itertools.count(7))",
        "collections.deque([7])[0]",
        "random.choice([7])",
        "(lambda: math.sqrt(49))()",
    ],
)
def test_a_spec_finds_the_modules_that_androids_generator_leaves_around(tmp_path, seven):
    record = expanded(tmp_path, ADD.replace("[1, 2, 7, 1]", f"[1, 2, {seven}, 1]"))["sum"]
    assert operands_of(record)["a"].data.tolist() == [1, 2, 7, 1]


NO_BOXES = """
scores = Input("scores", "TENSOR_FLOAT32", "{1, 2}")
boxes = Parameter("boxes", "TENSOR_FLOAT32", "{1, 8}", [0, 0, 4, 4, 1, 1, 5, 5])
kept = [
    Output("kept_scores", "TENSOR_FLOAT32", "{0}"),
    Output("kept_boxes", "TENSOR_FLOAT32", "{0, 4}"),
    Output("classes", "TENSOR_INT32", "{0}"),
    Output("batches", "TENSOR_INT32", "{0}"),
]
threshold = 0.5
Model().Operation("BOX_WITH_NMS_LIMIT", scores, boxes, [0], threshold, -1, 0, 0.5, 1.0, threshold).To(kept)
Example({scores: [0.75, 0.25], **{output: [0] for output in kept}}).AddVariations("float16")
"""


def test_a_lone_zero_stands_for_the_values_of_an_empty_output(tmp_path):
    cases = goldnn.load_spec(saved(tmp_path, NO_BOXES))
    assert len(cases) == 8
    for case in cases:
        assert [array.shape for array in case.expected] == [(0,), (0, 4), (0,), (0,)]
        assert not case.mismatches(goldnn.Session(case, engine="reference").run(*case.inputs))


def test_an_empty_output_with_a_placeholder_is_still_compared(tmp_path):
    case = goldnn.load_spec(saved(tmp_path, NO_BOXES))[0]
    assert case.mismatches([np.float32([0]), np.zeros((1, 4), np.float32), np.int32([0]), np.int32([0])])


@pytest.mark.parametrize("values", ["[1]", "[0, 0]"])
def test_other_values_for_an_empty_output_are_a_mistake(tmp_path, values):
    with pytest.raises(goldnn.ModelError, match=r"'kept_scores' has the shape \[0\], but"):
        expanded(tmp_path, NO_BOXES.replace("output: [0]", f"output: {values}"))
