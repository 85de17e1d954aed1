"""The arguments and options that commands share."""

import inspect
import os
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from goldnn.errors import InputError

if TYPE_CHECKING:
    from goldnn.data import ImageOptions as ImageOptions

Model = Annotated[Path, Argument(metavar="MODEL", help="A .tflite or .onnx file.", show_default=False)]
Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="INPUT",
        help="Images or tensor files, in the model's order or as NAME=FILE. An extra leading axis is a sequence"
        " of runs. With none, seeded random data.",
        show_default=False,
    ),
]
Data = Annotated[
    Path,
    Argument(metavar="DATA", help="A folder of images, a CSV of them, or a .npy or .npz file.", show_default=False),
]
RealArrays = Annotated[bool, Option("--quantize", help="The arrays hold real numbers: convert them.")]
Shapes = Annotated[
    list[str] | None,
    Option("--shape", metavar="[NAME=]N,N...", help="Open sizes, in place of the model's own choice or 1. Repeatable."),
]
Signature = Annotated[str | None, Option("--signature", metavar="NAME", help="One of the model's named entry points.")]

Run = Annotated[int | None, Option("--run", min=0, metavar="N", help="One run of a sequence, counted from 0.")]

Engine = Annotated[
    Literal["native", "reference"], Option("--engine", help="Generated machine code, or the NumPy definitions.")
]
Threads = Annotated[int | None, Option("--threads", min=1, metavar="N", help="How many cores to use. By default, all.")]
Jobs = Annotated[
    int | None,
    Option("--jobs", "-j", "--threads", min=1, metavar="N", help="How many cores to use, with a process on each."),
]
Scheduler = Annotated[str | None, Option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster.")]
Arithmetic = Annotated[
    str | None,
    Option("--arithmetic", metavar="PROFILE", help="A profile's name or file. The default is the model's own."),
]
Seed = Annotated[int, Option("--seed", min=0, metavar="N", help="For all random data.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]

Backend = Annotated[
    str | None,
    Option(
        "--backend",
        metavar="NAME",
        help="litert (XNNPACK), litert-optimized, litert-reference, litert:PATH, tflm, onnxruntime, openvino,"
        " native, timvx:SDK or command:TEMPLATE.",
    ),
]
Timeout = Annotated[
    float, Option("--timeout", metavar="SECONDS", help="The back end's time limit for each load and each run.")
]


def _image_options(
    *,
    mean: Annotated[
        str | None,
        Option("--mean", metavar="M[,M,M]", help="Images become (pixel - mean) / std, with pixels in 0..255."),
    ] = None,
    std: Annotated[str | None, Option("--std", metavar="S[,S,S]", help="See --mean.")] = None,
    crop: Annotated[bool, Option("--crop", help="Crop images to their center, instead of stretching them.")] = False,
    crop_fraction: Annotated[
        float | None, Option("--crop-fraction", metavar="F", help="Crop, and keep only this share, such as 0.875.")
    ] = None,
    letterbox: Annotated[bool, Option("--letterbox", help="Fit whole images in, between black bars.")] = False,
    fill: Annotated[
        int | None, Option("--fill", metavar="N", help="Letterbox, with bars of this pixel value, such as 114.")
    ] = None,
    bgr: Annotated[bool, Option("--bgr", help="Blue comes first, in images and in --mean and --std.")] = False,
) -> None:
    """Only its parameters are used."""


def reads_images(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's parameter `images` by all the options for images. It gets those that the user gave."""
    signature = inspect.signature(command)
    shared = inspect.signature(_image_options).parameters

    @wraps(command)
    def gathering(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in shared}
        given = {name: value for name, value in values.items() if value is not shared[name].default}
        command(**arguments, images=given)

    parameters = [
        parameter
        for own in signature.parameters.values()
        for parameter in (shared.values() if own.name == "images" else [own])
    ]
    # Typer reads both the signature and the annotations.
    gathering.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathering


def protect(inputs: Iterable[Path | str | None], outputs: Iterable[Path | str | None]) -> None:
    """Refuse, before any work, an output that is one of the command's own inputs or another of its outputs."""
    sources = {_identity(Path(path)) for path in inputs if path}
    targets = set()
    for path in filter(None, outputs):
        identity = _identity(Path(path))
        if identity in sources:
            raise InputError("writing it would destroy an input of this command", fix="choose another name").at(path)
        if identity in targets:
            raise InputError("it is named for two outputs", fix="choose another name for one").at(path)
        targets.add(identity)


def _identity(path: Path) -> object:
    """The same for two names of one file, through links and on disks that ignore case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def check_profile_path(path: Path) -> None:
    """Refuse, before any work, a name under which a profile could not be written or used."""
    if path.suffix.lower() != ".toml":
        raise InputError("a profile's name must end in .toml, for --arithmetic to know it").at(path)
    if path.is_dir() or not path.parent.is_dir():
        raise InputError("cannot write it: " + ("it is a folder" if path.is_dir() else "no such folder")).at(path)
