"""Writing a long stream of files."""

import tracemalloc

import pytest

import goldnn
from goldnn.data import stream_outputs


def peak_bytes(folder, count):
    files = ((folder / f"case_{n // 4}" / f"{n % 4}.bin", bytes([n % 256]) * 20_000) for n in range(count))
    tracemalloc.start()
    try:
        stream_outputs("fuzz", files)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_stream(tmp_path):
    short = peak_bytes(tmp_path / "short", 100)
    assert peak_bytes(tmp_path / "long", 1000) < 2 * short
    assert (tmp_path / "long/case_249/3.bin").read_bytes() == bytes([999 % 256]) * 20_000


def test_a_refusal_does_not_wait_for_the_rest_of_the_stream(tmp_path):
    (tmp_path / "1").write_bytes(b"mine")
    numbers = iter(range(10))
    with pytest.raises(goldnn.InputError, match="no record of writing it"):
        stream_outputs("fuzz", ((tmp_path / str(number), b"new") for number in numbers))
    assert next(numbers) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["1"]


def test_a_file_that_the_user_saves_meanwhile_is_not_replaced(tmp_path):
    def files():
        yield tmp_path / "first", bytes(2**21)
        yield tmp_path / "second", b"new"
        (tmp_path / "second").write_bytes(b"mine")

    with pytest.raises(goldnn.InputError, match="no record of writing it"):
        stream_outputs("fuzz", files())
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"second": b"mine"}
