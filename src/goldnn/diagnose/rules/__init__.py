"""How a device rounds, and how a rule leads to a value.

`fit` searches for the rules that reproduce a device, among those that `candidates` offers. `explain_value` goes the
other way: it takes one value under a known rule, and `derivation` spells out its steps.
`explain_numbers` needs no model: it rescales one accumulator under every rounding.
"""
