"""The space of mock devices, and seeded draws from it."""

import random
from dataclasses import dataclass, fields

ROUNDINGS = ("up", "down", "away", "toward_zero", "even", "floor", "truncate")  # the first five name where ties go
LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
FAMILIES = (*LAYERS, "ADD", "SUB", "MUL", "AVERAGE_POOL_2D", "MEAN", "QUANTIZE")
TYPES = ("int8", "uint8")


class Brief:
    """A dataclass whose repr leaves out the fields that have their defaults."""

    def __repr__(self):
        values = [(field, getattr(self, field.name)) for field in fields(self)]
        shown = [f"{field.name}={value!r}" for field, value in values if value != field.default]
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, repr=False)
class Rule(Brief):
    """How one family computes. It reads the fields that concern it. The defaults are LiteRT's convolution."""

    multiplier: str = "fixed"  # or "float32" or "double", which form the product in that type and round once
    bits: int = 31
    cut: bool = False
    mantissa_saturates: bool = False  # one that rounds up to 2^bits loses 1, where others move to the next exponent
    stepwise: bool = False  # si·sw/so is rounded to float32 after each step, not only at the end
    shared_shift: bool = False  # every channel has the exponent of the largest multiplier
    first_rounding: str | None = "up"  # drops the mantissa's `bits`; None for one rounding
    rounding: str = "away"
    zero_point: str = "after"  # or "before" every rounding, or "between" the two
    bias_after: bool = False

    # Only LAYERS have an accumulator.
    accumulator: int = 32
    wraps: bool = False

    # "fraction": weights of 2^add_size·si/so, then one rounding.
    # "parts": weights of add_size·si/max(si), then the multiplier.
    # "rescaled": LiteRT's way, with operands shifted left by add_size and then multiplied.
    add: str = "rescaled"
    add_size: int = 20
    add_cut: bool = False

    # "divide": the exact quotient, rounded once.
    # "scale_then_divide": a mean's sum goes through the multiplier, and is then divided.
    # "mantissa": a multiplier of si/(so·count) with average_bits, and the rule's one or two roundings.
    # "fraction": the whole number 2^average_bits·si/(so·count), then one rounding.
    # "folded": LiteRT's mean, which divides the mantissa of si/so by the count.
    average: str = "divide"
    average_bits: int = 31
    average_cut: bool = False


@dataclass(frozen=True, repr=False)
class Spec(Brief):
    """A whole device."""

    rule: Rule = Rule()
    overrides: tuple = ()  # (operator or None, type or None, Rule); the first that matches replaces `rule`
    table: str = "litert"  # of LOGISTIC and TANH; or "piecewise" or "hard"
    refuses: tuple = ()  # operators, such as "MEAN", and types, such as "uint8"

    def rule_for(self, operator, dtype):
        """The rule for an operator whose first input has the type of this name."""
        matches = (rule for kind, of, rule in self.overrides if kind in (None, operator) and of in (None, dtype))
        return next(matches, self.rule)


LITERT_LIKE = Spec(
    overrides=(
        ("FULLY_CONNECTED", None, Rule(multiplier="double", first_rounding=None)),
        ("AVERAGE_POOL_2D", None, Rule(zero_point="before")),
        ("MEAN", None, Rule(average="folded")),
    )
)


class _Draws(random.Random):
    def __init__(self, seed, plain):
        super().__init__(seed)
        self.plain = plain

    def chance(self, share):
        return self.random() < share

    def reading(self, usual, *others):
        """One of the meanings that a description of hardware leaves open."""
        other = self.choice(others)
        return other if self.chance(0.35) and not self.plain else usual

    def multiplier(self):
        kind = self.choices(("fixed", "float32", "double"), (6, 2, 1))[0]
        rounding = self.choice(ROUNDINGS)
        zero_point = self.choice(("after", "before"))
        drawn = {"multiplier": kind, "first_rounding": None, "rounding": rounding, "zero_point": zero_point}
        if kind == "float32":
            drawn["stepwise"] = self.reading(False, True)
        if kind != "fixed":
            return drawn
        drawn["bits"] = self.choice((8, 15, 16, 24, 31)) if self.chance(0.3) else self.randint(8, 31)
        drawn["cut"] = self.chance(0.4)
        drawn["mantissa_saturates"] = not drawn["cut"] and self.reading(False, True)
        drawn["shared_shift"] = self.chance(0.35)
        if self.chance(0.45):
            drawn["first_rounding"] = self.reading("up", rounding, self.choice(ROUNDINGS))
            if zero_point == "before":
                drawn["zero_point"] = self.reading("between", "before")
        return drawn

    def sums(self):
        width = self.choices(
            (16, self.randint(17, 24), self.randint(25, 31), 32, self.randint(33, 64)), (1, 4, 2, 2, 2)
        )
        return {"bias_after": self.chance(0.35), "accumulator": width[0], "wraps": self.chance(0.5)}

    def add(self):
        cut = self.reading(False, True)
        if self.chance(0.5):
            return {"add": "fraction", "add_size": self.randint(6, 22), "add_cut": cut}
        return {"add": "parts", "add_size": 2 ** self.randint(6, 16) - self.randint(0, 1), "add_cut": cut}

    def average(self):
        if self.chance(0.45):
            return {"average": self.reading("divide", "scale_then_divide")}
        method = self.reading("mantissa", "fraction")
        return {"average": method, "average_bits": self.randint(8, 31), "average_cut": self.chance(0.4)}

    def rule(self):
        return Rule(**self.multiplier(), **self.sums(), **self.add(), **self.average())


def draw_spec(seed, plain=False):
    """A seeded device. With `plain`, the same one but for taking the usual meaning wherever there are several."""
    draws = _Draws(seed, plain)
    rule = draws.rule()
    by_type = [(None, "uint8")]
    by_family = [(family, None) for family in FAMILIES]
    by_both = [(family, dtype) for family in FAMILIES for dtype in TYPES]
    scopes = draws.choices(([], by_type, by_family, by_both), (12, 2, 5, 1))[0]
    overrides = tuple((*scope, draws.rule()) for scope in scopes)
    return Spec(rule, overrides, draws.choice(("litert", "litert", "piecewise", "hard")))
