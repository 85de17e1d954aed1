"""What becomes of whatever was at a path before."""

import os
import stat

import pytest

import goldnn
from goldnn.files import replacing, write


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write(path := tmp_path / "result", "old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert ([*tmp_path.iterdir()], path.read_text()) == ([path], "old")


def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path):
    (path := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    write(link, "new")
    assert (link.is_symlink(), path.read_text(), stat.S_IMODE(path.stat().st_mode)) == (True, "new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write(path, "through")
        assert (reader.read(), path.is_fifo()) == ("through", True)


@pytest.mark.parametrize("obstacle", ["file", "loop"])
def test_what_stands_in_a_folders_place_is_named(obstacle, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(goldnn.InputError, match=f"{obstacle}: it is not a folder"):
        write(tmp_path / obstacle / "result", "")
