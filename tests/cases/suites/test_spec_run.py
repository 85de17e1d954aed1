from xml.etree import ElementTree

import pytest
from command_line import goldnn_command
from planted_backends import OneTooHigh
from spec_files import ADD, QUANTIZED_ADD, saved

import goldnn
from goldnn.backends import Device
from goldnn.cases import testing


def run(*arguments):
    return goldnn_command("spec", "run", *arguments)


def test_a_folder_means_its_specs_and_vectors_at_any_depth(tmp_path):
    spec = saved(tmp_path, ADD + "print('noise')", "deep/er/sum.mod.py")
    saved(tmp_path, "raise SystemExit", "helper.py")
    goldnn_command("spec", "export", spec, "-o", tmp_path)
    alone, shared = (run(tmp_path, "--json", "--jobs", jobs) for jobs in (1, 2))
    assert (alone.status, alone.json["passed"], alone.json["failed"], alone.json["skipped"]) == (0, 8, 0, 0)
    assert alone.json["examples"][0] == {"name": "sum", "status": "passed", "file": str(spec)}
    assert alone.json["operations"] == {"ADD": {"passed": 8, "failed": 0, "skipped": 0}}
    assert shared.json == alone.json


def test_a_named_file_may_have_any_extension(tmp_path):
    goldnn_command("spec", "export", spec := saved(tmp_path, ADD, "sum.txt"), "-o", tmp_path)
    vectors = (tmp_path / "sum.jsonl").rename(tmp_path / "sum.data")
    assert run(spec, vectors, "--json").json["passed"] == 8


def test_a_spoiled_value_is_shown(tmp_path):
    result = run(saved(tmp_path, ADD.replace("7.5", "7.25")))
    assert result.status == 1
    assert "FAILED sum " in result.out
    assert "index [1, 0]: expected 7.25, actual 7.5" in result.out


def test_an_index_may_not_be_one_off(tmp_path):
    source = """
    x, best = Input("x", ("TENSOR_FLOAT32", [1, 3])), Output("best", ("TENSOR_INT32", [1]))
    Model().Operation("ARGMAX", x, 1).To(best)
    Example({x: [1, 5, 2], best: [1]}, {x: [1, 5, 2], best: [2]}).DisableLifeTimeVariation()
    """
    examples = run(saved(tmp_path, source), "--json").json["examples"]
    assert [example["status"] for example in examples] == ["passed", "failed"]
    assert examples[1]["mismatches"] == [{"output": 0, "index": [0], "expected": 2, "actual": 1}]


def test_the_other_files_run_after_a_mistake(tmp_path):
    broken = saved(tmp_path, "\n\nx = 1\nInput(y)", "broken.mod.py")
    _ = saved(tmp_path, ADD)
    saved(tmp_path, ADD.replace("Model()", 'Model("<\\x01&")').replace("7.5", "0"), "wrong.mod.py")
    result = run(tmp_path, "--json", "--junit", report := tmp_path / "report.xml")
    assert (result.status, result.json["passed"], result.json["failed"]) == (2, 4, 4)
    assert f"{broken}, line 2: NameError" in result.err
    suite = ElementTree.parse(report).getroot()[0]
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["9", "4", "1"]
    assert len(suite.findall("testcase/failure")) == 4


@pytest.mark.parametrize(
    ("options", "count"),
    [
        (["-k", "QUANT8"], 4),
        (["-k", "float16 and not internal or quant8_all_tensors"], 4),
        (["--blank-sizes"], 12),
        (["--signed"], 2),
    ],
)
def test_selections(tmp_path, options, count):
    result = run(saved(tmp_path, QUANTIZED_ADD), "--json", *options)
    assert (result.status, result.json["passed"]) == (0, count)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "No such file"),
        (["empty"], "has no file"),
        (["blank.mod.py"], "declares no examples"),
        (["sum.mod.py", "-k", "nothing"], "no example fits"),
        (["sum.mod.py", "-k", "(a or b)"], "cannot read the selection"),
        (["sum.mod.py", "--junit", "sum.mod.py"], "would destroy an input"),
        (["sum.mod.py", "--arithmetic", "none"], "no profile"),
    ],
)
def test_bad_usage(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    saved(tmp_path, ADD), saved(tmp_path, "", "blank.mod.py")
    result = run(*arguments)
    assert result.status == 2
    assert message in result.err


def test_the_native_engine_says_what_it_ran(tmp_path):
    report = run(saved(tmp_path, QUANTIZED_ADD), "-k", "quant8 and not all", "--engine", "native", "--json").json
    assert (report["passed"], report["native_operations"], report["counted_operations"]) == (1, 1, 1)


def test_a_back_end(tmp_path):
    pytest.importorskip("ai_edge_litert")
    spec = saved(
        tmp_path, ADD + "Example({a: [], total: [0] * 4}, name='bad').ExpectFailure().DisableLifeTimeVariation()"
    )
    report = run(spec, "--backend", "litert-reference", "--json", "-j1").json
    assert (report["passed"], report["failed"], report["skipped"]) == (4, 0, 1)


def test_pytest_users_get_a_test_for_each_example(tmp_path):
    mark = testing.parametrize(
        saved(tmp_path, ADD), saved(tmp_path, ADD.replace("7.5", "0"), "wrong.mod.py"), keywords="not all"
    )
    assert mark.kwargs["ids"] == ["sum", "wrong"]
    right, wrong = mark.args[1]
    testing.assert_passes(right)
    with pytest.raises(AssertionError, match=r"expected 0\.0, actual 7\.5"):
        testing.assert_passes(wrong)


@pytest.fixture
def one_too_high(monkeypatch):
    monkeypatch.setattr("goldnn.backends.device.backend_named", lambda name: OneTooHigh())
    return ["--backend", "mock", "-k", "quant8", "-j1"]


def test_exact_fails_a_device_that_adds_one_everywhere(tmp_path, one_too_high):
    spec = saved(tmp_path, QUANTIZED_ADD)
    loose = run(spec, *one_too_high)
    assert loose.status == 0 and "4 examples passed with integers that differ" in loose.out
    exact = run(spec, *one_too_high, "--exact", "--json")
    assert (exact.status, exact.json["failed"], exact.json["tolerated"]) == (1, 4, 0)
    assert run(spec, "--exact", "--json").json["passed"] == 12


def test_goldens_that_were_exported_as_exact_stay_so(tmp_path, one_too_high):
    spec = saved(tmp_path, QUANTIZED_ADD)
    for folder, options, status in [("loose", [], 0), ("exact", ["--exact"], 1)]:
        goldnn_command("spec", "export", spec, "--record", *options, "-o", tmp_path / folder)
        assert run(tmp_path / folder, *one_too_high).status == status


def test_exact_from_python(tmp_path):
    spec = saved(tmp_path, QUANTIZED_ADD)
    loose = goldnn.load_spec(spec)[-1]
    exact = [goldnn.load_spec(spec, exact=True)[-1], testing.parametrize(spec, exact=True).args[1][-1]]
    with Device(OneTooHigh()) as device:
        testing.assert_passes(loose, device=device)
        for case in exact:
            with pytest.raises(AssertionError, match="expected 103, actual 104"):
                testing.assert_passes(case, device=device)
