"""Rounding, as data: fixed-point primitives, rules, and the profiles that choose among them."""

from goldnn.arithmetic.fixed_point import Array, round_away
from goldnn.arithmetic.folds import Folds
from goldnn.arithmetic.formulas import Formula
from goldnn.arithmetic.profiles import PROFILES, Profile
from goldnn.arithmetic.rescale import Rescale
from goldnn.arithmetic.rules import Rule

__all__ = ["PROFILES", "Array", "Folds", "Formula", "Profile", "Rescale", "Rule", "round_away"]
