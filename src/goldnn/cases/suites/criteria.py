"""What a record asks of a run: Android's tolerances, but for indexes, hash bits and records marked exact."""

from goldnn.cases.case import Case
from goldnn.comparison import EXACT, Criterion, Distribution, Tolerance
from goldnn.errors import ModelError
from goldnn.specs.derived import with_blank_sizes
from goldnn.specs.record import Record

_FLOAT32 = {"atol": 1e-5, "rtol": 5 * 2.0**-23}
_FLOAT16 = {"atol": 5 * 2.0**-10, "rtol": 5 * 2.0**-10}

# By operation, the outputs that count or select. One off, they would be plain wrong.
_EXACT_OUTPUTS = {
    "ARGMAX": (0,),
    "ARGMIN": (0,),
    "BOX_WITH_NMS_LIMIT": (2, 3),
    "DETECTION_POSTPROCESSING": (2, 3),
    "GENERATE_PROPOSALS": (2,),
    "HASHTABLE_LOOKUP": (1,),
    "LSH_PROJECTION": (0,),
    "RANK": (0,),
    "TOPK_V2": (1,),
}


def case_of(record: Record, *, blank_sizes: bool = False) -> Case:
    """With `blank_sizes`, the model leaves its outputs' sizes open, and the run must still find them."""
    main = record.main
    inputs = main.feed
    outputs = [main.operands[number] for number in main.outputs]
    unchecked = record.expect_failure
    expected = [None if unchecked or operand.ignored else operand.array for operand in outputs]
    criteria = _criteria(record)
    if record.multinomial_tolerance and not unchecked:
        if not (inputs and outputs and inputs[0].ndim == outputs[0].array.ndim == 2):
            raise ModelError("a multinomial tolerance needs a 2-D input of logits and a 2-D output of samples")
        expected[0] = outputs[0].array
        criteria[0] = Distribution(inputs[0], record.multinomial_tolerance)
    model = with_blank_sizes(record) if blank_sizes else record
    return Case(record.name, model, inputs, expected, criteria, must_fail=record.expect_failure)


def _criteria(record: Record) -> list[Criterion]:
    coarse = record.relaxed or any(operand.type == "TENSOR_FLOAT16" for operand in record.operands)
    usual = Tolerance(steps=0 if record.exact else 1, **(_FLOAT16 if coarse else _FLOAT32))
    exact = {
        number
        for operation in record.main.operations
        for position, number in enumerate(operation.outputs)
        if position in _EXACT_OUTPUTS.get(operation.name, ())
    }

    def criterion(number: int) -> Tolerance:
        if number in exact:
            return EXACT
        drifts = "mobilenet" in record.name and "QUANT8" in record.main.operands[number].type
        return Tolerance(steps=3) if drifts and not record.exact else usual

    return [*map(criterion, record.main.outputs)]
