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


@recipe("AudioSpectrogram", "float32", None)
def spectrogram(builder: CaseBuilder) -> Tensor:
    size = builder.pick(builder.between(2, 40), 256, 320)
    samples = builder.input((size + builder.between(0, 600), builder.pick(1, 1, 2, 3)), (-1, 1))
    stride = builder.between(1 + size // 4, 2 * size)
    return builder.apply("spectrogram", samples, window_size=size, stride=stride, squared=builder.chance())


@recipe("Mfcc", "float32", None)
def mfcc(builder: CaseBuilder) -> Tensor:
    shape = (builder.between(1, 2), builder.between(1, 9), builder.pick(builder.between(2, 40), 129, 257))
    powers = builder.input(shape, (0, builder.log_uniform(0.01, 1000)))
    rate = builder.pick(8000, 16000, 22050, 44100)
    highest = builder.pick(rate // 2, builder.between(1000, rate // 2))
    bands = builder.between(1, 64)
    lowest = builder.pick(0, 20, builder.between(0, 900))
    sample_rate = builder.input_or_constant(builder.ints([rate]), probability=0.2)
    return builder.apply(
        "mfcc", powers, sample_rate, lowest=lowest, highest=highest, bands=bands, coefficients=builder.between(1, bands)
    )


def _of_complex(op: str, builder: CaseBuilder) -> Tensor:
    real, imaginary = builder.random((2, *builder.shape(builder.between(1, 3)))).data
    return builder.apply(
        op, builder.as_input(Tensor.constant(real + np.complex64(1j) * imaginary)), out=Tensor(builder.dtype)
    )


for _name, _op in {"COMPLEX_ABS": "complex_abs", "REAL": "real_part", "IMAG": "imaginary_part"}.items():
    recipe(_name, "float32", None)(partial(_of_complex, _op))
