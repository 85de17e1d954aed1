"""Seeded damage to any file. GOLDNN_MUTATIONS=20000 turns each quick sample into a long run."""

import os

_TELLING_BYTES = b"\x00\x01\x7f\x80\xff09e-.,\n"


def mutation_count(quick):
    return int(os.environ.get("GOLDNN_MUTATIONS", quick))


def damaged(content, generator):
    """Cut short, with a stretch left out or repeated, or with bytes changed: often near an end, where headers are."""
    size, kind = len(content), generator.random()
    start, end = sorted(generator.randrange(size) for _ in range(2))
    if kind < 0.2:
        return generator.choice([content[:start], content[:start] + content[end:], content[:end] + content[start:]])
    changed, places = bytearray(content), range(size)
    places = generator.choice([places, places[:128], places[-128:]])
    for place in generator.choices(places, k=generator.choice([1, 2, 4, 20])):
        changed[place] = generator.choice([generator.randrange(256), generator.choice(_TELLING_BYTES)])
    return bytes(changed)
