"""From a front end's graph to one that an engine can trust: validate, bind, specialize, simplify."""

from goldnn.passes.bind import bind, is_unfolded, rule_for, rule_key
from goldnn.passes.placement import with_sums_marked
from goldnn.passes.simplify import simplify
from goldnn.passes.specialize import specialize
from goldnn.passes.validate import missing_operators, validate

__all__ = [
    "bind",
    "is_unfolded",
    "missing_operators",
    "rule_for",
    "rule_key",
    "simplify",
    "specialize",
    "validate",
    "with_sums_marked",
]
