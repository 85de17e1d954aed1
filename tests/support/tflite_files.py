"""Small .tflite files, made with LiteRT's own schema classes and so without goldnn's writer."""

import flatbuffers
import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
litert = pytest.importorskip("ai_edge_litert.interpreter")


def record(table, /, **fields):
    made = getattr(schema, f"{table}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


def tensor(shape=(), kind="FLOAT32", data=None, scale=None, zero=0, **fields):
    made = record("Tensor", shape=list(shape), type=getattr(schema.TensorType, kind), **fields)
    if scale is not None:
        scales = np.atleast_1d(scale).tolist()
        made.quantization = record("QuantizationParameters", scale=scales, zeroPoint=[zero] * len(scales))
    made.data = data
    return made


def constant(values, dtype=np.float32, **fields):
    array = np.array(values, dtype)
    return tensor(array.shape, array.dtype.name.upper(), array.tobytes(), **fields)


def narrow(values, kind, **fields):
    """A constant of INT2, INT4, UINT4 or INT8."""
    bits = np.asarray(values).reshape(-1, 1) >> np.arange(int(kind[-1])) & 1
    return tensor(np.shape(values), kind, np.packbits(bits, bitorder="little").tobytes(), **fields)


def in_blocks(**details):
    kind = schema.QuantizationDetails.BlockwiseQuantization
    blocks = record("BlockwiseQuantization", **{"zeroPoints": -1, **details})
    return record("QuantizationParameters", detailsType=kind, details=blocks)


def handle():
    return tensor(kind="RESOURCE")


def operator(kind, inputs, outputs, options=None, /, custom=None, **fields):
    made = record("Operator", inputs=inputs, outputs=outputs, customOptions=custom and list(custom))
    if options and hasattr(schema.BuiltinOptions, options):
        made.builtinOptionsType = getattr(schema.BuiltinOptions, options)
        made.builtinOptions = record(options, **fields)
    elif options:
        made.builtinOptions2Type = getattr(schema.BuiltinOptions2, options)
        made.builtinOptions2 = record(options, **fields)
    made.kind = kind
    return made


def subgraph(tensors, inputs, outputs, *operators):
    for index, made in enumerate(tensors):
        made.name = made.name or f"t{index}"
    return record("SubGraph", tensors=tensors, inputs=inputs, outputs=outputs, operators=list(operators))


def signature(key, index, inputs, outputs):
    sides = {"inputs": inputs, "outputs": outputs}
    maps = {side: [record("TensorMap", name=n, tensorIndex=i) for n, i in sides[side].items()] for side in sides}
    return record("SignatureDef", signatureKey=key, subgraphIndex=index, **maps)


def model(*subgraphs, signatures=None):
    kinds = {}
    buffers = [record("Buffer")]
    for part in subgraphs:
        for made in part.operators:
            made.opcodeIndex = kinds.setdefault(made.kind, len(kinds))
        for made in part.tensors:
            if made.data is not None:
                made.buffer = len(buffers)
                buffers.append(record("Buffer", data=np.frombuffer(made.data, np.uint8)))
    codes = []
    for kind in kinds:
        number = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        name = kind if number == schema.BuiltinOperator.CUSTOM else None
        codes.append(
            record("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127), customCode=name)
        )
    fields = {"operatorCodes": codes, "subgraphs": list(subgraphs), "buffers": buffers, "signatureDefs": signatures}
    return pack(record("Model", version=3, **fields))


def pack(whole):
    builder = flatbuffers.Builder()
    builder.Finish(whole.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpack(content):
    return schema.ModelT.InitFromPackedBuf(content)


def reference(content, **options):
    resolver = litert.OpResolverType.BUILTIN_REF
    interpreter = litert.Interpreter(model_content=content, experimental_op_resolver_type=resolver, **options)
    interpreter.allocate_tensors()
    return interpreter


def invoke(interpreter, *inputs):
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def _variable(output, name="total"):
    return operator("VAR_HANDLE", [], [output], "VarHandleOptions", container="", sharedName=name)


def _initializer():
    return subgraph(
        [handle(), constant([10, 20], np.int32)], [], [], _variable(0), operator("ASSIGN_VARIABLE", [0, 1], [])
    )


def _count():
    return tensor((), "INT32")


def _pair():
    return tensor((2,), "INT32")


def _below(limit, *others):
    tensors = [_count(), *others, constant(limit, np.int32), tensor((), "BOOL")]
    count = len(tensors)
    return subgraph(tensors, [*range(count - 2)], [count - 1], operator("LESS", [0, count - 2], [count - 1]))


def doubling_loop():
    """(i, x): while i < 4, add 1 to i and double the int8 x."""

    def x():
        return tensor((2, 3), "INT8", scale=0.5, zero=-3)

    loop = operator("WHILE", [0, 1], [2, 3], "WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2)
    body = [_count(), x(), constant(1, np.int32), _count(), x()]
    return model(
        subgraph([_count(), x(), _count(), x()], [0, 1], [2, 3], loop),
        _below(4, x()),
        subgraph(body, [0, 1], [3, 4], operator("ADD", [0, 2], [3]), operator("ADD", [1, 1], [4])),
    )


def growing_loop():
    """(i, x): while i < 3, add 1 to i and join x to itself."""
    loop = operator("WHILE", [0, 1], [2, 3], "WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2)
    body = [_count(), _pair(), constant(1, np.int32), _count(), _pair()]
    join = operator("CONCATENATION", [1, 1], [4], "ConcatenationOptions")
    return model(
        subgraph([_count(), _pair(), _count(), _pair()], [0, 1], [2, 3], loop),
        _below(3, _pair()),
        subgraph(body, [0, 1], [3, 4], operator("ADD", [0, 2], [3]), join),
    )


def variable_in_loop():
    """(i, x): while i < 4, add 1 to i and x to a variable whose handle the loop carries. Gives the variable."""
    main = subgraph(
        [_count(), _pair(), handle(), _count(), _pair(), handle(), _pair()],
        [0, 1],
        [6],
        operator("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=3),
        _variable(2),
        operator("WHILE", [0, 1, 2], [3, 4, 5], "WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2),
        operator("READ_VARIABLE", [5], [6]),
    )
    body = subgraph(
        [_count(), _pair(), handle(), constant(1, np.int32), _count(), _pair(), _pair()],
        [0, 1, 2],
        [4, 1, 2],
        operator("ADD", [0, 3], [4]),
        operator("READ_VARIABLE", [2], [5]),
        operator("ADD", [5, 1], [6]),
        operator("ASSIGN_VARIABLE", [2, 6], []),
    )
    return model(main, _below(4, _pair(), handle()), body, _initializer())


def _accumulate(*first):
    return subgraph(
        [_pair(), handle(), _pair(), _pair()],
        [0],
        [3],
        *first,
        _variable(1),
        operator("READ_VARIABLE", [1], [2]),
        operator("ADD", [2, 0], [3]),
        operator("ASSIGN_VARIABLE", [1, 3], []),
    )


def variable_in_branch():
    """(flag, x): if flag, add x to a variable and give the sum, or else give -x."""
    main = subgraph(
        [tensor((), "BOOL"), _pair(), _pair()],
        [0, 1],
        [2],
        operator("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=3),
        operator("IF", [0, 1], [2], "IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2),
    )
    return model(main, _accumulate(), subgraph([_pair(), _pair()], [0], [1], operator("NEG", [0], [1])), _initializer())


def two_signatures():
    """`add` adds x to a variable, and `peek` multiplies that by `by` of any height."""

    def once():
        return operator("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=2)

    rows = [tensor((1, 2), "INT32", shapeSignature=[-1, 2]) for _ in range(2)]
    steps = once(), _variable(1), operator("READ_VARIABLE", [1], [2]), operator("MUL", [0, 2], [3])
    peek = subgraph([rows[0], handle(), _pair(), rows[1]], [0], [3, 2], *steps)
    signatures = [
        signature("add", 0, {"x": 0}, {"sum": 3}),
        signature("peek", 1, {"by": 0}, {"value": 2, "product": 3}),
    ]
    return model(_accumulate(once()), peek, _initializer(), signatures=signatures)


def classifier():
    """An int8 convolution, mean and dense layer, for a batch of any size."""
    random = np.random.default_rng(0)

    def activations(*shape):
        return tensor((1, *shape), "INT8", scale=0.1, zero=-5, shapeSignature=[-1, *shape])

    tensors = [
        activations(6, 6, 3),
        constant(random.integers(-127, 128, (4, 3, 3, 3)), np.int8, scale=[0.001, 0.002, 0.003, 0.004]),
        constant(random.integers(-999, 999, 4), np.int32, scale=[0.0001, 0.0002, 0.0003, 0.0004]),
        activations(3, 3, 4),
        constant([1, 2], np.int32),
        activations(4),
        constant(random.integers(-127, 128, (5, 4)), np.int8, scale=0.01),
        activations(5),
    ]
    steps = (
        operator("CONV_2D", [0, 1, 2], [3], "Conv2DOptions", strideH=2, strideW=2, fusedActivationFunction=1),
        operator("MEAN", [3, 4], [5], "ReducerOptions"),
        operator("FULLY_CONNECTED", [5, 6, -1], [7], "FullyConnectedOptions"),
    )
    return model(subgraph(tensors, [0], [7], *steps), signatures=[signature("serve", 0, {"image": 0}, {"scores": 7})])


def sparse(dense, block):
    """A model that adds its input to a matrix stored in compressed rows of dense blocks."""
    rows, columns = np.floor_divide(dense.shape, block)
    blocks = dense.reshape(rows, block[0], columns, block[1]).transpose(0, 2, 1, 3)
    kept = blocks.any((2, 3))
    compressed = record(
        "DimensionMetadata",
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Uint16Vector,
        arraySegments=record("Uint16Vector", values=[0, *kept.sum(1).cumsum().tolist()]),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=record("Uint8Vector", values=kept.nonzero()[1].tolist()),
    )
    levels = [record("DimensionMetadata", denseSize=size) for size in (rows, *block)]
    levels.insert(1, compressed)
    sparsity = record("SparsityParameters", traversalOrder=[0, 1, 2, 3], blockMap=[0, 1], dimMetadata=levels)
    stored = tensor(dense.shape, data=blocks[kept].tobytes(), sparsity=sparsity)
    tensors = [tensor(dense.shape), stored, tensor(dense.shape), tensor(dense.shape)]
    return model(subgraph(tensors, [0], [3], operator("DENSIFY", [1], [2]), operator("ADD", [0, 2], [3])))
