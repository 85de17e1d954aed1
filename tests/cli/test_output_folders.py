"""Where goldnn chooses a file's name, it replaces only its own earlier output."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from command_line import goldnn_command
from spec_files import ADD

import goldnn
from goldnn import diagnose

LEDGER = ".goldnn-outputs"
# Each command, and options with which it writes other bytes under the same names.
COMMANDS = {
    "run model.tflite --engine reference": "--seed 1",
    "cut model.tflite --ops 1:2": "--ops 2:3",
    "export small.tflite --target generic": "--arithmetic xnnpack",
    "fuzz --case softmax_int16_5 --case mul_int8_6 -j1": "--steps 1",
    "fuzz --case add_int8_5 --case mul_int8_6 -j1 --format c": "--steps 1",
    **{f"spec export specs --format {form} -j1 --record": "--seed 1" for form in ("jsonl", "c", "cpp", "tflite")},
}
UNMARKED = ("run", "jsonl", "cpp")


@pytest.fixture(autouse=True)
def sources(network):
    Path("small.tflite").write_bytes(diagnose.cut("model.tflite", network[1], [0]).model)
    Path("specs").mkdir()
    for name in "ab":
        example = "import random\nExample({a: [random.random()] * 4, total: [0] * 4})\n"
        Path(f"specs/{name}.mod.py").write_text(ADD + example)


def run(*parts, folder="out"):
    return goldnn_command(*" ".join(parts).split(), "-o", folder)


def contents(folder="out"):
    files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file() and path.name != LEDGER)
    return {path.relative_to(folder): path.read_bytes() for path in files}


def forget():
    """Leaves the folder as 0.1.0 would."""
    for ledger in Path("out").rglob(LEDGER):
        ledger.unlink()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_users_file_stops_all_writing(command):
    run(command, folder="sample")
    names = [*contents("sample")]
    for name in {names[0], names[-1]}:
        (mine := "out" / name).parent.mkdir(parents=True)
        mine.write_bytes(b"mine")
        refusal = run(command)
        assert (refusal.status, contents(), [*Path("out").rglob(LEDGER)]) == (2, {name: b"mine"}, [])
        assert str(mine) in refusal.err
        shutil.rmtree("out")


@pytest.mark.parametrize(("command", "change"), COMMANDS.items())
def test_earlier_output_is_replaced_wherever_it_has_moved_until_it_is_edited(command, change):
    run(command, folder="elsewhere")
    Path("elsewhere").rename("out")
    first = contents()
    assert run(command, change).status == run(command, change, folder="fresh").status == 0
    assert contents() == contents("fresh") != first

    name = max(first)
    ("out" / name).write_bytes(contents()[name] + b" ")
    edited = contents()
    assert f"{name}: it has changed since" in run(command).err
    assert contents() == edited


@pytest.mark.parametrize(("command", "change"), COMMANDS.items())
def test_a_folder_without_a_ledger_loses_nothing(command, change):
    run(command)
    first = contents()
    forget()
    assert (run(command).status, contents()) == (0, first)
    forget()
    status = run(command, change).status
    if {*UNMARKED} & {*command.split()}:
        assert (status, contents()) == (2, first)
        return
    run(command, change, folder="fresh")
    fresh = contents("fresh")
    kept = {Path(f"{name}.old"): content for name, content in first.items() if content != fresh[name]}
    assert (status, contents()) == (0, fresh | kept)
    assert run(command).status == 0


def test_a_model_that_the_user_saved_with_goldnn_is_the_users(network):
    Path("model.tflite").rename("other.tflite")
    goldnn.save(goldnn.load("other.tflite"), "model.tflite")
    before = contents(".")
    assert run("cut other.tflite --ops 1:2", folder=".").status == 2
    with pytest.raises(goldnn.InputError, match=r"model\.tflite: goldnn cut has no record"):
        diagnose.cut("other.tflite", network[1], [1]).save(".")
    assert contents(".") == before


def test_a_run_does_not_replace_a_reproducers_golden_output():
    run("cut model.tflite --ops 1:2")
    assert "an output of goldnn cut" in run("run out/model.tflite --engine reference --trace all.npz").err
    assert not Path("all.npz").exists()


def test_a_file_that_happens_to_have_the_right_bytes_stays_the_users(network):
    Path("out").mkdir()
    np.save("out/input_0.npy", network[1])
    assert run("cut model.tflite input.npy --ops 0").status == 0
    assert run("cut model.tflite --ops 1").status == 2
    np.testing.assert_array_equal(np.load("out/input_0.npy"), network[1])


def test_a_link_to_an_archived_output_is_not_written_through():
    run("run model.tflite --engine reference")
    archived = Path("out/output_0.npy").rename("archived.npy").resolve()
    Path("out/output_0.npy").symlink_to(archived)
    before = archived.read_bytes()
    assert (run("run model.tflite --engine reference --seed 1").status, archived.read_bytes()) == (2, before)


def test_the_ledger_survives_damage_and_does_not_grow_without_end(monkeypatch):
    from goldnn.data import outputs

    monkeypatch.setattr(outputs, "_MOST_SUPERSEDED_LINES", 5)
    odd = Path("out/50% é")
    other = Path("out/other")
    outputs.write_outputs("run", [(other, b"old")])
    Path("out", LEDGER).write_bytes(b"\xff damaged\n" + Path("out", LEDGER).read_bytes().replace(b"\n", b"\r\n"))
    for number in range(30):
        outputs.write_outputs("run", [(odd, bytes([number]))])
    outputs.write_outputs("run", [(other, b"new")])
    assert (odd.read_bytes(), other.read_bytes()) == (bytes([29]), b"new")
    assert len(Path("out", LEDGER).read_bytes().splitlines()) < 12
