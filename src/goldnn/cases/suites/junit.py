"""A suite's outcomes as the JUnit XML that CI servers read."""

import re
from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from goldnn.cases.suites.running import Outcome, ReadFailure

# XML has no way to write these, even as references.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(outcomes: Sequence[Outcome], unread: Sequence[ReadFailure]) -> str:
    statuses = Counter(outcome.verdict.status for outcome in outcomes)
    root = Element("testsuites")
    suite = SubElement(
        root,
        "testsuite",
        name="goldnn spec",
        tests=str(len(outcomes) + len(unread)),
        failures=str(statuses["failed"]),
        skipped=str(statuses["skipped"]),
        errors=str(len(unread)),
        time=f"{sum(outcome.seconds for outcome in outcomes):.3f}",
    )
    for outcome in outcomes:
        verdict = outcome.verdict
        group = outcome.spec.split(".")[0]
        test = SubElement(suite, "testcase", classname=group, name=verdict.name, time=f"{outcome.seconds:.4f}")
        if not verdict.passed:
            tag = "failure" if verdict.status == "failed" else "skipped"
            SubElement(test, tag, message=verdict.details.partition("\n")[0]).text = verdict.details
    for failure in unread:
        test = SubElement(suite, "testcase", classname=failure.path.name.split(".")[0], name=str(failure.path))
        SubElement(test, "error", message=failure.message)
    indent(root)
    text = '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, encoding="unicode") + "\n"
    return _UNWRITABLE.sub(lambda found: ascii(found[0])[1:-1], text)
