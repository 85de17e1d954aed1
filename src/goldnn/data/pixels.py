"""An image file's pixels, as a viewer shows them.

Pillow decodes them. For some depths and encodings it gives wrong pixels with no error, and those are corrected or
refused here.
"""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from goldnn.arithmetic import Array
from goldnn.data.framing import Placement
from goldnn.errors import InputError, located
from goldnn.files import PathLike, naming

_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIXTEEN_BIT_FORMATS = ("PNG", "PPM", "JPEG2000")  # whose deep grey Pillow spreads over 0..65535
_PNG_WHITE = {"L;2": 0b11, "L;4": 0b1111}  # by Pillow's raw mode

# Values of TIFF's tags.
_WHITE_IS_ZERO = 0  # PhotometricInterpretation
_YCBCR = 6  # PhotometricInterpretation
_UNSIGNED = 1  # SampleFormat
_UNCOMPRESSED = 1  # Compression
_PLANAR = 2  # PlanarConfiguration
_LOW_BIT_FIRST = 2  # FillOrder
_PREMULTIPLIED = 1  # ExtraSamples

_UNKNOWN_RANGE = "its pixels are floats, or signed or 32-bit integers, of unknown range"


def read_image(path: PathLike, mode: str) -> Image.Image:
    """Upright, in one of Pillow's 8-bit modes."""
    with naming(path), located(path), Path(path).open("rb") as file:
        try:
            return _converted(_decoded(Image.open(file)), mode)
        except UnidentifiedImageError:
            raise InputError("it is no image of a format that goldnn reads", fix="save it as PNG") from None
        except InputError:
            raise
        except Exception as error:  # each of Pillow's decoders has its own ways to fail on a damaged file
            raise InputError(f"cannot read the image: {str(error) or type(error).__name__}") from error


def placed_pixels(image: Image.Image, placement: Placement, fill: int) -> Array:
    """uint8 [height, width, channels]. Pixels that the image does not cover are an opaque grey of `fill`."""
    left, top, right, bottom = placement.target
    placed = image.resize((right - left, bottom - top), Image.Resampling.BILINEAR, placement.source)
    if placed.size != placement.input:
        canvas = Image.new("L", placement.input, fill).convert(image.mode)
        canvas.paste(placed, (left, top))
        placed = canvas
    return np.atleast_3d(np.asarray(placed))


def _decoded(image: Image.Image) -> Image.Image:
    """Upright, with 8 bits for each channel."""
    if image.format == "EPS":
        raise _refusal("it is a PostScript program, which would have to be executed")
    if image.format == "TIFF":
        _check_tiff(image)
    if image.format == "PNG":
        _widen_transparent_color(image)
    image.load()  # which turns a TIFF, and drops its tag
    # Pillow's `exif_transpose` also rewrites the other tags, and fails on one that a camera got wrong.
    turn = _TURNS.get(image.getexif().get(Tag.Orientation, 1))
    if image.mode.startswith(("I", "F")):
        image = _narrowed(image)
    return image if turn is None else image.transpose(turn)


def _check_tiff(image: Any) -> None:
    tags = image.tag_v2
    photometric = tags.get(Tag.PhotometricInterpretation)
    bits = max(tags.get(Tag.BitsPerSample, [1]))
    if bits > 16 or {*tags.get(Tag.SampleFormat, [])} - {_UNSIGNED}:
        raise _refusal(_UNKNOWN_RANGE)
    if photometric is None:
        raise _refusal("it does not say whether 0 is black or white")
    if tags.get(Tag.Compression, _UNCOMPRESSED) != _UNCOMPRESSED:
        return
    # Without compression, Pillow does not call libtiff. It then takes any separate plane for plain bytes.
    has_plain_bytes = (
        bits == 8
        and photometric != _WHITE_IS_ZERO
        and tags.get(Tag.FillOrder) != _LOW_BIT_FIRST
        and _PREMULTIPLIED not in tags.get(Tag.ExtraSamples, [])
    )
    if tags.get(Tag.PlanarConfiguration) == _PLANAR and not has_plain_bytes:
        raise _refusal(f"its {bits}-bit samples lie in uncompressed planes, which Pillow misreads")
    if photometric == _YCBCR:
        raise _refusal("it is uncompressed YCbCr, which Pillow may misread")


def _widen_transparent_color(image: Any) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but older releases leave the transparent color at the file's depth."""
    if "transparency" not in image.info:
        return
    *_, raw_mode = image.tile[0]
    if white := _PNG_WHITE.get(raw_mode):
        # Widening repeats a value's bits, so the low ones are the file's, whether or not Pillow has widened it.
        image.info["transparency"] = (image.info["transparency"] & white) * (255 // white)
    elif raw_mode == "RGB;16B":
        raise InputError("one of its 16-bit colors stands for transparent", fix="save it with an alpha channel")


def _narrowed(image: Any) -> Image.Image:
    """Deep grey as its top 8 bits, where Pillow would clip it."""
    if image.format == "TIFF":
        bits = image.tag_v2[Tag.BitsPerSample][0]
    elif image.format in _SIXTEEN_BIT_FORMATS and image.mode != "F":
        bits = 16
    else:
        raise _refusal(_UNKNOWN_RANGE)
    levels = np.asarray(image)
    grey = (levels >> (bits - 8)).astype(np.uint8)
    if image.format == "TIFF" and image.tag_v2[Tag.PhotometricInterpretation] == _WHITE_IS_ZERO:
        grey = 255 - grey
    narrowed = Image.fromarray(grey)
    if "transparency" in image.info:
        narrowed.putalpha(Image.fromarray(levels != image.info["transparency"]))
    return narrowed


def _converted(image: Image.Image, mode: str) -> Image.Image:
    """What is transparent becomes white, unless the mode keeps it."""
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _refusal(problem: str) -> InputError:
    return InputError(problem, fix="save it as an 8-bit PNG")
