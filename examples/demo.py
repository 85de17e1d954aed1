"""Make a small int8 CNN that tells four shapes apart, and run it on drawings that it has not seen.

Its convolution is a bank of edge filters, and its dense layer is fitted by least squares, so nothing is downloaded.
"""

import time

import numpy as np

import goldnn
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.ops.values import RELU

SIZE, DIRECTIONS, TIMED_RUNS = 24, 8, 10_000
SHAPES = {  # each gives the distance from the centre, such that the shape is where that is under 1
    "circle": np.hypot,
    "square": lambda x, y: 1.15 * np.maximum(abs(x), abs(y)),
    "triangle": lambda x, y: np.maximum(1.3 * y, 2 * abs(x) - y),
    "cross": lambda x, y: np.maximum(np.maximum(abs(x), abs(y)), 3.3 * np.minimum(abs(x), abs(y))),
}
PIXELS = Quantization(1 / 255, -128)


def draw(shape, generator):
    """A noisy drawing of a random size and place, with values from 0 to 1."""
    radius = generator.uniform(7.5, 10)
    y, x = (np.indices((SIZE, SIZE)) - (SIZE - 1) / 2 + generator.uniform(-1.5, 1.5, (2, 1, 1))) / radius
    ink = np.clip((1 - SHAPES[shape](x, y)) * radius + 0.5, 0, 1)
    return np.clip(0.1 + 0.8 * ink + generator.normal(0, 0.05, ink.shape), 0, 1)[None, :, :, None]


def int8(quantization, shape=None, name=""):
    return Tensor(np.int8, shape, quantization, name=name)


def parameters(weights, bias, x):
    """Symmetric int8 weights with a scale for each output, and the int32 bias that goes with them."""
    scales = abs(weights).reshape(len(weights), -1).max(axis=1) / 127
    steps = np.rint(weights.T / scales).T.astype(np.int8)
    return (
        Tensor.constant(steps, Quantization(scales, axis=0)),
        Tensor.constant(np.rint(bias / scales / x.scale).astype(np.int32), Quantization(scales * x.scale, axis=0)),
    )


def add_features(builder, image):
    """How much edge faces each direction, in each of 4 x 4 regions."""
    angles = np.arange(DIRECTIONS)[:, None, None] * 2 * np.pi / DIRECTIONS
    sobel = np.outer([1, 2, 1], [-1, 0, 1]) / 4
    filters = (np.cos(angles) * sobel + np.sin(angles) * sobel.T)[..., None]
    weights, bias = parameters(filters, np.full(DIRECTIONS, -0.15), image)
    edges = builder.apply("conv", image, weights, bias, out=int8(PIXELS), padding="valid", clamp=RELU)
    return builder.apply("average_pool", edges, size=7, stride=5)


def make_model(generator):
    builder, image = Builder(), int8(PIXELS, (1, SIZE, SIZE, 1), "drawing")
    features = add_features(builder, image)
    front = goldnn.Session(builder.graph([image], [features]), engine="reference")
    classes = np.arange(400) % len(SHAPES)
    drawings = [front.inputs[0].quantize(draw([*SHAPES][n], generator)) for n in classes]
    seen = np.array([[*front.outputs[0].dequantize(front.run(drawing)[0]).flat, 1] for drawing in drawings])
    wanted = 6 * np.eye(len(SHAPES))[classes]
    solution = np.linalg.solve(seen.T @ seen + 0.05 * np.eye(seen.shape[1]), seen.T @ wanted)

    weights, bias = parameters(solution[:-1].T, solution[-1], features)
    logits = builder.apply("dense", features, weights, bias, out=int8(Quantization(1 / 16)))
    scores = builder.apply("softmax", logits, out=int8(Quantization(1 / 256, -128), name="scores"))
    return builder.graph([image], [scores])


def main():
    generator = np.random.default_rng(0)
    model = make_model(generator)
    session, reference = goldnn.Session(model), goldnn.Session(model, engine="reference")
    drawings = [draw(shape, generator) for shape in SHAPES]
    inputs = [session.inputs[0].quantize(drawing) for drawing in drawings]
    outputs = [session.run(x)[0] for x in inputs]

    print("An int8 CNN (convolution, pooling, dense, softmax) looks at four drawings:\n")
    for rows in zip(*(drawing[0, ::2, :, 0] for drawing in drawings), strict=True):
        print("".join(" .+#"[min(int(4 * value), 3)] for row in rows for value in row).rstrip())
    scores = [session.outputs[0].dequantize(output)[0] for output in outputs]
    print("".join(f"{[*SHAPES][each.argmax()]} {each.max():.0%}".center(SIZE) for each in scores).rstrip())

    is_exact = all(np.array_equal(reference.run(x)[0], y) for x, y in zip(inputs, outputs, strict=True))
    print(f"\nThe native engine's bytes {'equal' if is_exact else 'DIFFER FROM'} the reference engine's.")
    start = time.perf_counter()
    for _ in range(TIMED_RUNS):
        session.run(inputs[0])
    print(f"One run takes {1e6 * (time.perf_counter() - start) / TIMED_RUNS:.1f} microseconds.")
    return 0 if is_exact else 1


if __name__ == "__main__":
    raise SystemExit(main())
