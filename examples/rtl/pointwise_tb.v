// Checks one pointwise (1x1) convolution against the files of `goldnn cut --format hex`.
// Run it in the layer's folder. To test your own design, put it in the place of `requantize`.
`timescale 1ns / 1ps

// The two-step rule: a rounding multiply that keeps the high half, and then a rounding shift.
module requantize (
    input  wire signed [31:0] accumulator,
    input  wire        [30:0] multiplier,
    input  wire signed [ 7:0] shift,        // the real multiplier is multiplier * 2^(shift - 31)
    input  wire signed [ 7:0] zero_point,
    input  wire signed [ 7:0] clamp_min,
    input  wire signed [ 7:0] clamp_max,
    output wire signed [ 7:0] result
);
  wire [4:0] left = shift > 0 ? shift : 0;
  wire [4:0] right = shift > 0 ? 0 : -shift;

  // Ties go upward.
  wire signed [95:0] product = (accumulator * $signed({1'b0, multiplier})) <<< left;
  wire signed [95:0] high = (product + (96'sd1 <<< 30)) >>> 31;

  // Ties go away from zero, so the magnitude is rounded.
  wire signed [95:0] magnitude = high < 0 ? -high : high;
  wire signed [95:0] rounded = (magnitude + ((96'sd1 <<< right) >>> 1)) >>> right;
  wire signed [95:0] steps = (high < 0 ? -rounded : rounded) + zero_point;

  assign result = steps < clamp_min ? clamp_min : steps > clamp_max ? clamp_max : steps[7:0];
endmodule

module pointwise_tb;
  parameter PIXELS = 1;
  parameter INPUTS = 1;
  parameter OUTPUTS = 1;
  localparam MOST_SHOWN = 10;

  reg signed [7:0] x[0:PIXELS*INPUTS-1];
  reg signed [7:0] weights[0:OUTPUTS*INPUTS-1];
  reg signed [7:0] weights_zero_point[0:OUTPUTS-1];
  reg signed [31:0] bias[0:OUTPUTS-1];
  reg [30:0] multiplier[0:OUTPUTS-1];
  reg signed [7:0] shift[0:OUTPUTS-1];
  reg signed [7:0] input_zero_point[0:0];
  reg signed [7:0] output_zero_point[0:0];
  reg signed [7:0] clamp_min[0:0];
  reg signed [7:0] clamp_max[0:0];
  reg signed [31:0] golden_accumulator[0:PIXELS*OUTPUTS-1];
  reg signed [7:0] golden_output[0:PIXELS*OUTPUTS-1];

  integer pixel, channel, tap, at, errors;
  reg signed [31:0] accumulator;
  wire signed [7:0] result;

  requantize dut (
      .accumulator(accumulator),
      .multiplier(multiplier[channel]),
      .shift(shift[channel]),
      .zero_point(output_zero_point[0]),
      .clamp_min(clamp_min[0]),
      .clamp_max(clamp_max[0]),
      .result(result)
  );

  initial begin
    $readmemh("input.hex", x);
    $readmemh("weights.hex", weights);
    $readmemh("weights_zero_point.hex", weights_zero_point);
    $readmemh("bias.hex", bias);
    $readmemh("multiplier.hex", multiplier);
    $readmemh("shift.hex", shift);
    $readmemh("input_zero_point.hex", input_zero_point);
    $readmemh("output_zero_point.hex", output_zero_point);
    $readmemh("clamp_min.hex", clamp_min);
    $readmemh("clamp_max.hex", clamp_max);
    $readmemh("accumulator.hex", golden_accumulator);
    $readmemh("output.hex", golden_output);

    errors = 0;
    for (pixel = 0; pixel < PIXELS; pixel = pixel + 1) begin
      for (channel = 0; channel < OUTPUTS; channel = channel + 1) begin
        accumulator = bias[channel];
        for (tap = 0; tap < INPUTS; tap = tap + 1) begin
          accumulator = accumulator + (x[pixel*INPUTS+tap] - input_zero_point[0])
              * (weights[channel*INPUTS+tap] - weights_zero_point[channel]);
        end
        #1;
        at = pixel * OUTPUTS + channel;
        // A value that was never read is x, and must not pass for equal.
        if ((accumulator == golden_accumulator[at] && result == golden_output[at]) !== 1'b1) begin
          errors = errors + 1;
          if (errors <= MOST_SHOWN)
            $display("pixel %0d, channel %0d: accumulator %0d (golden %0d), output %0d (golden %0d)", pixel, channel,
                     accumulator, golden_accumulator[at], result, golden_output[at]);
        end
      end
    end
    if (errors != 0) $fatal(1, "FAIL: %0d of %0d values differ", errors, PIXELS * OUTPUTS);
    $display("PASS: %0d values", PIXELS * OUTPUTS);
    $finish;
  end
endmodule
