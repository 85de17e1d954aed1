"""What a comparison found, and the forms in which it is shown.

A `report` holds `findings`, one for each operator. It gives itself as JSON, as a `summary` of a few lines, and as a web
`page` with `pictures` of the errors. Nothing here decides a verdict.
"""
