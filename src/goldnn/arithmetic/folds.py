"""Whether a float operator between dequantizing and quantizing ones, a *group*, runs as one integer operator."""

from enum import Enum


class Folds(Enum):
    ALWAYS = "every group is one integer operator"
    PLAIN = "only a plain group is one integer operator, and any other runs in float32"
    NEVER = "a group is dequantized, computed in float32 and quantized"

    def admits(self, is_plain: bool) -> bool:
        return self is Folds.ALWAYS or (self is Folds.PLAIN and is_plain)
