"""An image file's pixels, as a viewer shows them."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import InputError
from goldnn.files import PathLike, naming

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})

_TURNS = {  # by EXIF orientation
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def read_pixels(path: PathLike, mode: str, width: int | None, height: int | None) -> Array:
    """uint8 [height, width, channels]."""
    from PIL import Image, UnidentifiedImageError

    with naming(path), Path(path).open("rb") as file:
        try:
            image = _converted(_upright(Image.open(file)), mode)
        except UnidentifiedImageError:
            raise InputError("it is no image of a known format").at(path) from None
        except (ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"cannot read the image: {error}").at(path) from error
    resized = image.resize((width or image.width, height or image.height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(resized))


def _upright(image: "Image") -> "Image":
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on one that a camera got wrong."""
    from PIL.ExifTags import Base
    from PIL.Image import Transpose

    image.load()  # which turns a TIFF, and drops its tag
    turn = _TURNS.get(image.getexif().get(Base.Orientation, 1))
    return image.transpose(Transpose[turn]) if turn else image


def _converted(image: "Image", mode: str) -> "Image":
    """What a viewer shows: deep grey is scaled where Pillow would clip it, and what is transparent is white."""
    from PIL import Image

    if image.mode == "F" or (image.mode, image.format) == ("I", "TIFF"):
        raise ValueError("its pixels are floats or signed integers, of unknown range")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)
