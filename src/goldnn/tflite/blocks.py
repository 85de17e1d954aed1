"""The two ways in which a file describes blocks: by `block_shape`, or, as converters do today, by `block_size`."""

from goldnn.graph import Quantization, Tensor


class SizedBlocks(Quantization):
    """Blocks that are runs of `block_size` along the last axis. They are saved in that way again.

    LiteRT has other kernels for them, which read the scales as float16, and give inputs an asymmetric range whatever
    the operator's option says.
    """

    __slots__ = ()


def has_sized_blocks(tensor: Tensor) -> bool:
    return isinstance(tensor.quantization, SizedBlocks)
