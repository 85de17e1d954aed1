"""Run pointwise_tb.v under Icarus Verilog, on the first layer of a cut that it can compute.

goldnn cut model.tflite input.npy --format hex -o vectors
python examples/rtl/simulate.py vectors
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

TESTBENCH = Path(__file__).with_name("pointwise_tb.v")
CLAMP = "output = min(max(result, clamp_min), clamp_max)"


def fits(layer: dict[str, Any]) -> bool:
    """Whether it is a plain 1x1 convolution from int8 to int8, with the testbench's rounding and widths."""
    if layer["computes"] != "conv" or not layer["formula"] or layer["rule"].split("/")[0] != "two-step":
        return False
    geometry = layer["geometry"]
    arrays = layer["arrays"]
    is_pointwise = {*geometry["kernel"], *geometry["stride"], geometry["groups"]} == {1}
    is_padded = any(geometry["padding_before"] + geometry["padding_after"])
    types = {(arrays[name]["bits"], arrays[name]["signed"]) for name in ("input", "weights", "output")}
    has_plain_steps = {"accumulator = sum + bias", CLAMP} <= {*layer["formula"]}
    has_words = arrays["bias"]["bits"] == arrays["accumulator"]["bits"] == 32
    return is_pointwise and not is_padded and types == {(8, True)} and has_plain_steps and has_words


def simulate(folder: Path, layer: dict[str, Any]) -> int:
    *pixels, inputs = layer["arrays"]["input"]["shape"]
    sizes = {"PIXELS": math.prod(pixels), "INPUTS": inputs, "OUTPUTS": layer["arrays"]["output"]["shape"][-1]}
    parameters = [f"-Ppointwise_tb.{name}={size}" for name, size in sizes.items()]
    with tempfile.TemporaryDirectory() as build:
        program = Path(build, "pointwise.vvp")
        subprocess.run(["iverilog", "-g2012", *parameters, "-o", program, TESTBENCH], check=True)
        return subprocess.run(["vvp", program], cwd=folder / layer["name"]).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description="Check one pointwise layer in Icarus Verilog.")
    parser.add_argument("folder", type=Path, help="what goldnn cut --format hex wrote")
    folder = parser.parse_args().folder
    manifest_path = folder / "manifest.json"
    if not shutil.which("iverilog"):
        parser.error("Icarus Verilog is not installed")
    if not manifest_path.is_file():
        parser.error(f"there is no {manifest_path}")
    manifest = json.loads(manifest_path.read_text())
    layer = next(filter(fits, manifest["layers"]), None)
    if manifest["format"] != "hex" or layer is None:
        parser.error(f"{folder} has no hex files of an int8 1x1 convolution under the rule two-step")
    print(f"simulating {layer['name']}", flush=True)
    return simulate(folder, layer)


if __name__ == "__main__":
    sys.exit(main())
