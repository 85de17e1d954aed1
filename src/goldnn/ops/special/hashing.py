"""Locality-sensitive hashing."""

from typing import Literal, TypeAlias, get_args

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.ops.checks import require_shape
from goldnn.ops.registry import operator
from goldnn.ops.special.fingerprint import fingerprints

Packing: TypeAlias = Literal["bits", "words", "offset words"]


def _hash_shape(seeds: Tensor, x: Tensor, weights: Tensor | None = None, *, packing: Packing) -> Shape:
    require_shape(seeds, "seeds", None, None)
    functions, bits = seeds.shape
    require(packing in get_args(Packing), "it has no type of projection")
    require(bits <= 32, f"a hash function has {bits} seeds, where 32 is the most")
    require(x.rank and x.shape[0], f"an input of shape {list(x.shape)} has no rows")
    if weights:
        require_shape(weights, "weights", x.shape[0])
    return (functions * bits,) if packing == "bits" else (functions,)


@operator(_hash_shape)
def lsh_projection(seeds: Tensor, x: Tensor, weights: Tensor | None = None, *, packing: Packing) -> Array:
    """One bit for each seed: whether the rows' signed fingerprints, weighted, have a positive sum.

    A word holds the bits of one row of seeds, the first highest. Offset words have their own index above those bits.
    """
    prefixes = seeds.data.astype("<f4").reshape(-1, 1).view(np.uint8)
    rows = np.ascontiguousarray(x.data).reshape(x.shape[0], -1).view(np.uint8)
    terms = fingerprints(prefixes, rows).view(np.int64).astype(np.float64)
    if weights:
        terms *= weights.data
    bits = terms.cumsum(axis=1)[:, -1] > 0
    if packing == "bits":
        return bits.astype(np.int32)
    functions, width = seeds.shape
    words: Array = bits.reshape(seeds.shape) @ (1 << np.arange(width)[::-1])
    if packing == "offset words":
        words += np.arange(functions) << width
    return words.astype(np.int32)
