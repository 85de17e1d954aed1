"""Recipes for the Fourier transform and what follows it."""

from functools import partial

import numpy as np

from goldnn.cases.generator.draft import Draft
from goldnn.cases.generator.recipes import recipe
from goldnn.graph import Tensor


@recipe("RFFT2D", "float32", (2, 4))
def rfft2d(d: Draft, x: Tensor) -> Tensor:
    lengths = [2 ** d.between(0, 4), 2 ** d.between(1, 7)]
    return d.apply("rfft2d", x, d.ints(lengths), out=Tensor(np.dtype(np.complex64)))


def _of_complex(op: str, d: Draft) -> Tensor:
    real, imaginary = d.random((2, *d.shape(d.between(1, 3)))).data
    return d.apply(op, d.fed(Tensor.constant(real + np.complex64(1j) * imaginary)), out=Tensor(d.dtype))


for _name, _op in {"COMPLEX_ABS": "complex_abs", "REAL": "real_part", "IMAG": "imaginary_part"}.items():
    recipe(_name, "float32", None)(partial(_of_complex, _op))
