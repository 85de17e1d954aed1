"""A profile says which rule each operator family follows on each element type."""

from collections.abc import Mapping
from dataclasses import dataclass

from goldnn.arithmetic.rules import FLOAT_ROUNDINGS, ROUNDINGS, Rule
from goldnn.errors import InputError

# Each family, with the formulas that its definitions know.
FAMILIES: dict[str, tuple[str, ...]] = {
    "conv": (*ROUNDINGS,),
    "depthwise": (*ROUNDINGS,),
    "transpose_conv": (*ROUNDINGS,),
    "dense": (*ROUNDINGS,),
    "matmul": (*ROUNDINGS,),
    "add": (*ROUNDINGS,),
    "sub": (*ROUNDINGS,),
    "mul": (*ROUNDINGS,),
    "requantize": (*ROUNDINGS,),
    "quantize": (*FLOAT_ROUNDINGS,),
    "average_pool": ("raw", *FLOAT_ROUNDINGS),
}


@dataclass(frozen=True)
class Profile:
    """Rules by key. A key is `family`, `family.type` or `family.type.variant`; the longest that fits wins."""

    name: str
    rules: Mapping[str, str]

    def __post_init__(self) -> None:
        for key, name in self.rules.items():
            family = key.partition(".")[0]
            if family not in FAMILIES:
                raise InputError(f"there is no operator family {family!r}", fix=f"use one of {', '.join(FAMILIES)}")
            if Rule.named(name).formula not in FAMILIES[family]:
                raise InputError(f"{family} has no rule {name!r}", fix=f"use one of {', '.join(FAMILIES[family])}")

    @staticmethod
    def of(profile: "Profile | str") -> "Profile":
        if isinstance(profile, Profile):
            return profile
        if profile not in PROFILES:
            raise InputError(f"there is no profile {profile!r}", fix=f"use one of {', '.join(PROFILES)}")
        return PROFILES[profile]

    def rule(self, key: str) -> Rule:
        while key not in self.rules and "." in key:
            key = key.rpartition(".")[0]
        return Rule.named(self.rules[key])

    def override(self, rules: Mapping[str, str], name: str | None = None) -> "Profile":
        """A copy in which each given key replaces itself and all the longer keys under it."""
        prefixes = tuple(f"{key}." for key in rules)
        kept = {key: rule for key, rule in self.rules.items() if not key.startswith(prefixes)}
        changes = ", ".join(f"{key}={rule}" for key, rule in rules.items())
        return Profile(name or f"{self.name} with {changes}", {**kept, **rules})


_LITERT = Profile(
    "litert",
    {
        **dict.fromkeys(FAMILIES, "two-step"),
        "conv.int16.bias64": "short",
        "depthwise.int16.bias64": "short",
        "transpose_conv.int16.bias64": "short",
        "dense": "float64",
        "quantize": "float32-away",
        "average_pool": "raw",
    },
)
_NNAPI = _LITERT.override(
    dict.fromkeys(["conv", "depthwise", "transpose_conv", "dense", "matmul", "mul"], "two-step/product32"), "nnapi"
)
_VX = Profile("vx", dict.fromkeys(FAMILIES, "float32-offset-even/scales32"))

PROFILES = {profile.name: profile for profile in (_LITERT, _NNAPI, _VX)}
