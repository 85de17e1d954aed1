"""Rounding, as data: fixed-point primitives, rules, and the profiles that choose among them."""

from typing import TYPE_CHECKING

from goldnn.arithmetic.fixed_point import Array, round_away
from goldnn.lazy import lazy_exports

if TYPE_CHECKING:
    from goldnn.arithmetic.folds import Folds
    from goldnn.arithmetic.formulas import Formula
    from goldnn.arithmetic.profiles import PROFILES, Profile
    from goldnn.arithmetic.rescale import Rescale
    from goldnn.arithmetic.rules import Rule
else:
    _HOMES = {
        "PROFILES": "profiles",
        "Folds": "folds",
        "Formula": "formulas",
        "Profile": "profiles",
        "Rescale": "rescale",
        "Rule": "rules",
    }
    __getattr__ = lazy_exports(__name__, _HOMES)

__all__ = ["PROFILES", "Array", "Folds", "Formula", "Profile", "Rescale", "Rule", "round_away"]
