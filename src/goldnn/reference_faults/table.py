"""The known faults. `docs/reference-faults.md` shows this table, and a test meets each row on each of its runtimes."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from goldnn.arithmetic import Array
from goldnn.graph import Node
from goldnn.reference_faults import conditions, imitations

LITERT = "litert-reference"
TFLM = "tflm"
BOTH = (LITERT, TFLM)
_RUNTIME_NAMES = {LITERT: "LiteRT's reference", TFLM: "tflite-micro"}
_LAYERS = ("conv", "depthwise_conv", "transpose_conv", "dense")


@dataclass(frozen=True)
class ReferenceFault:
    name: str
    case: str
    """The models that meet it."""
    runtimes: tuple[str, ...]
    """As back ends are named."""
    ops: tuple[str, ...]
    effect: str
    """What the runtime does, and why."""
    _: KW_ONLY
    stops: Callable[[Node], conditions.Where] | None = None
    """Whether the runtime may give no result."""
    spoils: Callable[[Node], conditions.Where | list[conditions.Where]] | None = None
    """Where its results may be anything: alike in all of them, or for each."""
    gives: Callable[[Node], Array | None] | None = None
    """The wrong result itself."""

    @property
    def explanation(self) -> str:
        runtimes = " and ".join(_RUNTIME_NAMES[runtime] for runtime in self.runtimes)
        return f"a known fault of {runtimes}: on {self.case}, the kernel {self.effect}".replace("`", "")


REFERENCE_FAULTS = (
    ReferenceFault(
        "flat-softmax",
        "an 8-bit `SOFTMAX` whose exponentials sum to 512 or more, as 512 equal logits do",
        BOTH,
        ("softmax",),
        "aborts, since its last shift would pass 31 bits",
        stops=conditions.softmax_sum_is_large,
    ),
    ReferenceFault(
        "fine-sum",
        "an `ADD` whose output scale is at most 2^-19 of an input's (int16: 2^-14)",
        BOTH,
        ("add",),
        "aborts, since its last multiplier must be below 1",
        stops=conditions.sum_is_too_fine,
    ),
    ReferenceFault(
        "fine-hard-swish",
        "an 8-bit `HARD_SWISH` whose output scale is at most 1/128 of the input's",
        BOTH,
        ("hard_swish",),
        "refuses the model, since its last multiplier must be below 1",
        stops=conditions.hard_swish_is_too_fine,
    ),
    ReferenceFault(
        "far-clamp",
        "a fused activation whose bound is over 2^31 steps",
        BOTH,
        (*_LAYERS, "add", "sub", "mul"),
        "refuses the model, since it holds the bound in 32 bits",
        stops=conditions.clamp_is_past_32_bits,
    ),
    ReferenceFault(
        "zero-divisor",
        "an integer or quantized division by zero",
        (LITERT,),
        ("div", "floor_div", "floor_mod"),
        "ends the run with an error",
        stops=conditions.divisor_is_zero,
    ),
    ReferenceFault(
        "least-quotient",
        "a `DIV` of the least int32 by -1",
        (TFLM,),
        ("div",),
        "crashes on x86, whose division traps on overflow",
        stops=conditions.quotient_is_past_its_type,
    ),
    ReferenceFault(
        "negative-root",
        "a quantized `SQRT` or `RSQRT` of a negative number",
        (LITERT,),
        ("sqrt", "rsqrt"),
        "ends the run with an error",
        stops=conditions.root_is_of_a_negative,
    ),
    ReferenceFault(
        "resize-overrun",
        "an int8 or int16 `RESIZE_BILINEAR` that enlarges much, as from 33 to 513",
        BOTH,
        ("resize",),
        "reads past the last cell, since its step is rounded up to 10 bits and the error adds up along the axis",
        gives=imitations.resize_past_the_last_cell,
    ),
    ReferenceFault(
        "long-dense",
        "a dynamic-range `FULLY_CONNECTED` with asymmetric inputs and long rows of weights that lean to one sign",
        (LITERT,),
        ("dense",),
        "has row sums that are off by multiples of 65,536, since on x86 it adds them in eight lanes of 16 bits",
        gives=imitations.dense_with_wrapped_row_sums,
    ),
    ReferenceFault(
        "zero-padding",
        "an int8 `SPACE_TO_BATCH_ND` that pads",
        (TFLM,),
        ("space_to_batch",),
        "pads with a stored 0, not with the zero point",
        gives=imitations.padded_with_stored_zeros,
    ),
    ReferenceFault(
        "layer-overflow",
        "a layer whose sum passes 32 bits before or after rescaling, or with 64-bit sums and a multiplier from 2^15 up",
        BOTH,
        _LAYERS,
        "overflows",
        spoils=conditions.layer_overflows,
    ),
    ReferenceFault(
        "conversion-overflow",
        "a `QUANTIZE` of NaN, or of a number past 2^31 steps",
        BOTH,
        ("convert",),
        "overflows, since it converts to int32 before it clamps",
        spoils=conditions.result_is_past_32_bits,
    ),
    ReferenceFault(
        "table-overflow",
        "an int8 `ELU` whose result is past 2^31 steps",
        (TFLM,),
        ("elu",),
        "overflows, since it converts to int32 before it clamps",
        spoils=conditions.result_is_past_32_bits,
    ),
    ReferenceFault(
        "product-overflow",
        "a quantized `REDUCE_PROD` past 2^31 steps",
        (LITERT,),
        ("reduce",),
        "wraps around, since its running product has 32 bits",
        spoils=conditions.product_is_past_32_bits,
    ),
    ReferenceFault(
        "coarse-hard-swish",
        "an 8-bit `HARD_SWISH` whose input scale is below 3 * 2^-24, or below 1/512 of the output's",
        BOTH,
        ("hard_swish",),
        "rounds wrongly, since a shift of over 15 bits overflows its 16-bit mask",
        spoils=conditions.hard_swish_shifts_too_far,
    ),
    ReferenceFault(
        "small-quotient",
        "a quantized `DIV` whose quotient is below about one step",
        BOTH,
        ("div",),
        "is far off, since it shifts by more than 31 bits",
        spoils=conditions.quotient_is_small,
    ),
    ReferenceFault(
        "matmul-batches",
        "a dynamic-range `BATCH_MATMUL` with several batch axes",
        (LITERT,),
        ("matmul",),
        "gives rows the scales of other rows",
        spoils=conditions.has_several_batch_axes,
    ),
    ReferenceFault(
        "matmul-channels",
        "an integer `BATCH_MATMUL` with per-channel scales",
        BOTH,
        ("matmul",),
        "expects one scale: LiteRT gives zeros, and tflite-micro takes the first",
        spoils=conditions.has_channel_scales,
    ),
    ReferenceFault(
        "depthwise-scale",
        "a dynamic-range `DEPTHWISE_CONV_2D` with one scale for all weights",
        (LITERT,),
        ("depthwise_conv",),
        "reads past that scale, since it expects one for each channel",
        spoils=conditions.has_one_dynamic_scale,
    ),
    ReferenceFault(
        "prelu-slopes",
        "an int16 `PRELU` with int16 slopes",
        (LITERT,),
        ("prelu",),
        "reads the slopes as int8",
        spoils=conditions.has_int16_slopes,
    ),
    ReferenceFault(
        "narrow-bias",
        "an int16 `DEPTHWISE_CONV_2D` or `TRANSPOSE_CONV` with an int32 bias",
        (TFLM,),
        ("depthwise_conv", "transpose_conv"),
        "accepts a type that it has no kernel for, and gives unrelated results",
        spoils=conditions.has_int16_with_int32_bias,
    ),
    ReferenceFault(
        "int16-greater",
        "an int16 `GREATER`",
        (TFLM,),
        ("greater",),
        "accepts a type that it has no kernel for, and gives unrelated results",
        spoils=conditions.is_int16,
    ),
    ReferenceFault(
        "lstm-activation",
        "a float `LSTM` with no activation",
        (LITERT,),
        ("lstm",),
        "reads memory that it has not written",
        spoils=conditions.lstm_has_no_activation,
    ),
    ReferenceFault(
        "lstm-projection",
        "a float `LSTM` whose projection widens",
        (LITERT,),
        ("lstm",),
        "overruns a buffer that has the cell's width, and may crash",
        stops=conditions.lstm_projection_widens,
        spoils=conditions.lstm_projection_widens,
    ),
    ReferenceFault(
        "lstm-peepholes",
        "an integer `LSTM` with peepholes and a projection of another width",
        (LITERT,),
        ("lstm",),
        "takes the output's width for the cell's, and may crash",
        stops=conditions.lstm_peepholes_meet_projection,
        spoils=conditions.lstm_peepholes_meet_projection,
    ),
    ReferenceFault(
        "spare-detections",
        "the fast form of `TFLite_Detection_PostProcess`, with fewer boxes than slots",
        BOTH,
        ("detect",),
        "leaves the spare slots unwritten",
        spoils=conditions.detections_leave_slots,
    ),
    ReferenceFault(
        "equal-classes",
        "a box of `TFLite_Detection_PostProcess` that lists classes of equal scores",
        (LITERT,),
        ("detect",),
        "orders them as its C++ library happens to",
        spoils=conditions.box_has_equal_classes,
    ),
    ReferenceFault(
        "equal-scores",
        "a `NON_MAX_SUPPRESSION` of equal scores",
        (LITERT,),
        ("non_max_suppression",),
        "orders them as its C++ library happens to",
        spoils=conditions.boxes_have_equal_scores,
    ),
)
