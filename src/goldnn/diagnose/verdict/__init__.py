"""Whether each operator is identical, merely rounds otherwise, or is at fault.

`judge` decides, from the tensors that the device showed. `drift` says how far rounding can grow over several operators.
`symptoms` names a fault by the pattern in its `evidence`. `judge_backend` first gets the tensors out of a back end, by
`bisection` if it shows only outputs. `judge_state` looks at all runs of a sequence together.
"""
