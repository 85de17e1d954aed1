"""Building each kernel's IR once. A network repeats its layers, and a model with free sizes is lowered many times."""

from collections.abc import Callable, Hashable
from functools import lru_cache

from goldnn.native.kernels import Kernel

MAX_KERNELS = 1024


@lru_cache(MAX_KERNELS)
def _slot(key: Hashable) -> list[Kernel]:
    """Empty until its kernel is built. A cache of the building itself would keep the nodes, and with them weights."""
    return []


def reused(build: Callable[[], Kernel], *key: Hashable) -> Kernel:
    """The kernel that was built for this key before, if any. The key must hold all that `build` depends on."""
    try:
        slot = _slot(key)
    except TypeError:  # some attribute cannot be hashed
        return build()
    if not slot:
        slot.append(build())
    return slot[0]
