import math
import random
from contextlib import suppress

import numpy as np
import pytest
from damage import damaged, mutation_count
from planted_faults import FAULTS, FORMATS, Format, can_have, device_tensors

import goldnn
from goldnn.data import random_input
from goldnn.diagnose import assert_matches, diff
from goldnn.graph import Builder, Tensor


def by_index(shown, only=None):
    return {tensor.index: array for n, (tensor, array) in enumerate(shown.items()) if only is None or n in only}


@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_clean_dumps_raise_no_alarm(form, network, tmp_path):
    graph, x = network
    report = diff(graph, x, dumps=form.write(device_tensors(graph, [x]), tmp_path))
    assert (report.verdict, len(report.compared)) == ("rounding", 8)
    assert "xnnpack" in report.resembles
    assert not any(match.doubt for match in report.matches)


@pytest.mark.parametrize("kind", FAULTS)
@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_a_fault_is_blamed_on_its_operator_alone_and_named(kind, form, network, tmp_path):
    graph, x = network
    able = [n for n, array in enumerate(device_tensors(graph, [x]).values()) if can_have(kind, array)]
    at = np.random.default_rng([FORMATS.index(form), len(kind)]).choice(able)
    report = diff(graph, x, dumps=form.write(device_tensors(graph, [x], kind, at), tmp_path))
    assert [(finding.operator.index, finding.symptom) for finding in report.faults] == [(at, kind)]


@pytest.mark.parametrize("name", ["kws_int8", "resnet8_int8", "mobilenet_v1_025_uint8"])
def test_faults_in_public_models(name, shared, tmp_path):
    graph, generator = goldnn.load(shared / "models" / f"{name}.tflite"), np.random.default_rng(0)
    x = random_input(goldnn.Session(graph, engine="reference").inputs[0], generator)
    for kind in FAULTS:
        at, form = generator.integers(9), FORMATS[generator.integers(9)]
        dumps = form.write(device_tensors(graph, [x], kind, at), tmp_path / kind)
        assert diff(graph, x, dumps=dumps).first_fault == at, (kind, form)


def test_own_error_is_told_from_inherited(network):
    graph, x = network
    report = diff(graph, x, dumps=by_index(device_tensors(graph, [x], "zero point", 2, "litert")))
    assert [finding.own.largest for finding in report.operators] == [0, 0, 7, 0, 0, 0, 0, 0]
    assert [finding.inherited.largest > 0 for finding in report.operators] == [False] * 3 + [True] * 5
    assert report.operators[2].reason == "a wrong zero point: 10 in place of 3"


def test_blame_narrows_to_the_stretch_between_dumps(network):
    graph, x = network
    report = diff(graph, x, dumps=by_index(device_tensors(graph, [x], "scale", 4), only={0, 3, 6}))
    assert [finding.suspects for finding in report.faults] == [(4, 5, 6)]
    assert [finding.operator.index for finding in report.compared] == [0, 3, 6]
    assert "nothing is known of 7" in str(report)


def test_a_long_stretch_is_not_blamed_for_rounding(network):
    graph, x = network
    assert diff(graph, x, dumps=by_index(device_tensors(graph, [x]), only={6})).rules[0].rule.startswith("float32")
    odd = goldnn.Profile.of("litert").override({"conv": "one-step", "depthwise": "short", "add": "float32-truncate"})
    report = diff(graph, x, dumps=by_index(device_tensors(graph, [x], arithmetic=odd), only={6}))
    assert report.verdict == "rounding"
    assert "A small fault could hide" in str(report)


@pytest.mark.parametrize("rule", ["two-step-up", "one-step", "short", "float32-offset-truncate"])
def test_a_rule_that_no_built_in_profile_has_is_found(rule, network):
    graph, x = network
    theirs = goldnn.Profile.of("litert").override({"conv": rule, "add": "float32-truncate"})
    dumps = by_index(device_tensors(graph, [x], arithmetic=theirs))
    report = diff(graph, x, dumps=dumps)
    assert report.verdict == "rounding"
    assert diff(graph, x, dumps=dumps, arithmetic=report.profile).verdict == "identical"


def test_an_unknown_rounding_is_said_to_be_unknown(network):
    graph, x = network
    dumps = by_index(device_tensors(graph, [x], arithmetic="litert"))
    dumps[graph.outputs[0].index][0, ::3] ^= 1
    report = diff(graph, x, dumps=dumps)
    assert (report.verdict, report.first_difference, report.rules[-1].rule) == ("rounding", 7, None)


def test_an_ambiguous_match_is_reported_and_a_mapping_settles_it(network):
    graph, x = network
    tensor = [*device_tensors(graph, [x])][2]
    dumps = {"buffer": np.full(960, 5, np.int8)}
    assert diff(graph, x, dumps=dumps).matches[0].doubt
    report = diff(graph, x, dumps=dumps, mapping={"buffer": tensor.name})
    assert (report.first_fault, report.matches[0].doubt) == (2, "")


def test_numbers_that_are_no_indexes_are_not_believed(network):
    graph, x = network
    tensors, arrays = zip(*device_tensors(graph, [x]).items(), strict=True)
    dumps = {f"dump{tensors[n].index}": arrays[m] for n, m in enumerate([3, 0, 1, 2, 5, 6, 4, 7])}
    assert diff(graph, x, dumps=dumps).verdict == "rounding"


@pytest.mark.parametrize("nchw", [False, True])
def test_the_input_may_come_from_the_dumps(nchw, network, tmp_path):
    graph, x = network
    folder = Format("bin", "name", nchw).write({graph.inputs[0]: x} | device_tensors(graph, [x]), tmp_path)
    assert diff(graph, dumps=folder).verdict == "rounding"
    with pytest.raises(goldnn.InputError, match="the device had another input"):
        diff(graph, x ^ np.eye(10, 3, dtype=np.int8), dumps=folder)


def test_bytes_printed_without_their_sign_and_stray_files(network, tmp_path):
    graph, x = network
    shown = {tensor: array.view(np.uint8) for tensor, array in device_tensors(graph, [x], arithmetic="litert").items()}
    folder = Format("txt", "index").write(shown, tmp_path)
    (folder / "log.txt").write_text("All is well.")
    report = diff(graph, x, dumps=folder)
    assert (report.verdict, len(report.compared), report.notes) == ("identical", 8, ["Not used: log.txt."])


def test_a_tensor_and_its_dequantized_twin_each_get_their_dump(network):
    graph, x = network
    builder = Builder()
    builder.nodes = [*graph.nodes]
    floats = builder.apply("convert", graph.outputs[0], out=Tensor(np.float32, index=99))
    graph = builder.graph(graph.inputs, [floats])
    *_, stored, real = device_tensors(graph, [x], arithmetic="litert").values()
    report = diff(graph, x, dumps={"a": real, "b": stored})
    assert (report.verdict, [match.tensor.dtype for match in report.matches]) == ("identical", [np.float32, np.int8])


def test_a_tensor_that_is_dumped_twice_counts_once(network, tmp_path):
    graph, x = network
    for form in Format("bin", "index"), Format("txt", "index"), Format("txt", "opaque", real=True):
        form.write(device_tensors(graph, [x]), tmp_path, only={0, 2, 4})
    report = diff(graph, x, dumps=tmp_path)
    assert (report.verdict, len(report.compared)) == ("rounding", 3)


@pytest.mark.parametrize("form", [Format("bin", "index"), Format("npy", "name"), Format("txt", "operator")], ids=str)
def test_a_dump_that_is_cut_short_is_an_error(form, network, tmp_path):
    graph, x = network
    victim = min(form.write(device_tensors(graph, [x]), tmp_path).iterdir())
    victim.write_bytes(victim.read_bytes()[:150])
    with pytest.raises(goldnn.InputError, match=victim.name):
        diff(graph, x, dumps=tmp_path)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_damaged_dumps_give_a_report_or_an_error(form, network, tmp_path):
    (graph, x), generator = network, random.Random(str(form))
    dumps = form.write(device_tensors(graph, [x]), tmp_path)
    for _ in range(math.ceil(mutation_count(40) / len(FORMATS))):
        victim = generator.choice(sorted(tmp_path.iterdir()))
        victim.write_bytes(damaged(whole := victim.read_bytes(), generator))
        with suppress(goldnn.Error):
            report = diff(graph, x, dumps=dumps)
            report.save_html(tmp_path.parent / "report.html")
            assert report.verdict != "identical"
        victim.write_bytes(whole)


@pytest.mark.parametrize("form", [Format("npy", "opaque"), Format("tensor", "dims"), Format("bin", "index")], ids=str)
def test_a_spoiled_dump_among_few_is_not_passed_over(form, network, tmp_path):
    graph, x = network
    victim = max(form.write(device_tensors(graph, [x]), tmp_path, only={0, 1}).iterdir())
    victim.write_bytes(victim.read_bytes()[:150] + b"\xff")
    with pytest.raises(goldnn.InputError, match=f"{victim.name}.*leaves it out"):
        diff(graph, x, dumps=tmp_path)
    assert len(diff(graph, x, dumps=tmp_path, mapping={victim.name: None}).compared) == 1


def test_hidden_folders_are_passed_over_and_linked_ones_are_read(network, tmp_path):
    graph, x = network
    Format("bin", "index").write(device_tensors(graph, [x]), tmp_path / "board")
    Format("bin", "index").write(device_tensors(graph, [x], "scale", 2), tmp_path / "dumps" / ".backup")
    (tmp_path / "dumps" / "latest").symlink_to(tmp_path / "board")
    report = diff(graph, x, dumps=tmp_path / "dumps")
    assert (report.verdict, len(report.matches)) == ("rounding", 8)


def test_the_assertion_says_where_and_why(network):
    graph, x = network
    clean, faulty = (by_index(device_tensors(graph, [x], *fault)) for fault in ((), ("128 off", 5)))
    assert assert_matches(graph, x, dumps=clean).verdict == "rounding"
    with pytest.raises(AssertionError, match="float32-even"):
        assert_matches(graph, x, dumps=clean, exact=True)
    with pytest.raises(AssertionError, match=r"operator 5 \(DEPTHWISE_CONV_2D.*128 off"):
        assert_matches(graph, x, dumps=faulty)


def test_the_page_keeps_names_as_text_and_fetches_nothing(network, tmp_path):
    graph, x = network
    hostile = '"><script>alert(1)</script>'
    graph = graph.rewired({tensor: tensor.shaped(tensor.dims, tensor.value) for tensor in graph.tensors})
    graph.name = graph.outputs[0].name = hostile
    shown = device_tensors(graph, [x], "scale", 7)
    diff(graph, x, dumps={t.name: array for t, array in shown.items()}).save_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert "//" not in "".join(part.partition("base64,")[0] for part in page.split('"'))
    assert page.index("<h1>fault in operator 7") < page.index("<svg")
