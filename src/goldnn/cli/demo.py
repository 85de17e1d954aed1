"""goldnn demo: the tutorial's files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from goldnn.cli.printing import fail_if, say

if TYPE_CHECKING:
    from goldnn.arithmetic import Array

_SHADES = " .+#"


def command(
    folder: Annotated[Path, Option("-o", "--output", metavar="DIR", help="Where to write the files.")] = Path("demo"),
) -> None:
    """Write the tutorial's files: a small CNN, its data and a faulty device. Then run the CNN."""
    import numpy as np

    from goldnn import Session, data
    from goldnn.demo import demo_files
    from goldnn.demo.drawings import CLASSES, SIZE

    files = demo_files()
    data.write_outputs("demo", ((folder / name, content) for name, content in files.items()))
    with np.load(folder / "samples.npz") as samples:
        inputs = samples["inputs"][: len(CLASSES), None]
    native = Session(folder / "model.tflite")
    reference = Session(folder / "model.tflite", engine="reference")
    outputs = [native.run(x)[0] for x in inputs]
    is_exact = np.array_equal(outputs, [reference.run(x)[0] for x in inputs])

    say("An int8 CNN looks at four drawings that it has not seen:\n")
    _show_drawings([native.inputs[0].dequantize(x)[0, ..., 0] for x in inputs])
    scores = [native.outputs[0].dequantize(output)[0] for output in outputs]
    say("".join(f"{CLASSES[each.argmax()]} {each.max():.2f}".center(SIZE) for each in scores).rstrip())
    say(f"\nThe native engine's bytes {'equal' if is_exact else 'DIFFER FROM'} the reference engine's.")
    say(f"The tutorial's files are in the folder {folder}.")
    fail_if(not is_exact)


def _show_drawings(drawings: "list[Array]") -> None:
    """Side by side, from brightness in 0..1. A character is twice as tall as it is wide."""
    for rows in zip(*(drawing[::2] for drawing in drawings), strict=True):
        levels = [min(int(len(_SHADES) * value), len(_SHADES) - 1) for row in rows for value in row]
        say("".join(_SHADES[level] for level in levels).rstrip())
