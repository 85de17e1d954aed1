"""A detector's boxes, held against where they are by construction."""

from pathlib import Path

import numpy as np
import pytest
import tflite_files as files
from command_line import goldnn_command
from flatbuffers import flexbuffers
from manual import Page
from PIL import Image

# Center y, center x, height and width. The deltas are 0, so these are the boxes.
ANCHORS = [[0.5, 0.375, 0.25, 0.25], [0.125, 0.75, 0.25, 0.5]]
SCORES = [[[0, 0.1, 0.3, 0.9], [0, 0.6, 0.2, 0.05]]]


def saved_detector(**options):
    scales = dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 1.0)
    usual = {"num_classes": 3, "max_detections": 4, "max_classes_per_detection": 1, "nms_iou_threshold": 0.5}
    custom = flexbuffers.Dumps(scales | usual | {"nms_score_threshold": 0.25} | options)
    constants = [*map(files.constant, (np.zeros((1, 2, 4)), SCORES, ANCHORS))]
    tensors = [files.tensor([1, 8, 8, 3], "UINT8"), *constants, *(files.tensor() for _ in range(4))]
    detect = files.operator("TFLite_Detection_PostProcess", [1, 2, 3], [4, 5, 6, 7], custom=custom)
    Path("detector.tflite").write_bytes(files.model(files.subgraph(tensors, [0], [6, 4, 7, 5], detect)))


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved_detector()
    Image.new("RGB", (400, 200)).save("photo.png")
    Path("labels.txt").write_text("ant\nbee\ncat\n")


def run(*arguments):
    return goldnn_command("run", "detector.tflite", "--engine", "reference", *arguments)


def edges(facts):
    return [[box[edge] for edge in ("left", "top", "right", "bottom")] for box in facts["boxes"]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [[100, 75, 200, 125], [200, 0, 400, 50]]),
        (["--crop"], [[150, 75, 200, 125], [200, 0, 300, 50]]),
        (["--crop-fraction", 0.5], [[175, 87.5, 200, 112.5], [200, 50, 250, 75]]),
        (["--letterbox"], [[100, 50, 200, 150], [200, 0, 400, 0]]),  # the second lies in the upper bar
    ],
)
def test_boxes_are_in_the_images_pixels(options, expected):
    assert edges(run("photo.png", *options, "--json").json) == expected


def test_without_an_image_they_are_fractions():
    facts = run("--json", "--min-score", 0.7).json
    assert (facts["box_units"], edges(facts)) == ("fractions", [[0.25, 0.375, 0.5, 0.625]])


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        ({"max_classes_per_detection": 2}, [2, 0, 1, 1]),
        ({"max_classes_per_detection": 5}, [2, 0, 1, 1, 0, 2]),
        ({"use_regular_nms": True}, [2, 0, 1]),
        ({"nms_score_threshold": 0.95}, []),
    ],
)
def test_every_filled_slot_is_listed_and_no_other(options, classes):
    saved_detector(**options)
    assert [box["class"] for box in run("--json").json["boxes"]] == classes


@pytest.mark.parametrize("text", ["ant\nbee\ncat", "???\nant\nbee\ncat", "0  ant\n2  cat", "3: cat\n1: ant"])
def test_labels_as_detectors_come_with_them(text):
    Path("labels.txt").write_text(text)
    rows = run("photo.png", "--labels", "labels.txt").out.splitlines()[-2:]
    assert [" ".join(row.split()) for row in rows] == ["2 0.9000 100 75 200 125 cat", "0 0.6000 200 0 400 50 ant"]


def test_the_drawing_is_upright_and_outlines_the_box():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (200, 400)).save("turned.png", exif=exif)
    assert run("turned.png", "--draw", "boxes.png", "--min-score", 0.7).status == 0
    drawing = Image.open("boxes.png")
    assert (drawing.size, drawing.getbbox(), drawing.getexif().get(0x0112)) == ((400, 200), (100, 75, 200, 125), None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--draw out.png", "needs one image"),
        ("photo.png --draw out.txt", "must end in one of .png"),
        ("photo.png --draw photo.png", "destroy an input"),
        ("photo.png --draw out.png --labels few.txt", "run from 0 to 1, but the model has 3 classes"),
    ],
)
def test_refusals_write_nothing(arguments, message):
    Path("few.txt").write_text("ant\nbee")
    finished = run(*arguments.split())
    assert (finished.status, [*Path().glob("out*")]) == (2, [])
    assert message in finished.err


def test_the_examples_of_the_manual():
    assert Page("detection.md").failing_commands() == {}
