"""Which results of a broadcasting operator a kernel computes in whole vectors."""

import re

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.graph import Shape

# From the last axis to the first, a letter says which operand is repeated along it: a, b, or = for neither.
# An axis of one element has a dot, and goes with any stretch.
_FIVE_LOOPS = re.compile(r"[=.]*(a[a.]*[=.]*[b.]*|b[b.]*[=.]*[a.]*)?[=.]*")
"""The broadcasts that LiteRT's kernels unroll. They take any other element by element."""
_INNER_LOOP = re.compile(r"\.*(?:=[=.]*|(?P<splat>a[a.]*|b[b.]*))?")


def _repeated_operands(a: Shape, b: Shape) -> str:
    rank = max(len(a), len(b))
    letters = {(False, False): "=", (True, False): "a", (False, True): "b", (True, True): "."}
    pairs = zip(*((*shape[::-1], *[1] * (rank - len(shape))) for shape in (a, b)), strict=True)
    return "".join(letters[left == 1, right == 1] for left, right in pairs)


def first_runs(a: Shape, b: Shape) -> bool:
    """Whether `a` has a value for each result of the inner loop, and is no single value there.

    That loop is along the last axis of several results, among the axes that both operands have. A scalar has one.
    """
    shared_axes = max(min(len(a), len(b)), 1)
    return _repeated_operands(a, b)[:shared_axes].lstrip(".").startswith(("=", "b"))


def vector_loop(a: Shape, b: Shape, rule: Rule) -> tuple[Rule, Array]:
    """The rule whose `simd` is that of the inner loop for these operands, and the results that its vectors cover."""
    if rule.simd is None:
        return rule, np.array(False)
    axes = _repeated_operands(a, b)
    inner = _INNER_LOOP.match(axes)
    assert inner is not None
    simd = rule.splat if inner["splat"] and rule.splat else rule.simd
    covered = simd.covers(np.broadcast_shapes(a, b), inner.end())
    return rule.with_simd(simd), covered & bool(_FIVE_LOOPS.fullmatch(axes))
