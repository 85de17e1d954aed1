import math
import random
from contextlib import suppress

import numpy as np
import pytest
from damage import damaged, mutation_count
from planted_faults import FORMATS, Format, device_tensors

import goldnn
from goldnn.diagnose import diff
from goldnn.graph import Builder, Tensor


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


@pytest.mark.sampled(2)
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_damaged_dumps_give_a_report_or_an_error(form, network, tmp_path):
    graph, x = network
    generator = random.Random(str(form))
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
