"""Matrix products."""

import math

from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.vx.lowering import Lowering, flipped
from goldnn.vx.operation import Operation
from goldnn.vx.ops.weighted import weighted_sum


class FullyConnected(Operation):
    """Dimensions 0 to `axis` of the input make one row. Weights are [inputs, outputs], and the bias is optional."""

    follows_policy = True
    axis: int
    weights: int = 0

    def lower(self, g: Lowering, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        require(weights.rank, "its weights are a scalar")
        matrix = weights
        if weights.rank > 2:
            matrix = g.reshape(weights, (weights.shape[0], weights.size // weights.shape[0]))
        matrix = g.with_rank(matrix, 2)
        split = flipped(self.axis, x.rank)
        depth = math.prod(x.shape[split:])
        require(
            depth == matrix.shape[1],
            f"dimensions 0 to {self.axis} of the input hold {depth} values, but the weights take {matrix.shape[1]}",
        )
        rows = weighted_sum(g, "dense", x, matrix, bias)
        # Upstream keeps the other dimensions apart only if the weights are constant.
        stays_flat = g.out.shape == rows.shape if g.out.has_shape else weights.value is None
        return rows if stays_flat else g.reshape(rows, (*x.shape[:split], matrix.shape[0]))


class Matmul(Operation):
    """A matrix is [columns, rows]. Slower dimensions broadcast."""

    transpose_a: bool = False
    transpose_b: bool = False
    adjoint_a: bool = False
    adjoint_b: bool = False

    def lower(self, g: Lowering, a: Tensor, b: Tensor) -> Tensor:
        # A vector is a matrix of one row on the left, or of one column on the right. The result drops that axis.
        left = g.reshape(a, (1, a.size)) if a.rank == 1 else a
        right = g.reshape(b, (b.size, 1)) if b.rank == 1 else b
        transpose_a = (self.transpose_a or self.adjoint_a) and a.rank > 1
        transpose_b = (self.transpose_b or self.adjoint_b) and b.rank > 1
        product = weighted_sum(g, "matmul", left, right, transpose_a=transpose_a, transpose_b=transpose_b)
        *shape, rows, columns = product.shape
        if a.rank > 1:
            shape.append(rows)
        if b.rank > 1:
            shape.append(columns)
        return g.reshape(product, shape)
