"""No kernel touches a byte outside its buffers: each lies against an unreadable page, at either end in turn."""

import sys

import pytest
from native_layers import HOST_TARGETS, KINDS, assert_equals_definition, compiled, layer
from native_stepping import run_fenced

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


@pytest.mark.sampled(28)
@pytest.mark.parametrize("target", HOST_TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("kind", KINDS)
def test_kernels_stay_inside_their_buffers(kind, target):
    first = 100 * HOST_TARGETS.index(target)
    for seed in range(first, first + 4):
        graph, inputs = layer(kind, seed)
        (partition,) = compiled(graph, target).parts
        for at_end in (False, True):
            assert_equals_definition(graph, inputs, run_fenced(partition, inputs, at_end, seed), what=f"seed {seed}")
