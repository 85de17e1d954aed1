import json
import lzma
import random

import pytest
from damage import damaged, mutation_count
from spec_files import QUANTIZED_ADD, saved

import goldnn
from goldnn.cases import check
from goldnn.cases.formats import c_header, cpp_examples
from goldnn.cases.suites.criteria import case_of
from goldnn.specs import read_vectors, write_vectors
from goldnn.specs.language import read_spec

ODD_VALUES = [None, -1, 0, 1, 7, 2**31, 2**70, 0.5, 1e300, "", "x", "AAAA", [], [0], [[]], [2**40], {}, True]
ODD_VALUES += ["SUBGRAPH", "TENSOR_INT32", "NO_VALUE", "SUBGRAPH_INPUT", "WHILE", "RANDOM_MULTINOMIAL"]


@pytest.fixture
def vectors(tmp_path):
    write_vectors(read_spec(saved(tmp_path, QUANTIZED_ADD)), path := tmp_path / "sum.jsonl")
    return path


@pytest.mark.parametrize("change", [lzma.compress, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n")])
def test_other_ways_to_save_give_the_same_records(vectors, tmp_path, change):
    (other := tmp_path / "other").write_bytes(change(vectors.read_bytes()))
    write_vectors(read_vectors(other), again := tmp_path / "again.jsonl")
    assert again.read_bytes() == vectors.read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: b"", "no records"),
        (lambda text: text[:-20], "line 12: it is not one whole JSON record"),
        (lambda text: lzma.compress(text)[:-20], "compression is damaged"),
        (lambda text: text.decode().encode("utf-16"), "not UTF-8"),
        (lambda text: text.replace(b'"relaxed"', b'"loose"'), "line 1: the key 'relaxed' is missing"),
    ],
)
def test_damage_is_named(vectors, change, message):
    vectors.write_bytes(change(vectors.read_bytes()))
    with pytest.raises(goldnn.Error, match=message):
        list(read_vectors(vectors))


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def test_a_damaged_field_or_byte_runs_or_gives_an_error(vectors):
    lines = vectors.read_text().splitlines()
    generator = random.Random(0)
    ends = set()
    for _ in range(mutation_count(600)):
        fields = json.loads(generator.choice(lines))
        if generator.random() < 0.3:
            content = json.dumps(fields).encode()
            content = damaged(generator.choice([content, lzma.compress(content, preset=0)]), generator)
        else:
            owner, key = generator.choice(list(places(fields)))
            owner[key] = generator.choice(ODD_VALUES)
            content = json.dumps(fields).encode()
        vectors.write_bytes(content)
        try:
            (record,) = read_vectors(vectors)
            cpp_examples("any", [record])
            c_header("any", [case := case_of(record)])
            ends.add(check(case).status)
        except goldnn.Error:
            ends.add("refused")
    assert ends == {"passed", "failed", "refused"}
