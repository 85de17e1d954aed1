import pytest
from planted_faults import by_index, device_tensors

from goldnn.diagnose import assert_matches, diff


def test_the_assertion_says_where_and_why(network):
    graph, x = network
    clean, faulty = (by_index(device_tensors(graph, [x], *fault)) for fault in ((), ("128 off", 5)))
    assert assert_matches(graph, x, dumps=clean).verdict == "rounding"
    with pytest.raises(AssertionError, match="float32-even"):
        assert_matches(graph, x, dumps=clean, exact=True)
    with pytest.raises(AssertionError, match=r"operator 5 \(DEPTHWISE_CONV_2D.*128 off"):
        assert_matches(graph, x, dumps=faulty)


def test_the_page_keeps_names_as_text_and_fetches_nothing(network, tmp_path):
    graph, x = network
    hostile = '"><script>alert(1)</script>'
    graph = graph.rewired({tensor: tensor.shaped(tensor.dims, tensor.value) for tensor in graph.tensors})
    graph.name = graph.outputs[0].name = hostile
    shown = device_tensors(graph, [x], "scale", 7)
    diff(graph, x, dumps={t.name: array for t, array in shown.items()}).save_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert "//" not in "".join(part.partition("base64,")[0] for part in page.split('"'))
    assert page.index("<h1>fault in operator 7") < page.index("<svg")
