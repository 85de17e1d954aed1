import numpy as np
import pytest
from planted_faults import small_network

import goldnn
from goldnn import data, diagnose
from goldnn.data.text import read_numbers
from goldnn.graph import Tensor


def _read(tmp_path, name, text, element=np.int8):
    (tmp_path / name).write_bytes(text.encode())
    return read_numbers(tmp_path / name, Tensor(element)).tolist()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.hex", "00\nfe\n10\n80\n"),
        ("x.HEX", "\ufeff0\r\nFE\r\n10\r\n80"),
        ("x.mem", "// 0x00000000\n00 fe\t10\n/* two\nlines */ 80 // last"),
        ("x.mem", "@102 10 80\n@100 00\n@101 fe\n"),
        ("x.mem", "0000_0000 ffff_fffe 0000_0010 ffff_ff80"),
        ("x.mem", "000 0fe 010 080"),
        ("x.mem", "000 ffe 010 f80"),
        ("x.hex", "0x00, 0XfE, 0x10, 0x80,"),
        ("x.txt", "Layer 3 at 0x8000\n0\n0xfe\n0x10\n0x80\n"),
        ("x.csv", '"0x00";"0xfe";"0x10";"0x80"'),
        ("x.txt", "@0\n00 fe 10 80\n"),
        ("x.txt", "Layer 3 at 0x8000\n0\n-2\n16\n-128\n"),
    ],
)
def test_hex_as_testbenches_write_it(name, text, tmp_path):
    assert _read(tmp_path, name, text) == [0, -2, 16, -128]


@pytest.mark.parametrize(
    ("element", "text", "values"),
    [
        (np.uint8, "ff 10", [255, 16]),
        (np.int16, "8000 00ff", [-32768, 255]),
        (np.int16, "0000ffff 00000100", [-1, 256]),
        (np.int64, "fffffffffffffffe", [-2]),
        (np.float32, "3f800000 c0200000", [1.0, -2.5]),
        (np.float16, "3c00", [1.0]),
    ],
)
def test_words_have_the_type_of_their_tensor(element, text, values, tmp_path):
    assert _read(tmp_path, "x.hex", text, element) == values


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.mem", "00\n/*\n*/ 1x\n", "'1x' in line 3 has an x or z digit"),
        ("x.mem", "00 0x 0z", "'0x' in line 1 has an x or z digit"),
        ("x.mem", "@0 00 @2 01", "skip words"),
        ("x.mem", "@0 00 @0 01", "several words for the address @0"),
        ("x.mem", "@0 00 @ffffffffffffffff 01", "far apart"),
        ("x.mem", "@ 00", "'@' is no address"),
        ("x.mem", "00 1@2", "'1@2' is no hex word"),
        ("x.mem", "12\n-5\n", "line 2: '-5' is no hex word"),
        ("x.mem", "12 5 117 " * 6, "as decimal numbers do"),
        ("x.mem", "10010110\n" * 16, "as binary ones do"),
        ("x.hex", ":0400000001020304F2\n", "Intel HEX"),
        ("x.hex", "// nothing\n", "holds no numbers"),
        ("x.hex", "01020304", "not each one int8 value"),
        ("x.txt", "0x10\n16\n", "line 2: '16' has no 0x"),
        ("x.txt", "16\n0x10\n", "line 2: '0x10' is no decimal number"),
        ("x.txt", "12\n07\n80\n", "line 2: '07' may be hex"),
        ("x.txt", "ff\n12\n80\n", "line 1: 'ff' may be hex"),
        ("x.txt", "12e1\n3456\n", "'12e1' may be hex"),
    ],
)
def test_the_base_is_never_guessed_and_damage_is_named(name, text, message, tmp_path):
    with pytest.raises(goldnn.InputError, match=message):
        _read(tmp_path, name, text)


def test_the_input_that_cut_writes_reads_back(tmp_path):
    model, x = small_network()
    diagnose.cut_vectors(model, x).save(tmp_path, "hex")
    [feed] = data.read_inputs(goldnn.Session(model, engine="reference"), [str(tmp_path / "op000/input.hex")])
    np.testing.assert_array_equal(feed.array, x, strict=True)
