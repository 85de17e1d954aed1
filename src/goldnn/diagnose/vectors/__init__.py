"""Each layer's numbers, for a testbench: operands, multipliers, accumulators and results.

`cut_vectors` chooses the operators. `describe` turns each into a `layer`, with the help of `contractions`,
`elementwise` and `averages`, which follow the definitions step by step on a `worksheet`. `saving` writes the files.
"""
