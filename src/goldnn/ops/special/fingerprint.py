"""FarmHash's Fingerprint64, of many keys at once. All sums and products are modulo 2^64."""

from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array

_K0, _K1, _K2 = (np.array([prime], np.uint64) for prime in (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))
_WORD_BYTES = 8
_BLOCK_BYTES = 64


class _Keys:
    """Each prefix followed by each row. Only the first bytes of a key depend on both, so only those are copied."""

    def __init__(self, prefixes: Array, rows: Array) -> None:
        self._prefix_bytes = prefixes.shape[1]
        self._rows = rows
        self.length = self._prefix_bytes + rows.shape[1]
        self._heads = np.zeros((len(prefixes), len(rows), self._prefix_bytes + _WORD_BYTES), np.uint8)
        self._heads[..., : self._prefix_bytes] = prefixes[:, None]
        self._heads[..., self._prefix_bytes : self.length] = rows[:, :_WORD_BYTES]

    def word(self, offset: int, size: int = _WORD_BYTES) -> Array:
        """The little-endian number that starts at this byte. A negative offset counts from the end."""
        offset %= self.length
        source = self._heads
        if offset >= self._prefix_bytes:
            source = self._rows
            offset -= self._prefix_bytes
        return source[..., offset : offset + size].view(f"<u{size}")[..., 0].astype(np.uint64)


def fingerprints(prefixes: Array, rows: Array) -> Array:
    """[prefix, row]: the fingerprint of each prefix followed by each row.

    Both are contiguous matrices of bytes, and a prefix has at least four.
    """
    keys = _Keys(prefixes, rows)
    if keys.length <= 2 * _WORD_BYTES:
        return _hash_short(keys)
    return _hash_medium(keys) if keys.length <= _BLOCK_BYTES else _hash_long(keys)


def _rotate(x: Array, bits: int) -> Array:
    """To the right."""
    return (x >> bits) | (x << (64 - bits))


def _fold(x: Array) -> Array:
    """Bring the high bits down: a product carries only upwards."""
    folded: Array = x ^ (x >> 47)
    return folded


def _merge(first: Array, second: Array, multiplier: Array) -> Array:
    """Two words into one."""
    mixed = _fold((first ^ second) * multiplier)
    merged: Array = _fold((second ^ mixed) * multiplier) * multiplier
    return merged


def _hash_short(keys: _Keys) -> Array:
    """Up to 16 bytes: the first word and the last, which may overlap."""
    multiplier = _K2 + 2 * keys.length
    if keys.length < _WORD_BYTES:
        return _merge(keys.length + 8 * keys.word(0, size=4), keys.word(-4, size=4), multiplier)
    first = keys.word(0) + _K2
    last = keys.word(-8)
    return _merge(_rotate(last, 37) * multiplier + first, (_rotate(first, 25) + last) * multiplier, multiplier)


def _hash_medium(keys: _Keys) -> Array:
    """17 to 64 bytes: the outer four words, and past 32 bytes the inner four."""
    multiplier = _K2 + 2 * keys.length

    def mix(words: list[Array], salt: Array) -> tuple[Array, Array]:
        a, b, c, d = words
        partial = _rotate(a + b, 43) + _rotate(c, 30) + d
        return partial, _merge(partial, a + _rotate(b + salt, 18) + c, multiplier)

    has_inner_words = keys.length > 4 * _WORD_BYTES
    first = keys.word(0) * (_K2 if has_inner_words else _K1)
    partial, outer = mix([first, keys.word(8), keys.word(-8) * multiplier, keys.word(-16) * _K2], salt=_K2)
    if not has_inner_words:
        return outer
    inner = [
        keys.word(16) * multiplier,
        keys.word(24),
        (keys.word(-32) + partial) * multiplier,
        (keys.word(-24) + outer) * multiplier,
    ]
    return mix(inner, salt=first)[1]


class _State(NamedTuple):
    """What a long key's blocks pass on: three running words, and a digest of each half of the latest block."""

    x: Array
    y: Array
    z: Array
    front: tuple[Array, Array]
    back: tuple[Array, Array]


def _digest(words: list[Array], first_seed: Array, second_seed: Array) -> tuple[Array, Array]:
    """Half a block into two words."""
    start = first_seed + words[0]
    middle = start + words[1] + words[2]
    return middle + words[3], start + _rotate(second_seed + start + words[3], 21) + _rotate(middle, 44)


def _absorb(state: _State, keys: _Keys, offset: int, multiplier: Array, weight: int) -> _State:
    words = [keys.word(start) for start in range(offset, offset + _BLOCK_BYTES, _WORD_BYTES)]
    x, y, z, front, back = state
    next_z = (_rotate(x + y + front[0] + words[1], 37) * multiplier) ^ (back[1] * weight)
    next_y = _rotate(y + front[1] + words[6], 42) * multiplier + front[0] * weight + words[5]
    next_x = _rotate(z + back[0], 33) * multiplier
    next_front = _digest(words[:4], front[1] * multiplier, next_z + back[0])
    next_back = _digest(words[4:], next_x + back[1], next_y + words[2])
    return _State(next_x, next_y, next_z, next_front, next_back)


def _hash_long(keys: _Keys) -> Array:
    """Block by block. The last block ends with the key, so it may overlap the one before."""
    seed = 81
    increment = 113
    zero = np.zeros(1, np.uint64)
    y = seed * _K1 + increment
    state = _State(seed * _K2 + keys.word(0), y, _fold(y * _K2 + increment) * _K2, (zero, zero), (zero, zero))
    for offset in range(0, keys.length - _BLOCK_BYTES, _BLOCK_BYTES):
        state = _absorb(state, keys, offset, _K1, weight=1)

    multiplier = _K1 + 2 * (state.z & 0xFF)
    with_length = state.back[0] + (keys.length - 1) % _BLOCK_BYTES
    joined = state.front[0] + with_length
    state = state._replace(front=(joined, state.front[1]), back=(joined + with_length, state.back[1]))
    x, y, z, front, back = _absorb(state, keys, -_BLOCK_BYTES, multiplier, weight=9)
    first = _merge(front[0], back[0], multiplier) + _fold(y) * _K0 + z
    second = _merge(front[1], back[1], multiplier) + x
    return _merge(first, second, multiplier)
