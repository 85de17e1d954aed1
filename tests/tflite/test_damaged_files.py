import flatbuffers
import pytest
import tflite
import tflite_mutations
from mutation_trial import outcomes_of

import goldnn
from goldnn.tflite.flat import IDENTIFIER


@pytest.mark.parametrize(("engine", "count"), [("reference", 600), ("native", 100)])
def test_mutants_run_or_give_an_error(engine, count):
    assert {"ran", "ModelError"} <= outcomes_of(tflite_mutations.__file__, count, engine).keys()


def test_many_tensors_that_share_one_long_name_are_refused():
    """Work would otherwise grow with the square of the file's size."""

    builder = flatbuffers.Builder()

    def table(name, **fields):
        getattr(tflite, f"{name}Start")(builder)
        for field, value in fields.items():
            getattr(tflite, f"{name}Add{field}")(builder, value)
        return builder.EndObject()

    def repeated(offset, count):
        builder.StartVector(4, count, 4)
        for _ in range(count):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    tensors = repeated(table("Tensor", Name=builder.CreateString("x" * 100_000)), 10_000)
    builder.Finish(table("Model", Version=3, Subgraphs=repeated(table("SubGraph", Tensors=tensors), 1)), IDENTIFIER)
    with pytest.raises(goldnn.UnsupportedError, match="16 times the data that it holds"):
        goldnn.load(bytes(builder.Output()))
