"""The settings that LiteRT's `CompiledModel` takes. Only the accelerators and the number of threads have an effect."""

import enum
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Self


class HardwareAccelerator(enum.IntFlag):
    CPU = 1
    GPU = 2
    NPU = 4


class CpuKernelMode(enum.IntEnum):
    """Every one gives REFERENCE's results."""

    DELEGATE = 0
    XNNPACK = 0
    REFERENCE = 1
    BUILTIN = 2


@dataclass
class CpuOptions:
    num_threads: int = 0
    """0 means the usable cores."""
    kernel_mode: CpuKernelMode | None = None
    enable_ynnpack: bool = False
    xnnpack_flags: int | None = None
    xnnpack_weight_cache_path: str = ""


class GpuOptions(SimpleNamespace):
    """Takes any settings."""


class Options:
    def __init__(
        self,
        hardware_accelerators: HardwareAccelerator = HardwareAccelerator.CPU,
        cpu_options: CpuOptions | None = None,
        gpu_options: GpuOptions | None = None,
    ) -> None:
        self.hardware_accelerators = hardware_accelerators
        self.cpu_options = cpu_options or CpuOptions()
        self.gpu_options = gpu_options or GpuOptions()

    @classmethod
    def create(cls) -> Self:
        return cls()


class Environment:
    """Tells LiteRT where its libraries are. goldnn needs none."""

    @classmethod
    def create(cls, options: object = None, **paths: str | None) -> Self:
        return cls()

    def close(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
