"""Which tensor each of a device's dumps holds, and how the device wrote them all.

`match` leads. It takes each way to read the names (`match_by_name`, `name_schemes`) under each layout and encoding
(`conventions`), lets the values place the rest (`match_by_content`, `similarity`), and keeps what fits best. `checks`
refuses dumps that would make the verdict meaningless. The files themselves are read by `goldnn.data.dumps`.
"""
