"""The hypothesis that a result holds another tensor's values: outputs are swapped, or an operator never ran."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.replay import run_nodes
from goldnn.diagnose.segments import Segment
from goldnn.diagnose.verdict.evidence import Evidence
from goldnn.diagnose.verdict.symptoms.hypothesis import Change, Hypothesis, Site
from goldnn.errors import Error
from goldnn.graph import Tensor

_BITS_OF_A_TENSOR = 4
_NEARLY_EQUAL_SHARE = 0.9


def other_tensor(segments: Sequence[Segment], site: Site) -> Iterator[Hypothesis]:
    if not site.is_stored:
        return
    operands = [tensor for tensor in site.evidence.segment.nodes[site.position].operands if tensor.value is None]
    for tensor in operands:
        which = "" if tensor.index is None else f", {_number(tensor)}"
        description = f"it holds the values of its input{which}, as if it never ran"
        yield from _holding(site, site.evidence.values[tensor], description, bits=0)
    if site.is_shown:
        segment = site.evidence.segment
        shape = site.evidence.to_user_layout(site.result).shape
        for tensor, values in _others(segments, site):
            if tensor.index is not None and values.size == site.result.size:
                when = " in another run" if tensor is segment.user_tensor(site.out) else ""
                held = segment.from_user_layout(site.out, values.reshape(shape))
                yield from _holding(site, held, f"it holds the values of {_number(tensor)}{when}", _BITS_OF_A_TENSOR)


def _number(tensor: Tensor) -> str:
    """Without its name, which a converter may have made very long."""
    return replace(tensor, name="").label


def _holding(site: Site, values: Array, description: str, bits: float) -> Iterator[Hypothesis]:
    result = site.result
    if values.size != result.size or (values.dtype.kind in "fc") != (result.dtype.kind in "fc"):
        return
    if values.dtype.itemsize == result.dtype.itemsize:
        values = np.ascontiguousarray(values).view(result.dtype)
    if not site.is_shown or values.dtype.kind == "f" or values.flat[-1] == site.evidence.actual.flat[-1]:
        yield Hypothesis("other tensor", description, Change(then=partial(_in_place_of, values)), bits)


def _in_place_of(other: Array, values: Array) -> Array:
    return other.reshape(values.shape)


def _others(segments: Sequence[Segment], site: Site) -> Iterator[tuple[Tensor, Array]]:
    """What the device had in earlier tensors and in other runs, and should have had in other wrong ones.

    The tensors are the user's, in their own layouts.
    """
    evidence = site.evidence
    size = site.result.size
    for values in (evidence.values, evidence.segment.operands):
        # A later tensor may be a mere copy of this one.
        yield from takewhile(lambda entry: entry[0] is not site.out, values.items())
    for other in segments:
        for tensor, expected in other.expected.items():
            if expected.size != size or (other is evidence.segment and tensor is site.out):
                continue
            for version in _versions(other, tensor, evidence):
                yield other.user_tensor(tensor), other.to_user_layout(tensor, version)


def _versions(other: Segment, tensor: Tensor, evidence: Evidence) -> Iterator[Array]:
    profile = evidence.arithmetic.profile
    if other.operands is not evidence.segment.operands and other.is_reproduced(profile):
        yield other.actual[tensor]
    if other.is_identical:
        return
    right = [other.expected[tensor], other.golden[tensor]]
    if _resembles(evidence.to_user_layout(evidence.actual), *(other.to_user_layout(tensor, each) for each in right)):
        yield from right
        with suppress(Error):
            yield run_nodes(other.nodes, other.operands, profile)[tensor]


def _resembles(actual: Array, *others: Array) -> bool:
    distances = (
        abs(actual.reshape(-1) - other.reshape(-1).astype(np.complex64))
        for other in others
        if other.size == actual.size
    )
    return any(np.mean(each <= 1) > _NEARLY_EQUAL_SHARE for each in distances)
