"""A model to send to a vendor, with its inputs and the outputs that it should give.

`cut_operators` keeps a few operators, and may scramble and shrink them for as long as the device shows the
`same_failure`. `expose_tensors` keeps them all, and makes inner tensors outputs. Both give a `reproducer`.
"""
