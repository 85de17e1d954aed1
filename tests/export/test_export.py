"""Exported objects, linked by a C compiler and run: natively, or under qemu-user for another architecture."""

import shutil
import subprocess

import numpy as np
import pytest
from command_line import goldnn_command
from native_layers import KINDS, layer, side_by_side
from native_loops import looped

import goldnn
from goldnn.cases.generator import generate
from goldnn.export import export_model
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.native.targets import TARGETS, runs_here

MODELS = """
    mobilenet_v2_int8 mobilenet_v2_uint8 mobilenet_v1_025_uint8 resnet8_int8 resnet_large_int8 kws_int8 vww_int8
    anomaly_int8 deeplabv3_uint8 wakeword_stream_int8
"""


def self_test(folder, target):
    if runs_here(TARGETS[target]):
        compiler = ["cc"]
        emulator = []
    elif TARGETS[target].architecture == "aarch64":
        compiler = ["aarch64-linux-gnu-gcc", "-static"]
        emulator = ["qemu-aarch64"]
    else:
        pytest.skip(f"this CPU cannot run {target}")
    if not all(map(shutil.which, [compiler[0], *emulator])):
        pytest.skip(f"needs {' and '.join([compiler[0], *emulator])}")
    objects = [path.name for path in folder.glob("*.o")]
    subprocess.run([*compiler, "-Wall", "-Werror", "main.c", *objects, "-lm"], cwd=folder, check=True)
    return subprocess.run([*emulator, "./a.out"], cwd=folder, capture_output=True, text=True)


@pytest.mark.sampled(14)
@pytest.mark.parametrize("target", ["neon", "neon-dot"])
@pytest.mark.parametrize("kind", KINDS)
def test_arm_kernels_equal_their_definitions(kind, target, tmp_path):
    first = 1000 * len(target)
    graph, inputs = side_by_side(layer(kind, seed) for seed in range(first, first + 5))
    export_model(graph, target, inputs=inputs).write(tmp_path)
    assert self_test(tmp_path, target).stdout == "passed\n"


@pytest.mark.sampled(5)
@pytest.mark.parametrize("target", ["avx2", "neon", "neon-dot"])
@pytest.mark.parametrize("name", MODELS.split())
def test_public_model_gives_the_golden_bytes(shared, name, target, tmp_path):
    assert (
        goldnn_command("export", shared / "models" / f"{name}.tflite", "--target", target, "-o", tmp_path).status == 0
    )
    result = self_test(tmp_path, target)
    assert (result.returncode, result.stdout) == (0, "passed\n")


@pytest.mark.parametrize("target", ["avx2", "neon-dot"])
def test_loops_and_branches_equal_their_definitions(target, tmp_path):
    cases = [generate(operator, "int8", seed) for operator in ("IF", "WHILE") for seed in range(4)]
    graph, inputs = side_by_side([*((case.to_graph(), case.inputs) for case in cases), looped(*layer("dense", 0))])
    export_model(graph, target, inputs=inputs).write(tmp_path)
    assert self_test(tmp_path, target).stdout == "passed\n"


@pytest.mark.parametrize("name", ["gru_float", "lstm_dynamic"])
def test_a_keras_layer_is_exported_as_a_loop(shared, name, tmp_path):
    export_model(shared / "recent" / f"{name}.tflite", "neon").write(tmp_path)
    assert self_test(tmp_path, "neon").stdout == "passed\n"


def negation(name="x"):
    builder = Builder()
    x = Tensor(np.int32, (3,), name=name)
    return builder.graph([x], [builder.apply("neg", x), Tensor.constant(np.int8([4, 5]))], name=name)


def test_a_wrong_output_fails_the_self_test(tmp_path):
    export_model(negation(), "generic", inputs=[np.int32([7, 123456, 9])]).write(tmp_path)
    main = tmp_path / "main.c"
    main.write_text(main.read_text().replace("-123456", "-123457"))
    result = self_test(tmp_path, "generic")
    assert result.returncode == 1
    assert "output 0, index 1: expected -123457, actual -123456" in result.stdout


@pytest.mark.parametrize("name", ['*/ "; #error \\\n??/', "9 lives", "main", "math", "_", "größe"])
def test_names_from_the_model_stay_text(name, tmp_path):
    export_model(negation(name), "generic").write(tmp_path)
    assert self_test(tmp_path, "generic").returncode == 0


@pytest.mark.skipif(not shutil.which("nm"), reason="needs nm")
def test_the_object_has_one_symbol_and_no_writable_data(tmp_path):
    export_model(layer("network", 0)[0], "avx2", name="net").write(tmp_path)
    listing = subprocess.run(["nm", tmp_path / "net.o"], capture_output=True, text=True, check=True).stdout
    symbols = [line.split()[-2:] for line in listing.splitlines()]
    assert [symbol for symbol in symbols if symbol[0] not in "tr"] == [["T", "net_run"]]


def test_an_operator_without_a_kernel_is_refused_by_name():
    builder = Builder()
    x = Tensor(np.float32, (3,))
    graph = builder.graph([x], [builder.apply("cumsum", x, Tensor.constant(np.int32(0)))])
    with pytest.raises(goldnn.UnsupportedError, match=r"operator 0 \(cumsum\): it has no kernel"):
        export_model(graph, "neon")


@pytest.mark.parametrize("name", ["main.c", "x.h", "x.o"])
def test_an_export_replaces_an_earlier_one_but_not_the_users_files(name, tmp_path):
    export = export_model(negation(), "generic")
    export.write(tmp_path)
    export.write(tmp_path)
    (tmp_path / name).write_text("mine")
    with pytest.raises(goldnn.InputError, match=f"{name}: it has changed since"):
        export.write(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_a_flipped_rounding_in_a_deep_dynamic_range_model_fails_no_self_test(shared, tmp_path):
    export_model(shared / "recent" / "vit_dynamic.tflite", "avx2").write(tmp_path)
    assert self_test(tmp_path, "avx2").stdout == "passed\n"


def test_only_outputs_that_a_flipped_rounding_can_reach_have_slack(tmp_path):
    builder = Builder()
    x = Tensor(np.float32, (1, 2))
    sums = builder.apply("dense", x, Tensor.constant(np.float32([[1, 1]])))
    outputs = [builder.apply("convert", each, out=Tensor(np.int8, None, Quantization(1))) for each in (sums, x)]
    export_model(builder.graph([x], outputs), "generic", inputs=[np.float32([[61, 40]])]).write(tmp_path)
    main = tmp_path / "main.c"
    source = main.read_text()
    for golden, changed, status in (("101", "105", 0), ("101", "107", 1), ("61, 40", "61, 41", 1)):
        assert source.count(f" {golden}}}") == 1
        main.write_text(source.replace(f" {golden}}}", f" {changed}}}"))
        assert self_test(tmp_path, "generic").returncode == status


@pytest.mark.parametrize("name", ["kws_qdq", "person_qoperator"])
def test_an_onnx_model(shared, name, tmp_path):
    assert goldnn_command("export", shared / "onnx" / f"{name}.onnx", "--target", "avx2", "-o", tmp_path).status == 0
    assert self_test(tmp_path, "avx2").stdout == "passed\n"
