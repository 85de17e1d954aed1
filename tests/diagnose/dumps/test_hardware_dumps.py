"""Dumps as hardware writes them. The writers here share no code with the readers."""

from dataclasses import dataclass

import numpy as np
import pytest
from planted_faults import device_tensors

import goldnn
from goldnn import diagnose
from goldnn.diagnose import diff


@dataclass(frozen=True)
class Device:
    order: str = "nhwc"
    channels: int = 1
    row: int = 1
    file: int = 1
    suffix: str = "bin"
    word: int = 1
    high_first: bool = False
    real: bool = False

    def __str__(self):
        return "-".join(map(str, vars(self).values()))

    def memory(self, array, generator):
        def padded(values, multiple):
            shape = (*values.shape[:-1], -values.shape[-1] % multiple)
            return np.concatenate([values, generator.uniform(-128, 128, shape).astype(values.dtype)], axis=-1)

        array = padded(array, self.channels)
        if array.ndim == 4:
            n, h, w, c = array.shape
            if self.order == "nchw":
                array = array.transpose(0, 3, 1, 2)
            elif self.order == "nc1hwc0":
                array = array.reshape(n, h, w, -1, self.channels).transpose(0, 3, 1, 2, 4)
                array = array.reshape(-1, w * self.channels)
            else:
                array = array.reshape(-1, w * c)
        array = padded(array, max(self.row // array.itemsize, 1))
        return padded(array.ravel(), max(self.file, self.word, array.itemsize) // array.itemsize)

    def write(self, shown, folder, names="name"):
        generator = np.random.default_rng(0)
        for position, (tensor, array) in enumerate(shown.items()):
            if self.real:
                array = (array.astype(np.float32) - tensor.zero_point) * np.float32(tensor.scale)
            memory = self.memory(array, generator)
            stem = {"name": tensor.name.replace("/", "_"), "index": tensor.index, "opaque": "qwertzuiop"[position]}
            path = folder / f"{stem[names]}.{self.suffix}"
            if self.suffix == "bin":
                memory.tofile(path)
            elif self.suffix == "npy":
                np.save(path, memory)
            elif self.suffix == "txt":
                np.savetxt(path, memory, "%d")
            else:
                words = [bytes(word) for word in memory.view(np.uint8).reshape(-1, self.word)]
                path.write_text("\n".join((word if self.high_first else word[::-1]).hex() for word in words))
        return folder


DEVICES = [
    Device(channels=16),
    Device(channels=32, suffix="txt"),
    Device("nchw", channels=16, suffix="npy"),
    Device("nc1hwc0", 4),
    Device("nc1hwc0", 8, suffix="npy"),
    Device("nc1hwc0", 16, real=True),
    Device("nc1hwc0", 32, file=4096),
    Device(row=64),
    Device("nchw", row=16),
    Device("nchw", row=64, real=True),
    Device("nc1hwc0", 4, row=32),
    Device(file=256),
    Device(file=4096, real=True),
    Device(suffix="hex"),
    Device(suffix="mem", word=4),
    Device(suffix="hex", word=4, real=True),
    Device("nchw", suffix="hex", word=16, high_first=True),
    Device("nc1hwc0", 4, suffix="mem", word=32),
]


@pytest.mark.sampled(16)
@pytest.mark.parametrize("names", ["name", "index", "opaque"])
@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_a_sound_device_is_identical(device, names, network, tmp_path):
    graph, x = network
    shown = device_tensors(graph, [x], arithmetic="litert")
    report = diff(graph, x, dumps=device.write(shown, tmp_path, names))
    assert (report.verdict, len(report.compared)) == ("identical", 8)
    assert not any(match.doubt for match in report.matches)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_a_fault_is_found_in_any_layout(device, network, tmp_path):
    graph, x = network
    position = DEVICES.index(device)
    at = position % 7
    shown = device_tensors(graph, [x], ["layout", "channel", "constant"][position % 3], at, "litert")
    report = diff(graph, x, dumps=device.write(shown, tmp_path, ["name", "index"][position % 2]))
    assert [finding.operator.index for finding in report.faults] == [at]


def test_one_tensor_in_another_block_size_stays_a_fault(network, tmp_path):
    graph, x = network
    shown = device_tensors(graph, [x], arithmetic="litert")
    Device("nc1hwc0", 4).write(shown, tmp_path)
    Device("nc1hwc0", 8).write(dict([[*shown.items()][5]]), tmp_path)
    assert diff(graph, x, dumps=tmp_path).first_fault == 5


def test_the_report_says_how_each_dump_was_read(network, tmp_path):
    graph, x = network
    device = Device("nc1hwc0", 4, 32, 1024, "mem", 8, high_first=True)
    report = diff(graph, x, dumps=device.write(device_tensors(graph, [x], arithmetic="litert"), tmp_path))
    assert report.matches[0].reading == (
        "hex int8, 64-bit words, high-first, NC1HWC0 with C0 = 4, rows padded to 64 values,"
        " the last 512 bytes are padding"
    )


def test_a_stated_layout_is_kept_to(network, tmp_path):
    graph, x = network
    shown = device_tensors(graph, [x], arithmetic="litert")
    Device("nc1hwc0", 6, row=48).write(shown, tmp_path)
    assert diff(graph, x, dumps=tmp_path, layout="NC1HWC0, channels=6, row=48").verdict == "identical"
    Device("nc1hwc0", 4, suffix="bin").write(shown, tmp_path)
    assert diff(graph, x, dumps=tmp_path, layout="nhwc").verdict == "fault"
    with pytest.raises(goldnn.InputError, match="there is no layout 'nc4'"):
        diff(graph, x, dumps=tmp_path, layout="nc4")


@pytest.mark.parametrize("input_device", [Device(), Device("nc1hwc0", 16)], ids=str)
def test_the_input_may_be_padded_or_not(input_device, network, tmp_path):
    graph, x = network
    Device("nc1hwc0", 16).write(device_tensors(graph, [x], arithmetic="litert"), tmp_path)
    input_device.write({graph.inputs[0]: x}, tmp_path)
    assert diff(graph, dumps=tmp_path).verdict == diff(graph, x, dumps=tmp_path).verdict == "identical"


def test_only_padding_may_be_unknown(network, tmp_path):
    graph, x = network
    *_, output = device_tensors(graph, [x], arithmetic="litert").values()
    words = [f"{value & 255:02x}" for value in output.ravel().tolist()] + ["xx"] * 24
    (tmp_path / "output0.mem").write_text("\n".join(words))
    assert diff(graph, x, dumps=tmp_path).verdict == "identical"
    words[3] = words[3][0] + "z"
    (tmp_path / "output0.mem").write_text("\n".join(words))
    with pytest.raises(goldnn.InputError, match=r"the first at \[0, 3\]: '.z' in line 4 has an x or z digit"):
        diff(graph, x, dumps=tmp_path)


@pytest.mark.parametrize("word", ["{:x}", "{:08x}", "0x{:04X}"])
@pytest.mark.parametrize("is_extended", [False, True])
def test_one_value_in_a_wider_word(word, is_extended, network, tmp_path):
    graph, x = network
    mask = {"{:08x}": 2**32 - 1, "0x{:04X}": 2**16 - 1}.get(word, 255) if is_extended else 255
    for tensor, array in device_tensors(graph, [x], arithmetic="litert").items():
        text = " ".join(word.format(value & mask) for value in array.ravel().tolist())
        (tmp_path / f"{tensor.index}.{'txt' if '0x' in word else 'hex'}").write_text(text)
    report = diff(graph, x, dumps=tmp_path)
    assert (report.verdict, len(report.compared)) == ("identical", 8)


def test_the_files_of_cut_read_back(network, tmp_path):
    graph, x = network
    diagnose.cut_vectors(graph, x).save(tmp_path, "hex")
    report = diff(graph, dumps=tmp_path)
    assert (report.verdict, len(report.compared)) == ("identical", 8)
    assert not any(match.doubt for match in report.matches)
    (tmp_path / "op002/output.hex").write_bytes((tmp_path / "op001/output.hex").read_bytes())
    assert diff(graph, dumps=tmp_path).first_fault == 2


def test_every_run_of_a_sequence_may_be_padded(network, tmp_path):
    graph, x = network
    for run, frame in enumerate([x, ~x]):
        (tmp_path / f"run{run}").mkdir()
        Device("nc1hwc0", 16).write(device_tensors(graph, [frame], arithmetic="litert"), tmp_path / f"run{run}")
    assert diff(graph, np.stack([x, ~x]), dumps=tmp_path).verdict == "identical"
