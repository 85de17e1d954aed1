"""Each command, from the start of Python to its end, on a small and a large model of each format.

    python benchmarks/tools.py MODELS_FOLDER ONNX_FOLDER [--commands diff eval]

Times are seconds with an empty cache and then with a warm one, and those in brackets are CPU time of all processes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from peers import time_python, valid_input

import goldnn

SAMPLES = 200
BACKENDS = {".tflite": "litert", ".onnx": "onnxruntime"}
OTHER_PROFILES = {".tflite": "tflm", ".onnx": "onnxruntime-arm"}
COMMANDS = {
    "run": "run MODEL",
    "inspect": "inspect MODEL",
    "inspect --backend": "inspect MODEL --backend BACKEND",
    "diff --dumps": "diff MODEL --dumps DUMPS",
    "diff --backend": "diff MODEL --backend BACKEND",
    "eval": "eval MODEL SAMPLES",
    "eval --against": "eval MODEL SAMPLES --against OTHER",
    "export": "export MODEL -o FOLDER",
}


def placeholders(model, folder):
    """The dumps are those of a device that rounds by another profile."""
    other = OTHER_PROFILES[model.suffix]
    session = goldnn.Session(model, arithmetic=other)
    generator = np.random.default_rng(0)
    samples = np.concatenate([valid_input(session.inputs[0], generator) for _ in range(SAMPLES)])
    np.save(folder / "samples.npy", samples)
    np.savez(folder / "dumps.npz", **{str(index): array for index, array in session.trace(samples[:1]).items()})
    paths = {"MODEL": model, "DUMPS": folder / "dumps.npz", "SAMPLES": folder / "samples.npy", "FOLDER": folder}
    return paths | {"BACKEND": BACKENDS[model.suffix], "OTHER": other}


def cell(command, words, scratch):
    arguments = ["-m", "goldnn", *(words.get(word, word) for word in command.split())]
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (time_python(arguments, scratch / "bytecode", cache) for _ in range(2))
    return ", ".join(f"{spent.seconds:.2f} ({spent.cpu_seconds:.2f})" for spent in (cold, warm))


def print_tables(models, wanted, scratch):
    words = [placeholders(model, Path(tempfile.mkdtemp(dir=scratch))) for model in models]
    print("| Command |", " | ".join(model.stem for model in models), f"|\n|---|{'--:|' * len(models)}")
    for name, command in COMMANDS.items():
        if name.split()[0] in wanted:
            cell(command, words[0], scratch)  # writes the bytecode, which an installed package has
            print(f"| `{name}` |", " | ".join(cell(command, each, scratch) for each in words), "|", flush=True)
    if "probe" in wanted:
        print("\n| Back end | `probe` |\n|---|--:|")
        for backend in BACKENDS.values():
            probe = cell(f"probe --backend {backend} -o PROFILE", {"PROFILE": scratch / "device.toml"}, scratch)
            print(f"| {backend} | {probe} |", flush=True)


def main():
    names = [*dict.fromkeys(name.split()[0] for name in COMMANDS), "probe"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tflite_folder", type=Path)
    parser.add_argument("onnx_folder", type=Path)
    parser.add_argument("--commands", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    models = [options.tflite_folder / f"{name}.tflite" for name in ("kws_int8", "mobilenet_v2_int8")]
    models += [options.onnx_folder / f"{name}.onnx" for name in ("kws_qdq", "resnet18_qdq_int8")]
    with tempfile.TemporaryDirectory() as scratch:
        print_tables(models, options.commands, Path(scratch))


if __name__ == "__main__":
    main()
