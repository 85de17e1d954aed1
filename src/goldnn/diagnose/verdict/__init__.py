"""Whether each operator is identical, merely rounds otherwise, or is at fault.

`judge` decides, from the tensors that the device showed. `judge_backend` first gets them out of a back end, by
`bisection` if it shows only outputs. `judge_state` looks at all runs of a sequence together.

`judge_segment` asks of each `result` whether it may be sound. `device_rules` says how the device would compute it,
`unrounded` what it is exactly, `nearness` whether it is a rounding of that, and `drift` how far rounding can grow over
several operators. `symptoms` names a fault, by replaying hypotheses against its `evidence`.
"""
