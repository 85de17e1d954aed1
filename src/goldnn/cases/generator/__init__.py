"""Seeded, valid models of one operator or a few, with inputs aimed at ties, clamps and extremes."""

from importlib import import_module
from pkgutil import iter_modules

from goldnn.cases.generator.assembly import GRAPH, case_name, catalogue, generate, operator_named
from goldnn.cases.generator.golden import golden_case, tolerances
from goldnn.cases.generator.recipes import RECIPES

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["GRAPH", "RECIPES", "case_name", "catalogue", "generate", "golden_case", "operator_named", "tolerances"]
