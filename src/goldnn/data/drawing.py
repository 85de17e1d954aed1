"""An image with boxes drawn on it."""

import colorsys
import io
import math
from collections.abc import Sequence
from pathlib import Path

from PIL import ImageDraw, ImageFont

from goldnn.data.detections import Detection
from goldnn.data.pixels import read_image
from goldnn.errors import InputError

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".webp": "WEBP"}
_SIDE_PER_LINE_WIDTH = 300
_SIDE_PER_TEXT_HEIGHT = 50
_LEAST_TEXT_HEIGHT = 11
_HUE_STEP = (math.sqrt(5) - 1) / 2  # so that neighbouring classes differ most


def drawing_format(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"a drawing's name must end in one of {', '.join(_FORMATS)}").at(path)
    return _FORMATS[path.suffix.lower()]


def drawn(source: Path, detections: Sequence[Detection], file_format: str) -> bytes:
    """The upright image as a file, with each box and its caption in its class's color. The best lie on top."""
    image = read_image(source, "RGB")
    pen = ImageDraw.Draw(image)
    side = max(image.size)
    font = ImageFont.load_default(max(side // _SIDE_PER_TEXT_HEIGHT, _LEAST_TEXT_HEIGHT))
    for number, label, score, box in reversed(detections):
        if not all(map(math.isfinite, box)):
            continue
        color = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * _HUE_STEP % 1, 0.7, 1))
        left, top, right, bottom = map(round, box)
        last_pixel = (max(right - 1, left), max(bottom - 1, top))
        pen.rectangle((left, top, *last_pixel), outline=color, width=max(side // _SIDE_PER_LINE_WIDTH, 1))
        caption = f" {label or number}: {score:.2f} "
        *_, caption_right, caption_bottom = pen.textbbox((left, top), caption, font)
        pen.rectangle((left, top, caption_right, caption_bottom), fill=color)
        pen.text((left, top), caption, "black", font)
    image.save(content := io.BytesIO(), file_format)
    return content.getvalue()
