"""Graphs, tensors and their data."""

import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest
from manual import Page
from vx_graphs import affine, holding, new_graph, run, tensor

import goldnn
from goldnn import InputError, ModelError, UnsupportedError, vx

ROOT = Path(__file__).parents[2]


@pytest.fixture
def chain():
    """y = -(x + c), with the operations created last first."""
    graph = new_graph()
    x = tensor(graph, "FLOAT32", [3, 2], "INPUT")
    c = tensor(graph, "FLOAT32", [1], "CONSTANT", data=[1])
    between = tensor(graph, "FLOAT32", [0, 0, 0], "TRANSIENT")
    y = tensor(graph, "FLOAT32", [3, 2], "OUTPUT")
    graph.CreateOperation(vx.ops.Neg).BindInput(between).BindOutput(y)
    graph.CreateOperation(vx.ops.Add).BindInputs([x, c]).BindOutput(between)
    x.CopyDataToTensor([0, 1, 2, 3, 4, 5])
    return graph, x, c, between, y


def test_a_transient_tensor_shows_the_last_run_even_after_the_input_changes(chain):
    graph, x, _, between, _ = chain
    with pytest.raises(InputError, match="call Run first"):
        between.CopyDataFromTensor()
    graph.Run()
    x.map()[...] = 9
    assert between.GetShape() == [3, 2]
    assert between.CopyDataFromTensor().tolist() == [[1, 2, 3], [4, 5, 6]]
    graph.Run()
    assert (between.CopyDataFromTensor() == 10).all()
    with pytest.raises(InputError, match="TRANSIENT"):
        between.CopyDataToTensor([0] * 6)


def test_a_constant_filled_after_compile_counts(chain):
    graph, _, c, _, y = chain
    graph.Compile(engine="reference")
    c.CopyDataToTensor([10])
    graph.Run()
    assert y.CopyDataFromTensor()[0].tolist() == [-10, -11, -12]


def test_copies_share_no_memory_with_the_caller(chain):
    graph, x, _, _, y = chain
    given = np.ones((2, 3), np.float32)
    x.CopyDataToTensor(given)
    given[...] = 7
    graph.Run()
    y.CopyDataFromTensor()[...] = 0
    assert (y.CopyDataFromTensor() == -2).all()


def test_handles_are_the_tensors_own_memory():
    graph = new_graph()
    source = np.float32([1, 2])
    target = np.zeros(5, np.float32)
    x = graph.CreateIOTensor(vx.TensorSpec("FLOAT32", [2], "INPUT"), source)
    y = graph.CreateIOTensor(vx.TensorSpec("FLOAT32", [2], "OUTPUT"), target)
    graph.CreateOperation(vx.ops.Square).BindInput(x).BindOutput(y)
    source[1] = 3
    assert x.FlushCacheForHandle()
    graph.Run()
    assert target.tolist() == [1, 9, 0, 0, 0]
    assert x.SwapHandle(y)
    graph.Run()
    assert source.tolist() == [1, 81]


def test_a_graph_goes_into_a_session(chain):
    graph, _, _, between, _ = chain
    session = goldnn.Session(graph)
    zeros = np.zeros((2, 3), np.float32)
    assert session.profile.name == "vx"
    assert (session.run(zeros)[0] == -1).all()
    assert (session.trace(zeros)[between.GetId()] == 1).all()


def test_a_graph_knows_its_wiring(chain, capsys):
    graph, x, c, between, y = chain
    neg, add = graph.OpVector()
    assert (graph.InputsTensor(), graph.OutputsTensor(), graph.GetConstantInputs()) == ([x], [y], [c])
    assert (graph.GetConsumersOp(between), graph.GetProducerOp(between), graph.GetProducerOp(x)) == ([neg], add, None)
    graph.PrintGraph()
    assert "operator 1 (Add): [<tensor 0: INPUT FLOAT32 [3, 2]>" in capsys.readouterr().out


def test_compile_picks_the_arithmetic():
    # 156 * 0.4 is 62.4, which gemmlowp's two roundings take to 63.
    inputs = [(np.int8([[78]]), affine(0.4)), (np.int8([[2]]), affine(1))]
    results = [
        run("FullyConnected", [0], inputs, [inputs[0][0]], affine(1), arithmetic=name) for name in (None, "nnapi")
    ]
    assert [result[0].item() for result in results] == [62, 63]


@pytest.mark.parametrize(
    ("datatype", "data", "message"),
    [
        ("UINT8", [1, 2, 3, 4, 5], "5 elements, where the tensor has 6"),
        ("UINT8", [1, 2, 3, 4, 5, 256], "256 does not fit in uint8"),
        ("UINT8", [1, 2, 3, 4, 5, -1], "-1 does not fit"),
        ("INT32", [1, 2, 3, 4, 5, 0.5], "0.5 does not fit"),
        ("INT4", np.int8([1, 2, 3, 4, 5, 8]), "8 does not fit in int4"),
        ("BOOL8", [0, 1, 0, 1, 0, 2], "2 does not fit"),
        ("FLOAT16", [1e6] * 6, "does not fit in float16"),
        ("FLOAT32", np.zeros(6), "must be float32, not float64"),
        ("FLOAT32", np.zeros((3, 2), np.float32), r"reversed shape \(2, 3\)"),
        ("FLOAT32", [[1, 2, 3], [4, 5]], "differ in length"),
        ("FLOAT32", "123456", "list of numbers"),
    ],
)
def test_data_that_does_not_fit_is_refused(datatype, data, message):
    with pytest.raises(InputError, match=f"tensor 0: .*{message}"):
        tensor(new_graph(), datatype, [3, 2], "INPUT").CopyDataToTensor(data, 24)


def test_an_output_fills_the_start_of_a_buffer_or_list():
    x = holding(new_graph(), np.int16([[1, 2], [3, 4]]))
    room = [9] * 5
    assert x.CopyDataFromTensor(room)
    assert room == [1, 2, 3, 4, 9]
    for buffer in (np.zeros(3, np.int16), np.zeros(4, np.int32), [0], b"12345678"):
        with pytest.raises(InputError):
            x.CopyDataFromTensor(buffer)


def test_real_values_convert_with_ties_to_even_before_the_zero_point(tmp_path):
    x = tensor(new_graph(), "UINT8", [4], "INPUT", affine(0.5, 1))
    stored = vx.utils.Float32ToDtype(x, [0.25, 0.75, -9, 999])
    assert stored.tolist() == [1, 3, 0, 255]
    assert vx.utils.DtypeToFloat32(x, [3]) == 1
    x.CopyDataToTensor(stored)
    assert x.SaveTensorToTextByFp32(tmp_path / "x.txt")
    assert (tmp_path / "x.txt").read_text() == "0.0\n1.0\n-0.5\n127.0\n"


def test_a_spec_is_a_value():
    spec = vx.TensorSpec(vx.DataType.INT64, [3, 2], vx.TensorAttribute.INPUT, affine(0.1, 2))
    made = new_graph().CreateTensor(spec)
    assert (spec.GetElementNum(), spec.GetByteSize(), spec.AsTransientSpec().GetShapeType()) == (6, 48, [])
    assert made.GetSpec() == spec
    spec.SetShape([1]).GetQuantization().SetScales([2])
    assert (made.GetShape(), made.GetQuantization().Scales()) == ([3, 2], [np.float32(0.1)])


@pytest.mark.parametrize(
    ("kind", "args", "message"),
    [
        ("Softmax", [1.0], r"missing a required argument: 'axis'; it takes \(beta, axis\)"),
        ("Conv2d", ["SAME", [1], [1, 1]], r"stride must be a list of 2 integers, not \[1\]"),
        ("Pool2d", ["MEAN", [2, 2]], r"type must be a PoolType \(MAX, AVG, L2, AVG_ANDROID\)"),
        ("ArgMax", [0.5], "axis must be a 32-bit integer"),
    ],
)
def test_wrong_arguments_are_named(kind, args, message):
    with pytest.raises(InputError, match=f"{kind}: {message}"):
        new_graph().CreateOperation(getattr(vx.ops, kind), *args)


def test_a_class_shows_its_parameters():
    assert [*inspect.signature(vx.ops.Softmax).parameters] == ["beta", "axis"]
    assert inspect.signature(vx.ops.Pad).parameters["pad_mode"].default is vx.ops.Pad.PAD_MODE_CONSTANT


@pytest.mark.parametrize("kind", ["NBG", "TinyYolov4Postprocess"])
def test_the_drivers_own_classes_are_refused_by_name(kind):
    with pytest.raises(UnsupportedError, match=kind):
        new_graph().CreateOperation(getattr(vx.ops, kind))


@pytest.mark.parametrize(
    ("kind", "args", "shapes", "message"),
    [
        ("Relu", [], [(2, 3), (3, 2)], r"gives the shape \[3, 2\], but tensor 1 is declared \[2, 3\]"),
        ("Pool2d", ["MAX", "VALID", [2, 2], [2, 2]], [(1, 1, 3, 3), (1, 1, 2, 2)], "is declared"),
        ("DeConv1d", ["VALID", 1, 0], [(1, 1, 3), (1, 1, 3), (1, 1, 4)], "is declared"),
        ("Conv1d", ["VALID", 1, 1], [(1, 4, 3), (2, 2, 3), (1, 2, 1)], "4 channels, but the weights read 2"),
        ("Add", [], [(2,), (2,)], "1 inputs bound, where it takes a, b"),
        ("Concat", [0, 3], [(2,), (2,), (4,)], "input_cnt is 3, but 2"),
        ("Moments", [[0]], [(2,), (1,)], "1 outputs bound, where it gives 2"),
    ],
)
def test_contradictions_are_refused(kind, args, shapes, message):
    *inputs, output = (np.zeros(shape, np.float32) for shape in shapes)
    with pytest.raises(ModelError, match=rf"operator 0 \({kind}\): .*{message}"):
        run(kind, args, inputs, [output])


@pytest.mark.parametrize(
    ("quantization", "message"),
    [
        (affine(-1), "scale -1.0 is not a positive number"),
        (affine(1, 256), "zero point 256 is outside the range of uint8"),
        (vx.Quantization("SYMMETRIC_PER_CHANNEL", 1, [1, 2, 3], [0, 0, 0]), r"3 scales for dimension 1 of \[3, 2\]"),
    ],
)
def test_a_wrong_quantization_is_refused_at_once(quantization, message):
    with pytest.raises(ModelError, match=f"tensor 0: .*{message}"):
        tensor(new_graph(), "UINT8", [3, 2], "INPUT", quantization)


def test_a_bias_in_another_unit_is_refused():
    x = (np.int8([[1]]), affine(0.5))
    with pytest.raises(ModelError, match=r"quantize it with the scale 0\.25"):
        run("FullyConnected", [0], [x, x, (np.int32([1]), affine(0.5))], [x[0]], affine(1))


def test_bad_wiring_is_refused(chain):
    graph, _, _, between, y = chain
    with pytest.raises(InputError, match="not a tensor of this graph"):
        new_graph().CreateOperation(vx.ops.Abs).BindInput(y)
    with pytest.raises(InputError, match="belongs to no graph"):
        vx.ops.Abs().BindInput(y)
    graph.OpVector()[1].BindInput(y)
    with pytest.raises(ModelError, match="cycle"):
        graph.Compile()
    graph.CreateOperation(vx.ops.Abs).BindInput(y).BindOutput(between)
    with pytest.raises(ModelError, match=r"as operator 1 \(Add\) does"):
        graph.Compile()


@pytest.mark.parametrize("attribute", ["INPUT", "CONSTANT"])
def test_a_tensor_that_was_never_filled_is_an_error(attribute):
    graph = new_graph()
    x = tensor(graph, "FLOAT32", [1], attribute)
    y = tensor(graph, "FLOAT32", [1], "OUTPUT")
    graph.CreateOperation(vx.ops.Abs).BindInput(x).BindOutput(y)
    with pytest.raises(InputError, match="tensor 0: it has no data yet; fill it"):
        graph.Run()


def test_the_manual_and_the_example_run(capsys):
    Page("vx.md").run_python()
    runpy.run_path(ROOT / "examples" / "vx_edges.py")
    assert capsys.readouterr().out.splitlines() == [
        "vertical: mean edges [248   0], scores [255   0]",
        "horizontal: mean edges [  0 248], scores [  0 255]",
    ]


def test_mobilenet_in_whcn_gives_the_bytes_of_its_tflite_file(shared):
    model = shared / "models" / "mobilenet_v2_uint8.tflite"
    graph, x, y = runpy.run_path(ROOT / "benchmarks" / "vx_mobilenet.py")["build"](model)
    image = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
    x.CopyDataToTensor(image.transpose(0, 3, 1, 2))
    graph.Compile(arithmetic="litert")
    graph.Run()
    np.testing.assert_array_equal(y.CopyDataFromTensor(), goldnn.Session(model, engine="reference").run(image)[0])
