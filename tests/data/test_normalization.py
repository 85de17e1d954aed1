"""What real values a photo becomes, with and without TFLITE_METADATA."""

import random
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import tflite_files as files
from command_line import goldnn_command
from damage import damaged, mutation_count
from PIL import Image

import goldnn
from goldnn import diagnose
from goldnn.data import read_inputs
from goldnn.evaluate import Evaluation

PIXELS = np.arange(256, dtype=np.uint8).reshape(1, 16, 16, 1).repeat(3, axis=-1)
CENTRED = ([127.5], [127.5])
IMAGENET = ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375])
NORMALIZATION = 1
THRESHOLDING = 3


def metadata(*inputs):
    """For each input, its process units as (type, mean, std). The slots are those of metadata_schema.fbs."""
    builder = flatbuffers.Builder()

    def table(offsets, kind=None):
        builder.StartObject(max(offsets) + 1)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        if kind:
            builder.PrependUint8Slot(0, kind, 0)
        return builder.EndObject()

    def vector(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def unit(kind, *numbers):
        return table({1: table(dict(enumerate(builder.CreateNumpyVector(np.float32(n)) for n in numbers)))}, kind)

    tensors = [table({4: vector([unit(*each) for each in units])}) for units in inputs]
    builder.Finish(table({3: vector([table({2: vector(tensors)})])}), b"M001")
    return bytes(builder.Output())


def normalizing(mean, std):
    return metadata([(THRESHOLDING, [], []), (NORMALIZATION, mean, std)])


def saved_model(content=None, kind="FLOAT32", **quantization):
    """Gives its image as one row."""
    image, row = (files.tensor(shape, kind, **quantization) for shape in (PIXELS.shape, (1, PIXELS.size)))
    tensors = [image, files.constant([1, PIXELS.size], np.int32), row]
    main = files.subgraph(tensors, [0], [2], files.operator("RESHAPE", [0, 1], [2]))
    whole = files.unpack(files.model(main, signatures=[files.signature("serve", 0, {"image": 0}, {"row": 2})]))
    if content is not None:
        whole.metadata = [files.record("Metadata", name="TFLITE_METADATA", buffer=len(whole.buffers))]
        whole.buffers.append(files.record("Buffer", data=np.frombuffer(content, np.uint8)))
    Path("model.tflite").write_bytes(files.pack(whole))
    return "model.tflite"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    Image.fromarray(PIXELS[0]).save("photos/a.png")


def fed(model, **options):
    return read_inputs(goldnn.Session(model, engine="reference"), ["photos/a.png"], **options)[0]


def real(mean, std):
    return (PIXELS - np.array(mean)) / std


@pytest.mark.parametrize(
    "command",
    [
        "run model.tflite photos/a.png",
        "bench model.tflite photos/a.png --seconds 0",
        "diff model.tflite photos/a.png --backend litert-reference",
        "explain model.tflite photos/a.png --tensor 2 --at 0,0",
        "cut model.tflite photos/a.png --ops 0 -o out",
        "export model.tflite photos/a.png -o out",
        "eval model.tflite photos -j1",
    ],
)
def test_no_command_guesses_the_range_of_a_float_input(command):
    saved_model()
    refusal = goldnn_command(*command.split())
    assert refusal.status == 2
    assert all(choice in refusal.err for choice in ("--std 255", "--mean 127.5 --std 127.5", "--std 1 "))
    assert goldnn_command(*command.split(), "--std", 1, "--crop", "--bgr").status == 0
    assert "both --crop and --letterbox" in goldnn_command(*command.split(), "--crop", "--letterbox").err


def test_a_command_names_its_flags_where_python_names_arguments():
    refusal = goldnn_command("run", saved_model(), "photos/a.png", "--mean", "0.485,0.456,0.406", "--std", "0.5")
    assert refusal.err.endswith("give --mean 123.675,116.28,103.53 --std 127.5\n")
    assert (
        "give --mean 127.5 --std 127.5"
        in goldnn_command("run", saved_model(normalizing([0.5], [0.5])), "photos/a.png").err
    )


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "in what range"), (normalizing([0], [1]), "contradicts")], ids=["none", "would clip"]
)
def test_the_range_of_an_int16_input_is_not_guessed_without_metadata_that_fits(content, cause):
    model = saved_model(content, "INT16", scale=2**-14, zero=0)
    refusal = goldnn_command("run", model, "photos/a.png")
    assert refusal.status == 2
    assert all(words in refusal.err for words in (cause, "--std 255", "--mean 127.5 --std 127.5"))
    np.testing.assert_array_equal(fed(model, mean=127.5, std=127.5).array, np.rint(real(*CENTRED) * 2**14))


def test_a_float_input_is_not_taken_for_quantized_by_a_cast():
    tensors = [files.tensor(PIXELS.shape), files.tensor(PIXELS.shape, "FLOAT16")]
    with pytest.raises(goldnn.InputError, match="in what range"):
        fed(files.model(files.subgraph(tensors, [0], [1], files.operator("CAST", [0], [1]))))


@pytest.mark.parametrize("numbers", [CENTRED, IMAGENET, ([0], [255])])
def test_a_float_input_follows_its_metadata(numbers):
    feed = fed(saved_model(normalizing(*numbers)))
    np.testing.assert_allclose(feed.array, real(*numbers), atol=1e-6)
    assert "from the model's metadata" in feed.note


def test_a_saved_copy_takes_an_image_as_its_original_does():
    goldnn.save(goldnn.load(saved_model(normalizing(*IMAGENET), "INT8", scale=0.0187, zero=-14)), "copy.tflite")
    np.testing.assert_array_equal(fed("copy.tflite").array, np.rint(real(*IMAGENET) / 0.0187) - 14)

    goldnn.save(goldnn.load(saved_model(b"damaged", "INT8", scale=0.0187, zero=-14)), "copy.tflite")
    with pytest.raises(goldnn.InputError, match="metadata does not tell"):
        fed("copy.tflite")


def test_a_scrambled_model_does_not_show_the_normalization():
    diagnose.cut(saved_model(normalizing(*IMAGENET)), np.float32(PIXELS), [0], scramble=True).save("case")
    assert b"TFLITE_METADATA" not in Path("case/model.tflite").read_bytes()


def test_the_metadata_follows_a_signature_a_resize_and_a_worker():
    session = goldnn.Session(saved_model(normalizing([0], [255])), engine="reference", signature="serve")
    Evaluation(session.resized(PIXELS.shape), "photos").run(csv="rows.csv", jobs=2)
    assert '765,"",1.0,' in Path("rows.csv").read_text()


@pytest.mark.parametrize("content", [normalizing(*CENTRED), b"damaged"], ids=["whole", "damaged"])
def test_the_users_numbers_win_over_all_of_the_metadata(content):
    np.testing.assert_array_equal(fed(saved_model(content), std="1").array, PIXELS)
    np.testing.assert_array_equal(fed(saved_model(content), mean=0).array, PIXELS)


@pytest.mark.parametrize(
    ("numbers", "kind", "scale", "zero", "expected"),
    [
        (CENTRED, "UINT8", 1 / 128, 128, PIXELS),
        (CENTRED, "INT8", 1 / 127.5, -1, PIXELS - 128.0),
        (IMAGENET, "INT8", 0.0187, -14, np.rint(real(*IMAGENET) / 0.0187) - 14),
        (CENTRED, "INT16", 2**-14, 0, np.rint(real(*CENTRED) * 2**14)),
        (([0], [1]), "UINT8", 1 / 128, 128, PIXELS),
        (([0], [255]), "INT8", 1, -128, PIXELS - 128.0),
        (CENTRED, "UINT8", None, 0, PIXELS),
    ],
    ids=["uint8 agrees", "int8 agrees", "per channel", "int16", "would clip", "would flatten", "plain integers"],
)
def test_integer_inputs(numbers, kind, scale, zero, expected):
    np.testing.assert_array_equal(fed(saved_model(normalizing(*numbers), kind, scale=scale, zero=zero)).array, expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "damaged"),
        (normalizing(*CENTRED)[:40], "damaged"),
        (normalizing([0], [0]), "divided by it"),
        (normalizing([np.nan], [1]), "mean is nan"),
        (normalizing([1, 2], [1]), "mean has 2 numbers"),
        (normalizing([0.5], [0.5]), "give `mean=127.5` `std=127.5`"),
        (metadata([], []), "describes 2 inputs"),
        (metadata([(NORMALIZATION, *CENTRED)] * 2), "2 normalizations"),
        (metadata([]), "in what range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_useless_metadata_stops_only_an_image(content, cause):
    assert goldnn_command("run", saved_model(content), "--engine", "reference").status == 0
    with pytest.raises(goldnn.InputError, match=cause):
        fed("model.tflite")


@pytest.mark.filterwarnings("error")
def test_damaged_metadata_never_stops_a_model_from_loading():
    content = normalizing(*IMAGENET)
    ends = set()
    for seed in range(mutation_count(200)):
        session = goldnn.Session(saved_model(damaged(content, random.Random(seed))), engine="reference")
        try:
            ends.add(bool(np.isfinite(read_inputs(session, ["photos/a.png"])[0].array).all()))
        except goldnn.InputError:
            ends.add("refused")
    assert ends == {True, "refused"}
