import pytest

import goldnn
from goldnn.arithmetic import PROFILES, Profile
from goldnn.arithmetic.families import FAMILIES


def test_the_longest_key_wins():
    profile = Profile.of("litert").override({"conv.int8": "one-step", "conv.int8.per-channel": "short"})
    keys = ("conv.uint8", "conv.int8.bias64", "conv.int8.per-channel")
    assert [str(profile.rule(key)) for key in keys] == ["two-step", "one-step", "short"]


def test_overriding_a_family_replaces_its_special_cases():
    assert str(Profile.of("litert").override({"conv": "float64"}).rule("conv.int16.bias64")) == "float64"


@pytest.mark.parametrize("base", PROFILES)
@pytest.mark.parametrize("rules", [{}, {"conv": "one-step"}, {"conv.int8": "short/scales32", "mean": "raw"}])
def test_a_saved_profile_reads_back(tmp_path, base, rules):
    profile = Profile.of(base).override(rules, name='ünït "A"\\\n\x7f😀')
    profile.save(tmp_path / "device.toml")
    assert Profile.of(str(tmp_path / "device.toml")) == profile


@pytest.mark.parametrize(
    "text",
    [
        'format = 1\nname = "npu"\nbase = "tflm"\n\n[rules]\n"conv.int8" = "one-step"\n',
        "\ufeffbase='tflm'  # the board\r\n[rules]\r\nconv.int8 = 'one-step'",
        'base = "tflm"\n[rules.conv]\nint8 = "one-step"\n',
    ],
)
def test_a_file_as_users_write_it(tmp_path, text):
    (tmp_path / "npu.toml").write_bytes(text.encode())
    assert Profile.of(tmp_path / "npu.toml") == Profile.of("tflm").override({"conv.int8": "one-step"}, "npu")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no profile to start from"),
        ("base = litert", "not valid TOML"),
        ('base = "tensorrt"', "no base profile 'tensorrt'"),
        ("base = [1]", "no base profile"),
        ('format = 3\nbase = "litert"', "format 3"),
        ('base = "litert"\nconv = "one-step"', r"put a line \[rules\]"),
        ('base = "litert"\nrules = 3', "not a table"),
        ('base = "litert"\n[rule]\nconv = "one-step"', "no setting 'rule'"),
        ('base = "litert"\n[rules]\nconv2d = "one-step"', "no operator family 'conv2d'"),
        ('base = "litert"\n[rules]\nconv.i8 = "one-step"', "no element type 'i8'"),
        ('base = "litert"\n[rules]\nconv.int8.channel = "one-step"', "no variant 'channel'"),
        ('base = "litert"\n[rules]\nconv = "raw"', "no conv rule 'raw'"),
        ('base = "litert"\n[rules]\nconv = 1', "no conv rule 1"),
        ('base = "litert"\n[rules]\nconv = "one-step/fast"', "unknown modifier 'fast'"),
        ('base = "litert"\n[rules]\nconv.int8 = "short"\n"conv.int8" = "float64"', "conv.int8 twice"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, cause):
    (tmp_path / "npu.toml").write_text(text)
    with pytest.raises(goldnn.InputError, match=f"npu.toml.*{cause}"):
        Profile.of(tmp_path / "npu.toml")


@pytest.mark.parametrize("name", ["tensorrt", "missing.toml", 3])
def test_an_unknown_profile(name):
    with pytest.raises(goldnn.InputError, match=str(name)):
        Profile.of(name)


def test_a_profile_needs_every_family():
    with pytest.raises(goldnn.InputError, match="no rule for depthwise"):
        Profile("partial", {"conv": "two-step"})
    assert all(profile.rules.keys() >= FAMILIES.keys() for profile in PROFILES.values())
