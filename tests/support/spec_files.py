"""Small specs, and a way to save them."""

import textwrap

from goldnn.specs.language import read_spec

ADD = """
a = Input("a", "TENSOR_FLOAT32", "{2, 2}")
b = Parameter("b", ("TENSOR_FLOAT32", [2]), [0.5, -3])
total = Output("total", "TENSOR_FLOAT32", "{2, 2}")
activation = Int32Scalar("activation", 0)
model = Model().Operation("ADD", a, b, activation).To(total)
example = Example({a: [1, 2, 7, 1], total: [1.5, -1, 7.5, -2]})
"""

QUANTIZED_ADD = (
    ADD
    + """
example.AddVariations("float16", DataTypeConverter("quant8", scale=0.5, zeroPoint=100))
"""
)


def saved(folder, source, name="sum.mod.py"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip("\n"))
    return path


def expanded(folder, source, name="sum.mod.py"):
    return {record.name: record for record in read_spec(saved(folder, source, name))}


def operands_of(record):
    return {operand.name: operand for operand in record.operands}
