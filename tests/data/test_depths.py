"""Images of every depth and encoding, written here from the formats' specifications: each is read right or refused."""

import itertools
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import goldnn
from goldnn.data.pixels import read_image

WHITE_IS_ZERO = 0
BLACK_IS_ZERO = 1
RGB = 2
CMYK = 5
YCBCR = 6
UNSIGNED = 1
SIGNED = 2
FLOAT = 3
UNCOMPRESSED = 1
DEFLATE = 8
CHUNKY = 1
PLANAR = 2

# Thirds are whole at every even depth. Eight in a row fill whole bytes.
SHADES = np.array([[0, 1, 2, 3, 3, 1, 0, 2], [2, 2, 0, 1, 3, 0, 1, 3]]) / 3
COLORS = np.dstack([SHADES, SHADES[::-1], 1 - SHADES])
GREYS = np.dstack([SHADES] * 3)


def packed(samples, bits, order, kind):
    if kind == FLOAT:
        return samples.astype(f"{order}f{bits // 8}").tobytes()
    # The low bits differ from the high ones, so that a wrong byte order shows.
    levels = np.rint(samples * (2**bits - 1)).astype(np.int64) ^ (2 ** max(bits - 9, 0) - 1)
    if bits in (8, 16, 32):
        return (levels - (kind == SIGNED) * 2 ** (bits - 1)).astype(f"{order}u{bits // 8}").tobytes()
    return np.packbits(levels.reshape(-1, 1) >> np.arange(bits)[::-1] & 1).tobytes()


def tiff(photometric, bits, order="<", kind=UNSIGNED, compression=UNCOMPRESSED, planar=CHUNKY):
    to_ycbcr = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
    samples = {
        WHITE_IS_ZERO: 1 - SHADES[..., None],
        RGB: COLORS,
        CMYK: np.dstack([1 - COLORS, 0 * SHADES]),
        YCBCR: np.clip(COLORS @ to_ycbcr.T + [0, 128 / 255, 128 / 255], 0, 1),
    }.get(photometric, SHADES[..., None])
    height, width, channels = samples.shape
    strips = [
        packed(plane, bits, order, kind) for plane in (samples.transpose(2, 0, 1) if planar == PLANAR else [samples])
    ]
    strips = [zlib.compress(strip) if compression == DEFLATE else strip for strip in strips]
    starts = [*itertools.accumulate(map(len, strips), initial=8)]
    tags = {
        256: [width],
        257: [height],
        258: [bits] * channels,
        259: [compression],
        262: [photometric],
        273: starts[:-1],
        277: [channels],
        278: [height],
        279: [*map(len, strips)],
        284: [planar],
        339: [kind] * channels,
        530: [1, 1] if photometric == YCBCR else [None],
    }
    body = b"".join(strips)
    entries = []
    for tag, values in tags.items():
        if values == [None]:
            continue
        field = struct.pack(f"{order}{len(values)}H", *values).ljust(4, b"\0")
        if len(field) > 4:
            body, field = body + field, struct.pack(f"{order}I", 8 + len(body))
        entries.append(struct.pack(f"{order}HHI", tag, 3, len(values)) + field)
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "image").write_bytes(content)
        return np.asarray(read_image(tmp_path / "image", "RGB"))

    return read


@pytest.mark.parametrize("compression", [UNCOMPRESSED, DEFLATE])
@pytest.mark.parametrize(("photometric", "bits"), [(BLACK_IS_ZERO, 12), (BLACK_IS_ZERO, 16), (WHITE_IS_ZERO, 16)])
def test_deep_grey_tiffs(photometric, bits, compression, read):
    np.testing.assert_array_equal(read(tiff(photometric, bits, compression=compression)), np.rint(GREYS * 255))


@pytest.mark.parametrize("photometric", [WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, CMYK, YCBCR])
def test_no_tiff_is_misread(photometric, read):
    depths = [(bits, UNSIGNED) for bits in (2, 4, 8, 10, 12, 14, 16, 32)]
    depths += [(8, SIGNED), (16, SIGNED), (32, SIGNED), (16, FLOAT), (32, FLOAT), (64, FLOAT)]
    expected = 255 * (GREYS if photometric in (WHITE_IS_ZERO, BLACK_IS_ZERO) else COLORS)
    right = []
    wrong = []
    for (bits, kind), order, compression, planar in itertools.product(
        depths, "<>", (UNCOMPRESSED, DEFLATE), (CHUNKY, PLANAR)
    ):
        variant = (bits, order, kind, compression, planar)
        try:
            error = np.abs(read(tiff(photometric, *variant)) - expected).max()
        except goldnn.InputError:
            continue
        (right if error < (2.5 if photometric == YCBCR else 0.5) else wrong).append(variant)
    assert wrong == []
    assert (8, "<", UNSIGNED, DEFLATE, CHUNKY) in right


def test_a_tiff_that_does_not_say_which_end_is_white_is_refused(read):
    with pytest.raises(goldnn.InputError, match="black or white"):
        read(tiff(None, 8))


@pytest.mark.parametrize("top", [15, 255, 1023, 4095, 65535])
@pytest.mark.parametrize(("magic", "samples", "expected"), [("P5", SHADES, GREYS), ("P6", COLORS, COLORS)])
def test_netpbm_is_scaled_by_its_own_maximum(magic, samples, expected, top, read):
    levels = np.rint(samples * top).astype(">u2" if top > 255 else "u1")
    np.testing.assert_array_equal(read(f"{magic} 8 2 {top}\n".encode() + levels.tobytes()), np.rint(expected * 255))


def png(samples, bits, transparent):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    color_type = 2 if samples.ndim == 3 else 0
    rows = b"".join(b"\0" + packed(row, bits, ">", UNSIGNED) for row in samples)
    key = np.rint(transparent * (2**bits - 1)).astype(np.int64) ^ (2 ** max(bits - 9, 0) - 1)
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", 8, 2, bits, color_type, 0, 0, 0),
        b"tRNS": np.array(key, ">u2").tobytes(),
        b"IDAT": zlib.compress(rows),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(itertools.starmap(chunk, chunks.items()))


@pytest.mark.parametrize(("samples", "bits"), [*((SHADES, bits) for bits in (2, 4, 8, 16)), (COLORS, 8)])
def test_a_pngs_transparent_color_is_white_at_any_depth(samples, bits, read):
    shown = np.broadcast_to(np.atleast_3d(samples), COLORS.shape)
    expected = np.where((shown == shown[0, 1]).all(axis=-1, keepdims=True), 1, shown)
    np.testing.assert_array_equal(read(png(samples, bits, samples[0, 1])), np.rint(expected * 255))


def test_a_transparent_color_that_8_bits_cannot_tell_from_others_is_refused(read):
    with pytest.raises(goldnn.InputError, match="stands for transparent"):
        read(png(COLORS, 16, COLORS[0, 1]))


def test_deep_jpeg_2000(tmp_path, read):
    Image.fromarray(np.rint(SHADES * 65535).astype(np.uint16)).save(tmp_path / "deep.jp2")
    np.testing.assert_array_equal(read((tmp_path / "deep.jp2").read_bytes()), np.rint(GREYS * 255))


@pytest.mark.parametrize("bits", [16, 32, -32])
def test_measurements_have_no_known_range(bits, read):
    cards = {"SIMPLE": "T", "BITPIX": bits, "NAXIS": 2, "NAXIS1": 8, "NAXIS2": 2}
    header = "".join(f"{key:8}= {value:>20}".ljust(80) for key, value in cards.items()) + "END"
    with pytest.raises(goldnn.InputError, match="unknown range"):
        read(header.ljust(2880).encode() + bytes(range(1, 241)) * 12)


def test_postscript_is_not_executed(read):
    with pytest.raises(goldnn.InputError, match="PostScript"):
        read(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 2\n%%EndComments\nshowpage\n")
