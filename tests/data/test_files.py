import io
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

import goldnn
from goldnn import data
from goldnn.data.text import read_numbers
from goldnn.graph import Builder, Tensor

ARRAY = np.arange(48, dtype=np.uint8).reshape(1, 4, 4, 3)


@pytest.mark.parametrize(
    "text",
    [
        "1\n-2\n30\n",
        "\ufeff1\r\n-2\r\n30",
        "1\r-2\r30\r",
        "Layer 12, run 3\n\nvalue\n 1 \n\n-2\n+30\n\n",
        "# 3 values\n1, -2, // two\n30,\n",
        '"1";"-2";"30"\n',
        "1.0\t-2.000000\t3E1",
        "1\n\N{MINUS SIGN}2\n30\n",
    ],
)
def test_numbers_as_people_save_them(text, tmp_path):
    (tmp_path / "x").write_bytes(text.encode())
    assert read_numbers(tmp_path / "x").tolist() == [1, -2, 30]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1\n0,5\n", "line 2: 0,5 may be one number or two"),
        (b"1\n2\n0x7f\n", "line 3: '0x7f' is no decimal number"),
        (b"1\n" + b"9" * 30, "line 2"),
        (b"title\n", "holds no numbers"),
        ("1\n2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_doubtful_numbers_are_refused(content, message, tmp_path):
    (tmp_path / "x").write_bytes(content)
    with pytest.raises(goldnn.InputError, match=message):
        read_numbers(tmp_path / "x")


@pytest.mark.parametrize("text", ["cat\n7 up\n", "\ufeff\r\ncat \r\n\r\n7 up", "0 cat\n1 7 up\n", "1:7 up\n0:cat\n"])
def test_labels(text, tmp_path):
    (tmp_path / "x").write_bytes(text.encode())
    assert data.read_labels(tmp_path / "x") == ["cat", "7 up"]


def test_byte_order_and_column_major_arrays(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(ARRAY.astype(">i2")))
    np.testing.assert_array_equal(data.read_array(tmp_path / "x.npy"), ARRAY.astype(np.int16), strict=True)


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "x.npz", np.array([print]))
    with pytest.raises(goldnn.InputError, match="holds object values"):
        data.read_archive(tmp_path / "x.npz")


def test_a_claimed_size_is_not_allocated(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (2**40,)})
    with pytest.raises(goldnn.Error, match="limit"):
        data.read_array(tmp_path / "x.npy")


def test_archives_take_any_key(tmp_path):
    data.write_archive(tmp_path / "x.npz", {"file": ARRAY, "a/b:0": ARRAY + 1})
    assert np.load(tmp_path / "x.npz")["a/b:0"].tolist() == (ARRAY + 1).tolist()


SAVERS = {
    "npy": lambda file: np.save(file, ARRAY),
    "npz": lambda file: np.savez_compressed(file, ARRAY),
    "txt": lambda file: np.savetxt(file, ARRAY.ravel(), "%d"),
    **{kind: lambda file, kind=kind: Image.fromarray(ARRAY[0]).save(file, kind) for kind in ("png", "jpeg", "bmp")},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", SAVERS)
def test_damage_gives_an_input_or_an_error(suffix, tmp_path):
    builder = Builder()
    x = Tensor(np.uint8, ARRAY.shape)
    generator = np.random.default_rng(0)
    session = goldnn.Session(builder.graph([x], [builder.apply("identity", x)]), engine="reference")
    SAVERS[suffix](whole := io.BytesIO())
    for _ in range(200):
        content = np.frombuffer(whole.getvalue(), np.uint8).copy()
        content[generator.integers(len(content), size=2)] = generator.integers(256, size=2)
        (path := tmp_path / f"x.{suffix}").write_bytes(content[: generator.integers(4 * len(content))])
        with suppress(goldnn.Error):
            assert data.read_inputs(session, [str(path)])[0].array.shape == ARRAY.shape
