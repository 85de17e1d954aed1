import re
from pathlib import Path

from goldnn.arithmetic import PROFILES, Profile
from goldnn.arithmetic.families import FAMILIES, VARIANTS
from goldnn.arithmetic.rules import MODIFIERS

PAGE = (Path(__file__).parents[2] / "docs" / "arithmetic.md").read_text(encoding="utf-8")


def test_the_example_and_the_file_give_the_same_profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], scope)
    Path("by_hand.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    assert Profile.of("by_hand.toml") == scope["npu"]


def test_every_name_that_a_profile_may_hold_is_documented():
    formulas = {formula for known in FAMILIES.values() for formula in known}
    assert {
        name for name in {*PROFILES, *FAMILIES, *VARIANTS, *MODIFIERS, *formulas} if f"`{name}`" not in PAGE
    } == set()
