import random

import numpy as np
import pytest
from damage import damaged, mutation_count
from PIL import Image, ImageOps

import goldnn
from goldnn.data import Preprocessing
from goldnn.graph import Builder, Quantization, Tensor

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
GREY = PIXELS[..., :1].repeat(3, axis=-1)


def reader(dtype=np.uint8, shape=(1, 5, 7, 3), quantization=None, then=None, **options):
    builder = Builder()
    x = Tensor(dtype, shape, quantization)
    out = builder.apply("convert", x, out=then) if then else builder.apply("identity", x)
    session = goldnn.Session(builder.graph([x], [out]), engine="reference")
    return Preprocessing.of(session.graph, session.inputs[0], **options)


@pytest.fixture
def path(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "image.png")
    return tmp_path / "image.png"


def paletted():
    image = Image.frombytes("P", (7, 5), bytes(range(35)))
    image.putpalette(PIXELS.tobytes())
    return image


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.fromarray(PIXELS).convert("RGBA"), PIXELS),
        (Image.fromarray(np.dstack([PIXELS, np.zeros((5, 7), np.uint8)])), np.full_like(PIXELS, 255)),
        (paletted(), PIXELS),
        (Image.fromarray(PIXELS[..., 0]), GREY),
        (Image.fromarray(PIXELS[..., 0]).convert("LA"), GREY),
        (Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257), GREY),
    ],
    ids=["opaque", "transparent", "palette", "grey", "grey with alpha", "16-bit grey"],
)
def test_every_mode_gives_what_a_viewer_shows(image, expected, path):
    image.save(path)
    np.testing.assert_array_equal(reader().read(path), expected[None], strict=True)


STORED_AS = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS, -1),
}


@pytest.mark.parametrize("kind", ["png", "tiff"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_exif_orientation_is_applied(orientation, kind, path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED_AS[orientation]).save(path, kind, exif=exif)
    np.testing.assert_array_equal(reader().read(path)[0], PIXELS)


def test_another_tag_of_the_wrong_type_does_no_harm(path):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "maker"})
    with_text_for_width = exif.tobytes().replace(b"\x01\x0f", b"\x01\x00")
    Image.fromarray(STORED_AS[6]).save(path, exif=with_text_for_width)
    np.testing.assert_array_equal(reader().read(path)[0], PIXELS)


@pytest.mark.parametrize(
    ("options", "expected", "words"),
    [
        ({"quantization": Quantization(1 / 127.5, 127)}, PIXELS, "as they are"),
        ({"dtype": np.int8, "quantization": Quantization(1 / 255, -128)}, PIXELS - 128.0, "pixel - 128"),
        (
            {"dtype": np.int16, "quantization": Quantization(1 / 32767), "std": 255},
            np.rint(PIXELS / 255 * 32767),
            "/ 255, then",
        ),
        ({"dtype": np.float32, "std": "1"}, PIXELS, "as they are"),
        ({"dtype": np.float32, "then": Tensor(np.int8, None, Quantization(1 / 128))}, PIXELS / 128 - 1, "- 128) / 128"),
        ({"dtype": np.float32, "mean": "1,2,3", "std": 4}, (PIXELS - np.array([1, 2, 3])) / 4, "- 1,2,3) / 4"),
        ({"shape": (1, 3, 5, 7)}, PIXELS.transpose(2, 0, 1), "NCHW"),
        ({"shape": (1, None, None, 3)}, PIXELS, "its own size"),
    ],
)
def test_preprocessing_is_what_it_says(options, expected, words, path):
    preprocessing = reader(**options)
    np.testing.assert_array_equal(preprocessing.read(path), expected[None])
    assert words in str(preprocessing)


@pytest.mark.parametrize("size", [(7, 5), (4, 4), (3, 8), (14, 4), (21, 20)])
def test_crops_and_letterboxes_as_pillow_does(size, path):
    shape = (1, size[1], size[0], 3)
    image = Image.fromarray(PIXELS)
    bilinear = Image.Resampling.BILINEAR
    np.testing.assert_array_equal(reader(shape=shape, crop=True).read(path)[0], ImageOps.fit(image, size, bilinear))
    fitted = np.asarray(ImageOps.contain(image, size, bilinear))
    spare = np.subtract(shape[1:], fitted.shape)
    for options, fill in (({"letterbox": True}, 0), ({"fill": 114}, 114)):
        expected = np.pad(fitted, np.transpose([spare // 2, spare - spare // 2]), constant_values=fill)
        np.testing.assert_array_equal(reader(shape=shape, **options).read(path)[0], expected)


def test_a_fraction_of_the_crop(path):
    np.testing.assert_array_equal(reader(shape=(1, 3, 3, 3), crop_fraction=0.6).read(path)[0], PIXELS[1:4, 2:5])


def test_an_open_side_keeps_the_proportions_in_a_letterbox(path):
    assert reader(shape=(1, 3, 10, None), letterbox=True).read(path).shape == (1, 3, 10, 14)


def test_blue_comes_first_in_pixels_and_in_means(path):
    preprocessing = reader(np.float32, (1, 3, 5, 7), bgr=True, mean="104,117,123")
    expected = PIXELS[..., ::-1] - np.array([104, 117, 123])
    np.testing.assert_array_equal(preprocessing.read(path)[0], expected.transpose(2, 0, 1))
    assert "BGR, NCHW" in str(preprocessing)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_pixels_of_unknown_range_are_refused(dtype, path):
    Image.fromarray(PIXELS[..., 0].astype(dtype)).save(path, "tiff")
    with pytest.raises(goldnn.InputError, match="unknown range"):
        reader().read(path)


def test_resizes_and_greys(path):
    Image.new("RGB", (40, 30), (255, 0, 0)).save(path)
    np.testing.assert_array_equal(reader(shape=(1, 4, 6, 1)).read(path), np.full((1, 4, 6, 1), round(0.299 * 255)))


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (1, 640)},
        {"mean": "1"},
        {"shape": (None, 640)},
        {"crop": True, "letterbox": True},
        *({"crop_fraction": fraction} for fraction in (0, 87.5, float("nan"))),
        {"fill": 256},
        {"dtype": np.float32, "then": Tensor(np.int16, None, Quantization(1 / 32767))},
        *({"dtype": np.float32, "std": std} for std in ("0", "1e-50", "1,2", "nan", "x")),
    ],
)
def test_refusals(options):
    with pytest.raises(goldnn.InputError):
        reader(**options)


def test_numbers_meant_for_pixels_up_to_1_are_refused_with_the_right_ones():
    with pytest.raises(goldnn.InputError, match=r"give `mean=\(123\.675,116\.28,103\.53\)` `std=127\.5`$"):
        reader(np.float32, mean="0.485,0.456,0.406", std="0.5")


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "bmp", "tiff", "webp", "ppm", "avif", "jpeg2000", "qoi", "dds"])
def test_a_damaged_image_is_read_or_refused(kind, path):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "maker", 0x011A: 72.0})
    Image.fromarray(PIXELS).save(path, kind, exif=exif)
    content = path.read_bytes()
    preprocessing = reader()
    ends = set()
    for seed in range(mutation_count(700) // 7):
        path.write_bytes(damaged(content, random.Random(seed)))
        try:
            ends.add(preprocessing.read(path).shape)
        except goldnn.InputError:
            ends.add("refused")
    assert ends == {(1, 5, 7, 3), "refused"}
