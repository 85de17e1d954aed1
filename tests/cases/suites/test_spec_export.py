import json
import shutil
import subprocess

import numpy as np
import pytest
from command_line import goldnn_command
from spec_files import ADD, QUANTIZED_ADD, operands_of, saved

import goldnn
from goldnn.cases import Case, Tolerance
from goldnn.cases.formats import write_case
from goldnn.cases.generator import generate
from goldnn.specs import read_vectors
from goldnn.tflite import to_bytes

HOSTILE = r"""'*/ "??/\\\n#error \u00e9'"""
STRICT_C = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def export(*arguments):
    return goldnn_command("spec", "export", *arguments)


def output_of_c(folder, header, body):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    (folder / "main.c").write_text(f'#include <stdio.h>\n#include "{header}"\nint main(void) {{ {body} }}\n')
    subprocess.run(["cc", *STRICT_C, "main.c", "-o", "main"], cwd=folder, check=True)
    return subprocess.run([folder / "main"], capture_output=True, check=True).stdout


def test_folders_are_kept_so_that_equal_names_do_not_collide(tmp_path):
    saved(tmp_path, ADD, "specs/V1_0/sum.mod.py"), saved(tmp_path, ADD, "specs/V1_2/sum.mod.py")
    assert export(tmp_path / "specs/V1_0", tmp_path / "specs/V1_2", "-o", tmp_path / "out").status == 0
    for version in ("V1_0", "V1_2"):
        assert {record.min_version for record in read_vectors(tmp_path / "out" / version / "sum.jsonl")} == {version}


def test_an_input_is_not_overwritten(tmp_path):
    export(saved(tmp_path, ADD), "-o", tmp_path / "out")
    assert "would destroy" in export(tmp_path / "out", "-o", tmp_path / "out", "--record").err


def test_record_computes_outputs_and_their_shapes(tmp_path):
    source = QUANTIZED_ADD.replace(", total: [1.5, -1, 7.5, -2]", "").replace('"{2, 2}")\nact', '"{0, 0}")\nact')
    assert export(spec := saved(tmp_path, source), "-o", tmp_path).status == 2
    assert export(spec, "-o", tmp_path, "--record").status == 0
    totals = {record.name: operands_of(record)["total"] for record in read_vectors(tmp_path / "sum.jsonl")}
    assert totals["sum"].array.tolist() == [[1.5, -1], [7.5, -2]]
    assert totals["sum_quant8"].array.tolist() == [[103, 98], [115, 96]]


def test_the_c_header_holds_the_model_and_judges_outputs(tmp_path):
    source = QUANTIZED_ADD.replace("Model()", f"Model({HOSTILE})").replace('"b"', HOSTILE)
    assert export(saved(tmp_path, source, "1 sum.mod.py"), "--format", "c", "-o", tmp_path, "-k", "not all").status == 0
    body = """
    const goldnn_case *cases = goldnn_1_sum_cases;
    const float floats[] = {1.5f, -1.000001f, 7.6f, -2};
    const uint16_t halves[] = {0x3e01, 0xbc00, 0x7e00, 0x4000};
    const uint8_t bytes[] = {104, 96, 113, 0};
    const void *actual[] = {floats, halves, bytes};
    for (int n = 0; n < goldnn_1_sum_case_count; n++)
        printf("%d ", (int)goldnn_count_wrong(cases[n].outputs, actual[n]));
    const goldnn_operand *b = &cases[2].subgraphs[0].operands[1];
    printf("%d %g %d %d %s", (int)b->type, b->scale, (int)b->zero_point, ((const uint8_t *)b->data)[1], b->name);
    """
    assert output_of_c(tmp_path, "1 sum.h", body).decode() == '1 2 3 5 0.5 100 94 */ "??/\\\n#error \u00e9'


def test_any_case_becomes_a_header_with_its_tflite_file(tmp_path):
    given = goldnn.load_spec(saved(tmp_path, ADD))[0]
    extremes = [np.array([np.inf, -np.inf, np.nan, 1e-45], np.float32), np.array([-(2**63), 2**63 - 1])]
    case = Case("../edge", given.to_graph(), given.inputs, extremes, Tolerance(rtol=1))
    (header,) = write_case(case, "c", tmp_path)
    body = """
    const goldnn_case *only = goldnn____edge_cases;
    const float floats[] = {1e30f, -INFINITY, NAN, 1e-45f};
    const int64_t wide[] = {INT64_MIN, INT64_MAX - 1};
    printf("%d%d", (int)goldnn_count_wrong(only->outputs, floats), (int)goldnn_count_wrong(only->outputs + 1, wide));
    fwrite(only->tflite, 1, only->tflite_bytes, stdout);
    """
    assert header.parent == tmp_path
    assert output_of_c(tmp_path, header.name, body) == b"11" + to_bytes(case)


def test_the_cpp_file_registers_each_example(tmp_path):
    assert export(saved(tmp_path, QUANTIZED_ADD), "--format", "cpp", "-o", tmp_path).status == 0
    text = (tmp_path / "sum.example.cpp").read_text()
    assert text.count("TestModelManager::get().add(") == 12
    assert "createFromVector<_Float16>({1.5f, -1.0f, 7.5f, -2.0f})" in text
    assert "createFromVector<uint8_t>({103, 98, 115, 96})" in text


def test_litert_gives_the_expected_outputs_of_a_tflite_export(tmp_path):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    source = QUANTIZED_ADD + "Example({a: [], total: [0] * 4}, name='bad').ExpectFailure().DisableLifeTimeVariation()"
    report = export(saved(tmp_path, source), "--format", "tflite", "-o", tmp_path, "-k", "quant8 or bad", "--json").json
    assert (report["examples"], [entry["name"] for entry in report["skipped"]]) == (4, ["sum_bad"])
    for folder in (tmp_path / "sum").iterdir():
        description = json.loads((folder / "case.json").read_text())
        interpreter = litert.Interpreter(str(folder / "model.tflite"))
        interpreter.allocate_tensors()
        for details, entry in zip(interpreter.get_input_details(), description["inputs"], strict=True):
            interpreter.set_tensor(details["index"], np.load(folder / entry["file"]))
        interpreter.invoke()
        actual = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        assert actual.tolist() == np.load(folder / description["outputs"][0]["file"]).tolist() == [[103, 98], [115, 96]]


def test_exact_exports_allow_no_step(tmp_path):
    options = [saved(tmp_path, QUANTIZED_ADD), "--exact", "-k", "quant8 and not all", "-o", tmp_path, "--format"]
    assert export(*options, "tflite").status == export(*options, "c").status == 0
    assert json.loads((tmp_path / "sum/sum_quant8/case.json").read_text())["outputs"][0]["atol"] == 0
    body = """
    const uint8_t bytes[] = {104, 98, 115, 95};
    printf("%d", (int)goldnn_count_wrong(goldnn_sum_cases->outputs, bytes));
    """
    assert output_of_c(tmp_path, "sum.h", body) == b"2"
    assert "cannot be made exact" in export(*options, "cpp").err


def test_a_header_holds_a_sequence_along_a_leading_axis(tmp_path):
    case = generate("READ_VARIABLE", "int32", 1)
    (header,) = write_case(case, "c", tmp_path)
    body = """
    const goldnn_tensor *sums = &goldnn_read_variable_int32_1_cases->outputs->tensor;
    printf("%d %d ", (int)goldnn_read_variable_int32_1_run_counts[0], (int)sums->dims[0]);
    fwrite(sums->data, 1, sums->bytes, stdout);
    """
    sums = case.to_graph().state[0].initial + np.cumsum([run.inputs[0] for run in case.runs], axis=0, dtype=np.int32)
    assert output_of_c(tmp_path, header.name, body) == b"12 12 " + sums.tobytes()
