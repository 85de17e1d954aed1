"""The three formats, the command, and the page about them."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import wraps
from pathlib import Path

import numpy as np
import pytest
from command_line import goldnn_command
from manual import ROOT, Page
from planted_backends import WrappedTail
from planted_faults import small_network
from vector_checker import check_layer, read_hex, read_manifest, read_words

import goldnn
from goldnn import c_text
from goldnn.diagnose import cut_vectors, explain
from goldnn.graph import Builder, Origin, Quantization, Tensor
from goldnn.graph.element import INT4


def require_program(name):
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name}")


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x = small_network()
    Path("model.tflite").write_bytes(model)
    np.save("input.npy", x)


def run(line):
    return goldnn_command(*line.split())


def odd_model():
    """Every width, the ends of each type, an empty tensor, a scalar, and names that would be code."""
    builder = Builder()
    arrays = [np.array([np.iinfo(kind).min, 1, np.iinfo(kind).max], kind) for kind in "bBhHiIqQ"]
    arrays += [np.array([-0.0, 1.5, np.inf], kind) for kind in "efd"]
    arrays += [np.array([1 - 2j], np.complex64), np.array([True, False]), np.zeros((0, 2), np.int8), np.array(-3, "i")]
    inputs = [Tensor(array.dtype, array.shape) for array in arrays]
    inputs.append(Tensor(INT4, (3,), Quantization(0.5)))
    arrays.append(np.array([-8, -1, 7], np.int8))
    outputs = []
    for index, x in enumerate(inputs):
        builder.origin = Origin(index, '*/ "\n#error kind', 'é\\"; ??/ */\n#error name')
        outputs.append(builder.apply("reshape", x, Tensor.constant(np.array(x.shape, np.int32))))
    return builder.graph(inputs, outputs), arrays


def both_models(network):
    return [cut_vectors(*odd_model()), cut_vectors(*network, operators=range(5), arithmetic="xnnpack")]


def test_hex_is_twos_complement_of_fixed_width(tmp_path):
    cut_vectors(*odd_model()).save(tmp_path)
    texts = [(tmp_path / layer["name"] / "output.hex").read_text() for layer in read_manifest(tmp_path)["layers"]]
    assert texts[:3] == ["80\n01\n7f\n", "00\n01\nff\n", "8000\n0001\n7fff\n"]
    assert texts[9] == "80000000\n3fc00000\n7f800000\n"
    assert texts[11:] == ["3f800000\nc0000000\n", "01\n00\n", "", "fffffffd\n", "8\nf\n7\n"]


def test_npz_holds_the_same_as_hex(tmp_path, network):
    for vectors in both_models(network):
        for name in ("hex", "npz"):
            vectors.save(tmp_path / name, name)
        for in_hex, in_npz in zip(*(read_manifest(tmp_path / name)["layers"] for name in ("hex", "npz")), strict=True):
            for name, entry in in_npz["arrays"].items():
                with np.load(tmp_path / "npz" / entry["file"]) as archive:
                    assert archive[entry["key"]].tolist() == read_hex(tmp_path / "hex", in_hex["arrays"][name]).tolist()


@pytest.mark.parametrize("compiler", ["cc -std=c99 -x c", "c++ -std=c++11 -x c++"])
def test_c_compiles_without_warnings_and_holds_the_same_as_hex(tmp_path, network, compiler):
    require_program(compiler.split()[0])
    for vectors in both_models(network):
        vectors.save(tmp_path / "hex")
        vectors.save(tmp_path, "c")
        layers = read_manifest(tmp_path)["layers"]
        lines = []
        expected = []
        for in_c, in_hex in zip(layers, read_manifest(tmp_path / "hex")["layers"], strict=True):
            for name, entry in in_c["arrays"].items():
                word = f"(unsigned long long){entry['key']}[i] & {2 ** entry['bits'] - 1}ull"
                lines.append(f'for (int i = 0; i < {entry["key"].upper()}_COUNT; i++) printf("%llu\\n", {word});')
                expected += map(str, read_words(tmp_path / "hex", in_hex["arrays"][name]))
        head = ['#include "op001.h"', '#include "vectors.h"', "#include <stdio.h>", "int main(void) {"]
        (tmp_path / "main.c").write_text("\n".join([*head, *lines, 'printf("%s", OP000_NAME);', "}\n"]))
        flags = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
        subprocess.run([*compiler.split(), *flags, "main.c", "-o", "main"], cwd=tmp_path, check=True)
        printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout.decode()
        assert printed == "\n".join([*expected, vectors.operators[0].name])


@pytest.mark.parametrize("dtype", "bBhiI")
@pytest.mark.parametrize("count", [1, 12, 13, 24, 1000])
def test_integers_as_c_text(dtype, count):
    limits = np.iinfo(dtype)
    rng = np.random.default_rng(count)
    values = rng.integers(limits.min, limits.max, count, dtype) >> rng.integers(0, limits.bits, count, dtype)
    values[0] = limits.min
    lines = [", ".join(map(str, values[start : start + 12].tolist())) for start in range(0, count, 12)]
    assert c_text.numbers(values) == ",\n    ".join(lines)


def test_multiplier_and_shift_are_those_of_explain(network):
    arrays = cut_vectors(*network, [2]).layers[0].arrays
    steps = {name: value for name, value, _ in explain(*network, "net/conv_2", (0, 3, 4, 5)).lines}
    assert [arrays[name].values[5] for name in ("multiplier", "shift")] == [steps["multiplier"], steps["shift"]]
    assert arrays["accumulator"].values[0, 3, 4, 5] == steps["accumulator"]


def test_steps_that_miss_the_output_are_not_written(network, monkeypatch):
    conv = goldnn.ops.OPERATORS["conv"]

    @wraps(conv.definition)
    def other_way(*operands, **keywords):
        result = conv.definition(*operands, **keywords)
        return result ^ 1 if result.dtype == np.int8 else result

    monkeypatch.setitem(goldnn.ops.OPERATORS, "conv", replace(conv, definition=other_way))
    (layer,) = cut_vectors(*network, [0]).layers
    assert not layer.formula and [*layer.arrays] == ["input_0", "input_1", "input_2", "output"]


def test_scrambled_vectors_keep_no_weight_or_name(workplace):
    for options in ("-o plain", "--scramble -o secret"):
        assert run(f"cut model.tflite input.npy --format hex {options}").status == 0
    secret = Path("secret")
    assert "net/" not in (secret / "manifest.json").read_text()
    layers = read_manifest(secret)["layers"]
    assert len(layers) == 8 and check_layer(secret, layers[2])["accumulator"].any()
    for name in ("input.hex", "weights.hex", "bias.hex"):
        assert (secret / "op000" / name).read_text() != Path("plain/op000", name).read_text()


@pytest.mark.thorough
def test_a_shrunk_fault(tmp_path, network):
    vectors = cut_vectors(*network, backend=WrappedTail(), shrink=True, scramble=True)
    vectors.save(tmp_path)
    (layer,) = read_manifest(tmp_path)["layers"]
    assert (layer["name"], vectors.report.verdict) == ("op005", "fault")
    assert check_layer(tmp_path, layer)["accumulator"].shape == (1, 1, 1, 9)


def test_only_our_own_output_is_replaced(workplace):
    line = "cut model.tflite --format hex --ops 2 -o out"
    assert [run(f"{line} --seed {seed}").status for seed in (0, 1)] == [0, 0]
    Path("out/op002/bias.hex").write_text("mine")
    before = Path("out/op002/input.hex").read_text()
    assert "has changed since" in run(line).err
    assert (Path("out/op002/bias.hex").read_text(), Path("out/op002/input.hex").read_text()) == ("mine", before)


@pytest.mark.parametrize(
    ("options", "message"),
    [("--format hex --expose all", "writes a model"), ("--format c --shrink", "--backend"), ("--format v", "'npz'")],
)
def test_bad_options(workplace, options, message):
    finished = run(f"cut model.tflite -o out {options}")
    assert finished.status == 2 and message in finished.err and not Path("out").exists()


@pytest.mark.parametrize("name", ["kws_int8", "resnet8_int4", "vww_int16x8", "dtln_lstm_int8", "kws_dynamic"])
def test_public_models_have_every_operator_and_every_integer_layer(shared, name):
    graph = goldnn.load(shared / "models" / f"{name}.tflite")
    vectors = cut_vectors(graph)
    assert {origin.index for origin in vectors.operators} == {node.origin.index for node in graph.nodes}
    for layer in vectors.layers:
        if layer.computes in ("conv", "depthwise_conv", "dense", "add", "average_pool"):
            assert ("accumulator" in layer.arrays) != layer.arrays["output"].is_float


def simulate():
    script = ROOT / "examples" / "rtl" / "simulate.py"
    return subprocess.run([sys.executable, script, "vectors"], capture_output=True, text=True)


def test_icarus_verilog_gives_the_golden_output(workplace):
    require_program("iverilog")
    assert run("cut model.tflite input.npy --format hex -o vectors").status == 0
    finished = simulate()
    assert (finished.returncode, finished.stderr) == (0, "")
    assert "PASS: 960 values" in finished.stdout and "WARNING" not in finished.stdout

    golden = Path("vectors/op002/output.hex")
    lines = golden.read_text().splitlines()
    lines[77] = f"{int(lines[77], 16) ^ 1:02x}"
    golden.write_text("\n".join(lines))
    finished = simulate()
    assert finished.returncode == 1
    assert "pixel 9, channel 5" in finished.stdout and "FAIL: 1 of 960" in finished.stdout

    for file in golden.parent.iterdir():
        file.unlink()
    assert "FAIL: 960 of 960" in simulate().stdout


def test_the_page(workplace):
    page = Page("rtl.md")
    finished = page.run_commands()
    assert [line for line, each in finished.items() if each.status] == []
    formula, table = page.blocks("text")
    assert read_manifest(Path("vectors"))["layers"][2]["formula"][1:] == formula.splitlines()
    printed = [line.split() for each in finished.values() for line in each.out.splitlines()]
    assert all(line.split() in printed for line in table.splitlines())
    assert page.run_python()["accumulators"].shape == (1, 12, 10, 8)
