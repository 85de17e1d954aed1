import csv
from pathlib import Path

import numpy as np
import pytest
from classifiers import COLORS, saved_classifier, saved_image
from command_line import goldnn_command
from PIL import Image

import goldnn
from goldnn.evaluate.classes import Classes


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved_classifier(Path("model.tflite"), np.eye(3, dtype=int))
    Path("names.txt").write_text("red\nGreen\nsky blue\n")


def scored(*arguments):
    return goldnn_command("eval", "model.tflite", *arguments, "--json", "--jobs", 1)


@pytest.mark.parametrize(
    ("folders", "options"),
    [
        (["0", "1", "02"], []),
        (["RED", "green", "sky_blue"], ["--labels", "names.txt"]),
        (["n01", "n02", "n03"], []),
    ],
)
def test_labels_from_sub_folders(folders, options):
    for folder, color in zip(folders, COLORS, strict=True):
        saved_image(Path("photos", folder, "deeper", "a.PNG"), color)
    saved_image(Path("photos", folders[0], "wrong.png"), "blue")
    saved_image(Path("photos", ".thumbnails", "a.png"), "blue")
    report = scored("photos", *options).json
    assert (report["samples"], report["top1"], report["top5"]) == (4, 0.75, 1)


def test_a_few_names_are_not_numbered_by_guess():
    saved_image(Path("photos/green/a.png"), "green")
    assert "--labels" in scored("photos").err
    assert scored("photos", "--labels", "names.txt").json["top1"] == 1


@pytest.mark.parametrize(
    "table",
    [
        "a b.png,0\nsub/b.png,2\nc.png,1\n",
        "\ufeffMy data\r\n\r\nfile;label\r\na b.png;0\r\n;\r\nsub\\B.PNG;2,0\r\n./c.png;1\r\n",
        'label\tfile\nred\ta b.png\n"Sky Blue"\tsub/b.png\ngreen\tc.png',
        "id, image, Class, note\n7, a b.png, 0, fine\n8, sub/b.png, 2.0\n9, c.png, 1, \n",
        '"a b.png" 0\nsub/b.png 2\nc.png 1\n',
    ],
)
def test_labels_from_a_table_as_people_save_it(table):
    for name, color in {"a b.png": "red", "sub/b.png": "blue", "c.png": "red", "unlisted.png": "red"}.items():
        saved_image(Path("photos", name), color)
    Path("photos/labels.csv").write_bytes(table.encode())
    for data in (["photos"], ["photos/labels.csv"], ["photos", "--truth", "photos/labels.csv"]):
        report = scored(*data, "--labels", "names.txt").json
        assert (report["samples"], report["top1"], report["unreadable"]) == (3, 2 / 3, [])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a.png,0\na.png,1\n", "line 2: 'a.png' has both"),
        ("a.png,0\nb,1\n", "line 2: 'b' is not an image's file name"),
        ("a.png,0,1\n", "which column"),
        ("a.png,3\n", "the label 3 is not among"),
        ("a.png,-1\n", "such as '-1'"),
        ("a.png,0\nb.png,n/a\nc.png,2\n", "but 'n/a' is not"),
        ("a.png,cat\nb.png,Cat\nc.png,dog\n", "not one name for each of 3 classes"),
        ("a.png\n", "no row has both"),
        ("missing.png,0\n", "none of its samples can be read"),
    ],
)
def test_a_table_that_leaves_doubt(table, message):
    saved_image(Path("photos/a.png"), "red")
    Path("truth.csv").write_text(table)
    result = scored("photos", "--truth", "truth.csv")
    assert result.status == 2
    assert message in result.err


def test_unreadable_samples_are_listed_and_names_stay_text():
    for number in range(40):
        saved_image(Path(f"photos/{number}.png"), "green")
    saved_image(Path('photos/=1+1,"x".png'), "red")
    Path("photos/broken.jpg").write_text("no image")
    Path("names.txt").write_text("@red\n007\nblue")
    result = goldnn_command("eval", "model.tflite", "photos", "--labels", "names.txt", "--csv", "rows.csv", "-j2")
    assert result.status == 0
    assert "41 samples" in result.out
    assert "broken.jpg: it is no image" in result.out
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    texts = [(row["name"], row["prediction_name"]) for row in (rows[0], *rows[-2:])]
    assert texts == [("0.png", "'007"), ('\'=1+1,"x".png', "'@red"), ("broken.jpg", "")]


NO_PICTURES = {".bufr", ".grib", ".h5", ".hdf", ".mpeg", ".mpg", ".pdf", ".ps"}


def test_no_file_leaves_a_data_set_in_silence():
    endings = {*Image.registered_extensions(), ".heic", ".jxl", ".dng"} - NO_PICTURES
    for ending in [*endings, ".unheard", ""]:
        saved_image(Path(f"photos/0/a{ending.upper()}"), "red")
    Path("photos/0/a.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(64))
    report = scored("photos").json
    assert (report["samples"], report["top1"]) == (len(endings) - 1, 1)
    assert [sample["name"] for sample in report["unreadable"]] == ["0/a.HEIC"]
    assert report["passed_over"] == {".unheard": 1, "": 1}
    assert "passed over 2 files" in goldnn_command("eval", "model.tflite", "photos", "-j1").out


@pytest.mark.parametrize("ending", [".jfif", ".avif", ".jp2", ".tga", ".rgb"])
def test_run_and_tables_take_the_same_images(ending):
    Image.new("RGB", (4, 3), COLORS["blue"]).save(name := f"a{ending}")
    Path("truth.csv").write_text(f"{name},2")
    assert scored("truth.csv").json["top1"] == 1
    result = goldnn_command("run", "model.tflite", name, "--engine", "reference", "--json")
    np.testing.assert_allclose(result.json["outputs"][0]["values"], [COLORS["blue"]], atol=2)


def test_a_raw_frame_may_have_the_ending_of_an_sgi_image():
    Path("frame.rgb").write_bytes(bytes([1, 218, 3]))
    result = goldnn_command("run", "model.tflite", "frame.rgb", "--engine", "reference", "--json")
    assert result.json["outputs"][0]["values"] == [[1, 218, 3]]


def test_the_results_do_not_overwrite_the_labels():
    saved_image(Path("photos/a.png"), "red")
    Path("photos/labels.csv").write_text("a.png,0")
    assert "would destroy" in scored("photos", "--csv", "photos/labels.csv").err


def test_a_float_model_is_not_compared_on_other_values():
    saved_image(Path("photos/a.png"), "red")
    saved_classifier(Path("float.tflite"), np.eye(3, dtype=int), quantized=False)
    assert "--mean and --std" in scored("photos", "--against", "float.tflite").err
    assert scored("photos", "--against", "float.tflite", "--std", "2").json["agreement"] == 1


@pytest.mark.parametrize("spelling", ["{}", "{:.1f}", "{:.6f}", "{:.1E}", "{:.18e}"])
def test_class_numbers_in_any_spelling_are_not_sorted_as_names(spelling):
    numbers = {spelling.format(number): number for number in range(12)}
    assert Classes(12).numbered(numbers.keys()) == (numbers, "class numbers")


@pytest.mark.parametrize("words", [{"2.000", "10.000"}, {"2.5", "10.5"}])
def test_other_numbers_are_refused(words):
    with pytest.raises(goldnn.InputError, match="not plainly whole numbers"):
        Classes(2).numbered(words)
