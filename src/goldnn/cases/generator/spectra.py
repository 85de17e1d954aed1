"""Recipes for the Fourier transform and what follows it."""

from functools import partial

import numpy as np

from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.cases.generator.recipes import recipe
from goldnn.graph import Tensor


@recipe("RFFT2D", "float32", (2, 4))
def rfft2d(builder: CaseBuilder, x: Tensor) -> Tensor:
    lengths = [2 ** builder.between(0, 4), 2 ** builder.between(1, 7)]
    return builder.apply("rfft2d", x, builder.ints(lengths), out=Tensor(np.complex64))


def _of_complex(op: str, builder: CaseBuilder) -> Tensor:
    real, imaginary = builder.random((2, *builder.shape(builder.between(1, 3)))).data
    return builder.apply(
        op, builder.as_input(Tensor.constant(real + np.complex64(1j) * imaginary)), out=Tensor(builder.dtype)
    )


for _name, _op in {"COMPLEX_ABS": "complex_abs", "REAL": "real_part", "IMAG": "imaginary_part"}.items():
    recipe(_name, "float32", None)(partial(_of_complex, _op))
