from pathlib import Path

import pytest
import tflite_files as files
from command_line import goldnn_command
from manual import Page

from goldnn.inspection import device_support, inspect_model


def chain_and_branch(*kinds):
    """Each operator takes the one before, but the last takes the input again."""
    tensors = [files.tensor([1, 4]) for _ in range(len(kinds) + 1)]
    operators = [files.operator(kind, [n if n < len(kinds) - 1 else 0], [n + 1]) for n, kind in enumerate(kinds)]
    return files.model(files.subgraph(tensors, [0], [len(kinds) - 1, len(kinds)], *operators))


def scaled_chain(*scales):
    tensors = [files.tensor([1, 4], "INT8", scale=scale) for scale in scales]
    operators = [files.operator("RELU", [n], [n + 1]) for n in range(len(scales) - 1)]
    return files.model(files.subgraph(tensors, [0], [len(operators)], *operators))


def choosy(log, lacks=(), finest=0):
    """A device that reads files with LiteRT's schema, and notes each model's size."""

    class Choosy:
        def load(self, content):
            from ai_edge_litert import schema_py_generated as schema

            model = schema.ModelT.InitFromPackedBuf(content)
            main = model.subgraphs[0]
            with log.open("a") as file:
                print(len(main.operators), file=file)
            for kind in lacks:
                if getattr(schema.BuiltinOperator, kind) in [code.builtinCode for code in model.operatorCodes]:
                    raise ValueError(f"no {kind} here")
            if finest and any(tensor.quantization.scale[0] < finest for tensor in main.tensors):
                raise ValueError("too fine")
            return list

    return Choosy()


def support_of(model, backend):
    return device_support(inspect_model(model, engine="reference"), backend)


def test_all_refusals_are_listed_and_like_operators_are_tried_once(tmp_path):
    model = chain_and_branch("ABS", "SIN", "COS", "ABS", "SIN", "STABLEHLO_SORT", "NEG", "ABS")
    support = support_of(model, choosy(tmp_path / "log", ["SIN", "COS"]))
    outcomes = [(trial.outcome, trial.like and trial.like.index) for trial in support.trials.values()]
    assert outcomes == [
        *[("taken", None), ("refused", None), ("refused", None), ("taken", 0)],
        *[("refused", 1), ("untried", None), ("taken", None), ("taken", 0)],
    ]
    assert [trial.reason for trial in support.trials.values()][1:3] == ["no SIN here", "no COS here"]
    assert (tmp_path / "log").read_text().split() == ["8", "1", "1", "1", "1"]
    partitions = [(part.on_device, [origin.index for origin in part.operators]) for part in support.partitions]
    assert partitions == [(True, [0, 7]), (False, [1, 2]), (True, [3]), (False, [4, 5]), (True, [6])]


def test_trying_like_operators_once_does_not_hide_the_cause_of_a_refusal(tmp_path):
    support = support_of(scaled_chain(0.3, 0.7, 0.9, 0.003), choosy(tmp_path / "log", finest=0.01))
    assert [trial.outcome for trial in support.trials.values()] == ["taken", "taken", "refused"]


def test_variables_are_tried_too():
    support = support_of(files.two_signatures(), "litert-reference")
    assert {(origin.kind, trial.outcome) for origin, trial in support.trials.items()} >= {("ASSIGN_VARIABLE", "taken")}
    assert [partition.on_device for partition in support.partitions] == [True]


def test_every_operator_that_tflite_micro_lacks(shared):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    path = shared / "recent" / "vit_int8.tflite"
    model = files.unpack(path.read_bytes())
    main = model.subgraphs[0]
    operators = main.operators
    lacking = []
    for index, operator in enumerate(operators):
        main.operators = [operator]
        main.inputs = [n for n in operator.inputs if n >= 0 and model.buffers[main.tensors[n].buffer].data is None]
        main.outputs = operator.outputs
        is_first_of_its_code = operator is next(each for each in operators if each.opcodeIndex == operator.opcodeIndex)
        try:
            if is_first_of_its_code:
                runtime.Interpreter.from_bytes(files.pack(model), arena_size=2**24).invoke()
        except RuntimeError:
            lacking += [n for n, each in enumerate(operators) if each.opcodeIndex == operators[index].opcodeIndex]
    facts = goldnn_command("inspect", path, "--backend", "tflm", "--engine", "reference", "--json").json["backend"]
    assert [operator["index"] for operator in facts["refused"]] == sorted(lacking) == [47, 94]
    assert all("GELU" in operator["reason"] for operator in facts["refused"])
    assert (facts["untried"], len(facts["partitions"])) == ([], 5)


def test_an_onnx_operator_is_tried_as_the_file_writes_it(tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """
        <ir_version: 8, opset_import: ["": 13]>
        g (float[N, 2, 2] x) => (float[N, 4] y) <float two = {2}, float s = {0.5}, int8 z = {0}> {
            a = Pow(x, two)
            q = QuantizeLinear(a, s, z)
            b = DequantizeLinear(q, s, z)
            c = Sigmoid(b)
            r = QuantizeLinear(c, s, z)
            d = DequantizeLinear(r, s, z)
            y = Flatten(d)
        }
    """
    log = tmp_path / "log"

    class Noting:
        formats = ("onnx",)

        def load(self, content):
            import onnx

            model = onnx.load_from_string(content)
            onnx.checker.check_model(model, full_check=True)
            with log.open("a") as file:
                print(*(node.op_type for node in model.graph.node), file=file)
            return list

    support = support_of(onnx.parser.parse_model(text).SerializeToString(), Noting())
    assert {trial.outcome for trial in support.trials.values()} == {"taken"}
    sigmoid = "DequantizeLinear Sigmoid QuantizeLinear"
    assert log.read_text().splitlines()[1:] == ["Pow", "QuantizeLinear", sigmoid, "DequantizeLinear", "Flatten"]


def test_the_examples_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.tflite").write_bytes(chain_and_branch("ABS", "GELU", "NEG"))
    pytest.importorskip("tflite_micro")
    page = Page("inspect.md")
    *_, on_device = page.run_commands("--engine", "reference").values()
    assert "takes 2 of 3 operators, 1 refused" in on_device.out
    assert "GELU, refused: 1\n" in on_device.out
    assert page.run_python()["refused"] == [1]
