"""Steps of the runs kernel, for copies and elementwise formulas.

A *run* is elements that lie side by side in the result. In each source they do so too, forward or backward, or
else are one element that repeats. It is a box's innermost loop, and its length decides the width of the vectors.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from goldnn.native.kernels import Kernel
from goldnn.native.kernels.nests import Nest
from goldnn.native.kernels.runs import Source, Width
from goldnn.native.lowering.nests import Operands, Share, add_nests, among_threads
from goldnn.native.plan import Buffer, KernelPlan
from goldnn.sizes import floor_power_of_two
from goldnn.strided import Box, Loop

_CYCLES_PER_COPIED_VECTOR = 2
_MIN_RUNS_FOR_EXACT_KERNEL = 9
"""Fewer runs of exactly one vector are not worth a kernel of their own."""
_MAX_BUNDLE = 4
_MIN_BUNDLED_SIZE = 2**10

RunsKernel = Callable[[tuple[Source, ...], Width], Kernel]


def with_run(box: Box, sources: int) -> Box:
    """The box with a run as its innermost loop, if only one of a single element."""
    starts, loops = box.merged()
    if loops:
        dst_stride, *strides = loops[-1].strides
        if dst_stride == 1 and set(strides[:sources]) <= {-1, 0, 1} and not any(strides[sources:]):
            return Box(starts, loops)
    return Box(starts, (*loops, Loop(1, (1,) * (1 + sources) + (0,) * (len(starts) - 1 - sources))))


def _bundled(box: Box, widest: int) -> list[Box]:
    """A formula is quicker on wider vectors, so short runs go in bundles: the loop just outside the run.

    It takes neighbouring results. The last bundle overlaps the one before it. If none is worth it, the list is empty.
    """
    *outer, run = box.loops
    count = min(widest // run.length, _MAX_BUNDLE)
    levels = [level for level, loop in enumerate(outer) if loop.length >= count]
    if count < 2 or not levels or run.length != floor_power_of_two(run.length) or box.size < _MIN_BUNDLED_SIZE:
        return []
    level = min(levels, key=lambda level: abs(outer[level].strides[0]))
    length = outer[level].length
    parts = [box.part(level, 0, length // count * count)]
    if length % count:
        parts.append(box.part(level, length - count, count))
    tiled = (next(part.tiled(level, count)) for part in parts)
    return [
        Box(starts, (*loops[: level + 1], *loops[level + 2 : -1], loops[level + 1], run)) for starts, loops in tiled
    ]


def add_runs(
    plan: KernelPlan,
    kernel_for: RunsKernel,
    widest: int,
    boxes: Iterable[Box],
    operands: Operands,
    cycles_per_vector: float = _CYCLES_PER_COPIED_VECTOR,
    bundles: bool = False,
    **arguments: Buffer,
) -> None:
    """One step for each vector width that the runs need, and each choice of the sources' strides."""

    def lanes_for(box: Box) -> int:
        return min(floor_power_of_two(box.loops[-1].length), widest)

    def add_step(sources: tuple[Source, ...], lanes: int, bundle: Loop | None, shares: Sequence[Share]) -> None:
        vectors = sum(box.size for _, box in shares) / lanes
        is_exact = vectors >= _MIN_RUNS_FOR_EXACT_KERNEL and all(box.loops[-1].length == lanes for _, box in shares)

        def kernel(nest: Nest) -> Kernel:
            return kernel_for(sources, Width(lanes, is_exact, nest, bundle))

        cycles = cycles_per_vector * vectors
        body_loops = 2 if bundle else 1
        add_nests(plan, kernel, operands, shares, body_loops, lambda body: [body[-1].length], cycles, **arguments)

    dtypes = [source.layout.encoding.dtype for source in operands.sources]
    steps: dict[tuple[tuple[Source, ...], int, Loop | None], list[Share]] = defaultdict(list)
    for given in boxes:
        box = with_run(given, len(dtypes))
        _, *strides = box.loops[-1].strides
        sources = tuple(map(Source, dtypes, strides))
        for share in among_threads(plan, box, operands.dst.layout, whole_loops=0, least_run=lanes_for(box)):
            bundled = _bundled(share.box, widest) if bundles else []
            for part in bundled:
                *_, across, run = part.loops
                steps[sources, across.length * run.length, across].append(Share(share.thread, part))
            if not bundled:
                steps[sources, lanes_for(share.box), None].append(share)
    for (sources, lanes, bundle), shares in steps.items():
        add_step(sources, lanes, bundle, shares)
