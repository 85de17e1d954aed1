"""Android's spec and vector files as suites of cases: finding, running and exporting them."""
