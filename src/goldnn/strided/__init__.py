"""Where elements go when they move, as affine index maps whose size does not grow with the tensors'."""

from goldnn.strided.boxes import Box, Irregular, Loop, broadcast_strides, c_strides, limited
from goldnn.strided.view import Filler, Piece, View

__all__ = ["Box", "Filler", "Irregular", "Loop", "Piece", "View", "broadcast_strides", "c_strides", "limited"]
