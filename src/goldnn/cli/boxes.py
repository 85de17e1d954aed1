"""The part of goldnn run that is about a detector's boxes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from goldnn import files
from goldnn.arithmetic import Array
from goldnn.cli.printing import say, table
from goldnn.data import Feed
from goldnn.data.detections import Detection, Detector
from goldnn.data.labels import read_detector_labels
from goldnn.errors import InputError


class Boxes:
    """It checks its arguments at once, before any file is written."""

    def __init__(self, detector: Detector, feeds: Sequence[Feed], labels: Path | None, drawing: Path | None) -> None:
        self._detector = detector
        self._names = read_detector_labels(labels, detector.classes) if labels else {}
        images = [feed for feed in feeds if feed.placement]
        self._image = images[0] if len(images) == 1 else None
        self._drawing = drawing
        self._found: list[Detection] = []
        if drawing:
            from goldnn.data.drawing import drawing_format  # Pillow is slow to import

            self._format = drawing_format(drawing)
            if self._image is None:
                raise InputError(f"--draw needs one image among the inputs, and there are {len(images)}")

    def read(self, results: Sequence[Array], least_score: float | None) -> None:
        found = self._detector.detections(results, self._image.placement if self._image else None, self._names)
        self._found = [each for each in found if least_score is None or each.score >= least_score]

    def draw(self) -> None:
        if self._drawing and self._image and self._image.path:
            from goldnn.data.drawing import drawn

            files.write(self._drawing, drawn(self._image.path, self._found, self._format))

    def facts(self) -> dict[str, Any]:
        boxes = [
            {
                "class": number,
                "label": label,
                "score": score,
                "left": left,
                "top": top,
                "right": right,
                "bottom": bottom,
            }
            for number, label, score, (left, top, right, bottom) in self._found
        ]
        return {"box_units": "pixels" if self._image else "fractions", "boxes": boxes}

    def show(self) -> None:
        units = f"the pixels of {self._image.path}" if self._image else "fractions of the input's size"
        say(f"\nboxes: {len(self._found)}, in {units}", bold=True)
        digits = 0 if self._image else 3
        rows = [
            (number, f"{score:.4f}", *(f"{edge:.{digits}f}" for edge in box), label)
            for number, label, score, box in self._found
        ]
        if rows:
            table(["class", "score", "left", "top", "right", "bottom", "label" if self._names else ""], rows)
