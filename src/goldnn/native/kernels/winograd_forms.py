"""The algebra of Winograd's F(m x m, 3x3), which takes (m + 2)^2 products for m^2 results instead of 9 m^2.

Along one axis, the three weights and the m results are the coefficients of polynomials, which are evaluated at m + 2
points. With inputs d and weights g:

    gain * results = output_transform(input_transform(d) * weight_transform(g))

For integers, the usual fractions are multiplied out into the `gain`. In two dimensions each transform runs along both
axes, and the gain is squared. The transforms work on numbers, arrays and a kernel's values alike.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from goldnn.native.ir import Value
from goldnn.native.ir.transcendental import multiply_add

Transform = Callable[..., Sequence[Any]]

KERNEL_SIDE = 3


def on_both_axes(transform: Transform, columns: Iterable[Iterable[Any]]) -> Iterator[Any]:
    """A grid's values, row by row, after the transform of every column and then of every row.

    It is lazy, so that a kernel loads and stores each value near its use.
    """
    halfway = [transform(*column) for column in columns]
    for row in zip(*halfway, strict=True):
        yield from transform(*row)


class Form(NamedTuple):
    """The transforms for one size of tile."""

    side: int
    """Of a tile of results."""
    input_transform: Transform
    weight_transform: Transform
    output_transform: Transform
    """In a whole form, every result takes its second operand, the product at the point 1, exactly once."""
    axis_gain: int

    @property
    def input_side(self) -> int:
        return self.side + KERNEL_SIDE - 1

    @property
    def points(self) -> int:
        """The products for one tile, input channel and output channel."""
        return self.input_side**2

    @property
    def gain(self) -> int:
        return self.axis_gain**2

    @property
    def lost_bits(self) -> int:
        """The factors 2 in the gain. They push as many of a sum's top bits out of its 32."""
        return (self.gain & -self.gain).bit_length() - 1

    @property
    def odd_inverse(self) -> int:
        """Modulo 2^32, multiplying by this divides by the rest of the gain."""
        return pow(self.gain >> self.lost_bits, -1, 2**32)


def _inputs_2(d0: Any, d1: Any, d2: Any, d3: Any) -> list[Any]:
    return [d0 - d2, d1 + d2, d2 - d1, d1 - d3]


def _weights_2(g0: Any, g1: Any, g2: Any) -> list[Any]:
    return [2 * g0, g0 + g1 + g2, g0 - g1 + g2, 2 * g2]


def _outputs_2(m0: Any, m1: Any, m2: Any, m3: Any) -> list[Any]:
    return [m0 + m1 + m2, m1 - m2 - m3]


def _plus(total: Any, factor: float, x: Any) -> Any:
    """total + factor * x, which a kernel rounds only once."""
    is_fused = isinstance(x, Value) and x.dtype.kind == "f"
    return multiply_add(x, factor, total) if is_fused else total + factor * x


def _at_both_signs(point: float, even: Any, odd: Any) -> list[Any]:
    """A polynomial at a point and at its negative, from its even terms and its odd ones over the point."""
    if isinstance(point, int):
        return [even + (term := point * odd), even - term]
    return [_plus(even, point, odd), _plus(even, -point, odd)]


class _SixPoints(NamedTuple):
    """F(4, 3) at the points 0, a, -a, b, -b and infinity."""

    a: float
    b: float
    weight_factors: tuple[float, float, float, float]
    """For 0, a, b and infinity: the gain, over the product of that point's distances from the other finite ones."""
    late_factor: int = 1
    """A part of the last of those that is left to the output transform."""

    def inputs(self, d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any) -> list[Any]:
        a, b = self.a, self.b
        even = _plus(d4, -(a**2), d2)
        odd = _plus(d3, -(a**2), d1)
        return [
            _plus(even, -(b**2), _plus(d2, -(a**2), d0)),
            *_at_both_signs(a, _plus(d4, -(b**2), d2), _plus(d3, -(b**2), d1)),
            *_at_both_signs(b, even, odd),
            _plus(_plus(d5, -(a**2), d3), -(b**2), odd),
        ]

    def weights(self, g0: Any, g1: Any, g2: Any) -> list[Any]:
        at_zero, at_a, at_b, at_infinity = self.weight_factors
        return [
            at_zero * g0,
            *_at_both_signs(self.a, at_a * (g0 + self.a**2 * g2), at_a * g1),
            *_at_both_signs(self.b, at_b * (g0 + self.b**2 * g2), at_b * g1),
            at_infinity * g2,
        ]

    def outputs(self, m0: Any, m1: Any, m2: Any, m3: Any, m4: Any, m5: Any) -> list[Any]:
        a, b = self.a, self.b
        even_a, odd_a = m1 + m2, m1 - m2
        even_b, odd_b = m3 + m4, m3 - m4
        return [
            m0 + even_a + even_b,
            _plus(a * odd_a, b, odd_b),
            _plus(a**2 * even_a, b**2, even_b),
            _plus(_plus(self.late_factor * m5, a**3, odd_a), b**3, odd_b),
        ]

    def form(self, axis_gain: int) -> Form:
        return Form(4, self.inputs, self.weights, self.outputs, axis_gain)


def _float_form(a: float, b: float) -> Form:
    spread = 2 * (b**2 - a**2)
    return _SixPoints(a, b, (1 / (a * b) ** 2, -1 / (a**2 * spread), 1 / (b**2 * spread), 1)).form(axis_gain=1)


F2 = Form(2, _inputs_2, _weights_2, _outputs_2, axis_gain=2)
"""At the points 0, 1, -1 and infinity."""
WHOLE_F4 = _SixPoints(1, 2, (6, -4, 1, 6), late_factor=4).form(axis_gain=24)
"""Without the late factor, a transformed weight would not fit in a word."""
FLOAT_F4 = _float_form(11 / 16, 23 / 16)
"""These points round several times less than whole ones do, and their powers are exact."""
