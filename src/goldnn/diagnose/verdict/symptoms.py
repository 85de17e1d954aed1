"""Naming a fault by the pattern of its wrong values.

A recognizer takes the evidence, and describes its symptom or gives None. Some look at where the wrong values lie.
Others guess what the device did, and check that the guess gives its values:

    expected   3  10  -4   7
    device    10  17   3  14      the guess "expected + 7" fits: a wrong zero point

To add a symptom, write its recognizer in `symptoms_by_position` or `symptoms_by_value`, and list it below.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from goldnn.diagnose.verdict import symptoms_by_position as by_position
from goldnn.diagnose.verdict import symptoms_by_value as by_value
from goldnn.diagnose.verdict.evidence import Evidence

# The first that fits is named, so the narrower explanations come first.
_RECOGNIZERS: list[tuple[str, Callable[[Evidence], str | None]]] = [
    ("not finite", by_value.not_finite),
    ("saturated", by_value.stuck_at_a_limit),
    ("constant", by_value.constant),
    ("128 off", by_value.sign_confusion),
    ("channel", by_position.bad_channels),
    ("layout", by_position.swapped_layout),
    ("border", by_position.bad_border),
    ("zero point", by_value.wrong_zero_point),
    ("scale", by_value.wrong_scale),
    ("saturated", by_value.saturated),
    ("clamp", by_value.missing_clamp),
    ("bias", by_value.wrong_bias),
]


@dataclass(frozen=True)
class Symptom:
    kind: str
    description: str


def recognize(evidence: Evidence) -> Symptom:
    if evidence.actual.shape != evidence.expected.shape:
        return Symptom("shape", f"the shape is {list(evidence.actual.shape)}, not {list(evidence.expected.shape)}")
    if not evidence.wrong_count:
        return Symptom("unknown", "the values are further off, on average, than rounding explains")
    if _has_one_real_scale(evidence):
        with np.errstate(all="ignore"):
            for kind, recognizer in _RECOGNIZERS:
                if description := recognizer(evidence):
                    return Symptom(kind, description)
    share = f"{evidence.wrong_count:,} of {evidence.wrong.size:,}"
    return Symptom("unknown", f"{share} values are wrong, in no known pattern")


def _has_one_real_scale(evidence: Evidence) -> bool:
    """The recognizers take all of a tensor's values for real numbers in one unit."""
    quantization = evidence.tensor.quantization
    return evidence.tensor.dtype.kind in "iuf" and not (quantization and quantization.per_channel)
