"""Which tensor each of a device's dumps holds, and how the device wrote them all.

`match` leads. Names decide where they can (`match_by_name`), and numbers in them are settled over the whole set
(`numbering`, `settle`). Under each layout and encoding that is left (`conventions`, `screening`, `stated_layout`), the
values place the rest (`match_by_content`, `samples`, `similarity`). `checks` refuses dumps that would make the verdict
meaningless. The files themselves are read by `goldnn.data.dumps`.
"""
