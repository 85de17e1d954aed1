"""Measuring what a device gives for each value, for a model's functions of one 8-bit operand."""

import numpy as np

from goldnn.arithmetic import Profile
from goldnn.arithmetic.measured import Site, Table
from goldnn.diagnose.probing.interview import Interview
from goldnn.diagnose.probing.questions import Answer, Question
from goldnn.graph import Graph, Node
from goldnn.passes import rule_for
from goldnn.passes.bind import table_site

_SHAPE = (1, 4, 4, 16)


def measure_tables(interview: Interview, graph: Graph, profile: Profile) -> list[Table]:
    """Those that differ from what the profile gives without them."""
    nodes = {site: node for part in graph.walk() for node in part.nodes if (site := table_site(node))}
    questions = {site: _every_value(node) for site, node in nodes.items()}
    interview.max_runs += 1
    replies = interview.ask([[question] for question in questions.values()], "the model's tables", reserve=0)
    tables = []
    for site, question in questions.items():
        reply = replies[question]
        if isinstance(reply, Answer) and _is_news(site, reply, profile):
            tables.append(Table(site, tuple(reply.values.reshape(-1).tolist())))
    return tables


def _every_value(node: Node) -> Question:
    (x,) = node.operands
    low, high = x.limits
    values = np.arange(low, high + 1).astype(x.dtype).reshape(_SHAPE)
    return Question.of(node.op, [x.blank().holding(values)], node.outputs[0].blank(), 1, **node.attributes)


def _is_news(site: Site, answer: Answer, profile: Profile) -> bool:
    if answer.values.shape != _SHAPE or answer.values.dtype != answer.question.out.dtype:
        return False  # no table describes that, and the comparison of the whole model will report it
    rule = rule_for(answer.question.node, profile)
    return site in profile.tables or rule is None or not answer.is_given_by(rule)
