"""A runtime is not blamed for results that an operator's definition leaves open."""

import numpy as np
import pytest
import tflite_files as files
from onnx_devices import Redrawing
from qdq_models import Net, runtime

import goldnn
from goldnn.backends import Device
from goldnn.diagnose import diff

X = np.random.default_rng(0).normal(size=(1, 4, 4, 4)).astype(np.float32)
POOL = {"padding": 1, "strideW": 2, "strideH": 2, "filterWidth": 2, "filterHeight": 2}


def one_operator(kind, constants, result, *options, shape=X.shape, **fields):
    tensors = [files.tensor(shape), *constants, result]
    last = len(tensors) - 1
    operator = files.operator(kind, [*range(last)], [last], *options, **fields)
    return files.model(files.subgraph(tensors, [0], [last], operator))


ADD = one_operator("ADD", [files.constant(X, np.float32)], files.tensor(X.shape), "AddOptions")
MAX_POOL = one_operator("MAX_POOL_2D", [], files.tensor((1, 2, 2, 4)), "Pool2DOptions", **POOL)
AVERAGE_POOL = one_operator("AVERAGE_POOL_2D", [], files.tensor((1, 2, 2, 4)), "Pool2DOptions", **POOL)


def masked(value):
    x = X.copy()
    x[0, :2, :2] = value
    return x


@pytest.fixture(scope="module", params=["litert", "litert-reference"])
def device(request):
    pytest.importorskip("ai_edge_litert")
    with Device(request.param) as device:
        yield device


@pytest.mark.parametrize("value", [-np.inf, np.nan])
@pytest.mark.parametrize("model", [ADD, MAX_POOL, AVERAGE_POOL], ids=["add", "max pool", "average pool"])
def test_a_runtime_may_clamp_infinities_and_drop_nan(device, model, value):
    assert not diff(model, masked(value), backend=device).faults


@pytest.mark.parametrize(("operand", "result"), [(-np.inf, np.inf), (-np.inf, 0), (1, np.inf), (1, np.nan)])
def test_other_infinities_and_nan_are_faults(operand, result):
    wrong = masked(operand) + X
    wrong[0, :2, :2] = result
    assert diff(ADD, masked(operand), dumps={2: wrong}).verdict == "fault"


def sampler(seed):
    count, drawn = files.constant(32, np.int32), files.tensor((1, 32), "INT32")
    return one_operator("MULTINOMIAL", [count], drawn, "RandomOptions", shape=(1, 8), seed=seed)


def test_draws_without_a_seed_are_not_compared(device):
    report = diff(sampler(seed=0), backend=device)
    assert not report.compared
    assert any("no seed" in note for note in report.notes)


def test_draws_with_a_seed_are_compared():
    report = diff(sampler(seed=1), np.zeros((1, 8), np.float32), dumps={2: np.zeros((1, 32), np.int32)})
    assert report.verdict == "fault"


def noisy(dims, noise_is_like_input):
    net = Net()
    x = net.node("Relu", net.input(X, dims))
    noise = net.node("RandomNormalLike", x if noise_is_like_input else net.constant(X), scale=2.0)
    return net.content(net.node("Neg", net.node("Max", x, noise)))


@pytest.mark.parametrize("noise_is_like_input", [True, False])
@pytest.mark.parametrize("dims", [X.shape, ["batch", 4, 4, 4]], ids=["fixed", "open"])
def test_what_follows_noise_is_judged_on_the_noise_of_the_device(dims, noise_is_like_input):
    report = diff(noisy(dims, noise_is_like_input), X, backend="onnxruntime")
    assert not report.faults
    assert [finding.operator.kind for finding in report.compared] == ["Relu", "Max", "Neg"]
    assert len(report.notes) == 1


def test_runs_with_other_noise_are_not_held_against_each_other():
    report = diff(noisy(X.shape, noise_is_like_input=True), X, backend=Redrawing())
    assert [(finding.operator.kind, finding.verdict) for finding in report.compared] == [("Relu", "identical")]


def test_noise_is_saved_as_noise(tmp_path):
    goldnn.save(goldnn.load(noisy(X.shape, noise_is_like_input=False)), tmp_path / "saved.onnx")
    session = runtime((tmp_path / "saved.onnx").read_bytes())
    first, second = (session.run(None, {session.get_inputs()[0].name: X})[0] for _ in range(2))
    assert not np.array_equal(first, second)
