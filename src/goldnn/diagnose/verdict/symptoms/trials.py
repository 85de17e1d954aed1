"""Replaying every hypothesis at every node of a faulty segment, under one arithmetic."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from goldnn.arithmetic import Array
from goldnn.diagnose.segments import Segment
from goldnn.diagnose.verdict.evidence import Evidence
from goldnn.diagnose.verdict.symptoms import of_layers, of_quantization, of_results, of_windows
from goldnn.diagnose.verdict.symptoms.hypothesis import Budget, Hypothesis, Site
from goldnn.diagnose.verdict.symptoms.other_tensors import other_tensor

Source: TypeAlias = Callable[[Site], Iterator[Hypothesis]]

# Where several give the device's values, the first is named, so the more specific come first.
SOURCES: tuple[Source, ...] = (
    of_results.other_sign,
    of_results.layout,
    of_quantization.usual_clamps,
    of_quantization.output_zero_point,
    of_results.bad_bit,
    of_layers.usual_biases,
    of_layers.accumulator,
    of_layers.multipliers,
    of_windows.padding_value,
    of_windows.padding_side,
    of_windows.flipped_kernel,
    of_results.shift,
    of_quantization.operand_zero_points,
    of_quantization.output_scale,
    of_quantization.operand_scales,
    of_quantization.any_clamp,
    of_layers.any_bias,
)


class Match(NamedTuple):
    """A hypothesis that gives the device's values."""

    hypothesis: Hypothesis
    site: Site
    spare_bits: float
    """How much less it takes to state than the wrong values take to list. With few, it may fit by chance."""


def matches(evidence: Evidence, segments: Sequence[Segment], budget: Budget) -> Iterator[Match]:
    """The first of each source at each site, for as long as the budget lasts."""
    sites = _sites(evidence, budget)
    sources: tuple[Source, ...] = (of_results.constant, partial(other_tensor, segments), *SOURCES)
    # Hypotheses about the shown result come first: they are cheap, and have the best estimates.
    for chosen in ([site for site in sites if site.is_shown], [site for site in sites if not site.is_shown]):
        for source in sources:
            for site in chosen:
                for hypothesis, replayed in replays(site, source):
                    if evidence.is_given_by(replayed):
                        yield Match(hypothesis, site, evidence.bits() - hypothesis.bits)
                        break


def replays(site: Site, source: Source) -> Iterator[tuple[Hypothesis, Array]]:
    for hypothesis in source(site) if site.budget.left >= 0 else ():
        if (replayed := site.replay(hypothesis.change)) is not None:
            yield hypothesis, replayed
        if site.budget.left < 0:
            return


def _sites(evidence: Evidence, budget: Budget) -> list[Site]:
    """From the last node back."""
    sites = []
    for position, node in enumerate(evidence.segment.nodes):
        for out in node.outputs:
            is_another_result = out in evidence.segment.actual and out is not evidence.tensor
            if not is_another_result and out.dtype.kind in "iuf" and evidence.values[out].size:
                sites.append(Site(evidence, position, out, budget))
    return sites[::-1]
