"""The result of `cut` and `expose`, and its files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from goldnn.arithmetic import Array, Profile
from goldnn.data import npy_bytes, write_outputs
from goldnn.diagnose.report.report import Report
from goldnn.files import PathLike
from goldnn.formats import ModelFile
from goldnn.graph import Origin


@dataclass(frozen=True, eq=False)
class Reproducer:
    model: bytes
    """A .tflite or .onnx file."""
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    """The golden ones."""
    operators: Sequence[Origin]
    """As the original model numbers them."""
    arithmetic: Profile
    report: Report | None = None
    """What the back end makes of it, if there was one."""
    runs: range = range(1)
    """Which of the original's runs it has. With several, its inputs and outputs have a leading axis for them."""

    def paths(self, folder: PathLike) -> list[Path]:
        names = [f"model{ModelFile(self.model).format.suffix}"]
        for stem in self._arrays():
            names += [f"{stem}.npy", f"{stem}.bin"]
        return [Path(folder, name) for name in names]

    def save(self, folder: PathLike) -> None:
        """Write model.tflite or model.onnx, and each input_N and output_N as .npy and as raw .bin."""
        write_outputs("cut", zip(self.paths(folder), self._contents(), strict=True))

    def _arrays(self) -> dict[str, Array]:
        inputs = {f"input_{position}": array for position, array in enumerate(self.inputs)}
        outputs = {f"output_{position}": array for position, array in enumerate(self.outputs)}
        return inputs | outputs

    def _contents(self) -> Iterator[bytes]:
        """In the order of `paths`."""
        yield self.model
        for array in self._arrays().values():
            yield npy_bytes(array)
            yield array.tobytes()
