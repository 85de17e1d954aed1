"""The back end `timvx:SDK[,chip=NAME]`: each model is compiled as a program against the user's TIM-VX."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from goldnn.arithmetic import Array
from goldnn.backends.protocol import LoadedModel
from goldnn.backends.timvx_host import Program, Server
from goldnn.backends.timvx_sdk import DEFAULT_CHIP, Sdk
from goldnn.errors import InputError
from goldnn.formats import ModelFile, all_formats
from goldnn.graph import Shape
from goldnn.vx.delegate import delegate


@dataclass(frozen=True)
class TimVX:
    sdk: Sdk

    is_exclusive = True  # a board has one NPU, and each simulator takes 4 GiB

    @classmethod
    def named(cls, argument: str) -> Self:
        folder, has_chip, chip = argument.partition(",chip=")
        if not folder or (has_chip and not chip):
            raise InputError("the back end timvx needs an SDK", fix="write timvx:FOLDER or timvx:FOLDER,chip=NAME")
        return cls(Sdk.at(Path(folder), chip or DEFAULT_CHIP))

    @property
    def formats(self) -> tuple[str, ...]:
        return tuple(all_formats())

    def load(self, model: bytes) -> LoadedModel:
        graph = ModelFile(model).graph

        @lru_cache(maxsize=1)
        def prepared(*shapes: Shape) -> tuple[Server, Sequence[Shape]]:
            delegated = delegate(graph, shapes)
            return Program(self.sdk, [delegated.graph]).start(), delegated.output_shapes

        def run(inputs: Sequence[Array]) -> list[Array]:
            server, shapes = prepared(*(array.shape for array in inputs))
            return [*map(np.reshape, server.run(inputs), shapes)]

        prepared(*(tuple(size or 1 for size in tensor.usual_dims or ()) for tensor in graph.inputs))
        return run
