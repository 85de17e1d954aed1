from pathlib import Path

from manual import Page

from goldnn.arithmetic import PROFILES, Profile
from goldnn.arithmetic.families import FAMILIES, VARIANTS
from goldnn.arithmetic.names import ABBREVIATIONS, METHODS, MODIFIERS

PAGE = Page("arithmetic.md")


def test_the_example_and_the_file_give_the_same_profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = PAGE.run_python()
    Path("by_hand.toml").write_text(PAGE.blocks("toml")[0])
    assert Profile.of("by_hand.toml") == scope["npu"]


def test_every_name_that_a_profile_may_hold_is_documented():
    formulas = {*METHODS, *ABBREVIATIONS}
    assert {
        name for name in {*PROFILES, *FAMILIES, *VARIANTS, *MODIFIERS, *formulas} if f"`{name}`" not in PAGE.text
    } == set()
