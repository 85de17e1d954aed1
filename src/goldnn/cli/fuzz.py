"""goldnn fuzz: testing a back end on generated models."""

import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from typer import Option

from goldnn.cli import options
from goldnn.cli.describing import counted, show_skipped
from goldnn.cli.printing import complain, fail_if, print_json, progress, say, table
from goldnn.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from goldnn.cases import Case
    from goldnn.fuzz import Finding, Plan, Report
    from goldnn.fuzz.saving import FindingFolder
    from goldnn.fuzz.tally import Reasons

Format = Literal["tflite", "onnx", "c", "timvx"]
Names = list[str] | None

_SECONDS_BETWEEN_LINES = 10


def command(
    backend: options.Backend = None,
    count: Annotated[int, Option(min=1, metavar="N", help="How many cases.")] = 1000,
    operators: Annotated[Names, Option(metavar="A,B", help="Only these kinds, such as CONV_2D. See --list.")] = None,
    types: Annotated[Names, Option(metavar="A,B", help="Only these, such as int8 or uint8. See --list.")] = None,
    names: Annotated[Names, Option("--case", metavar="NAME", help="Only this case, as a finding names it.")] = None,
    steps: Annotated[int, Option(min=0, metavar="N", help="How many steps a quantized result may be off.")] = 0,
    folder: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="Where reproducers or cases are written.")
    ] = Path("goldnn-fuzz"),
    format_: Annotated[
        Format | None, Option("--format", help="How cases are saved. By default as the back end gets them, or tflite.")
    ] = None,
    listing: Annotated[bool, Option("--list", help="Only show the operators and types.")] = False,
    shrink_time: Annotated[
        float, Option(metavar="SECONDS", help="How long a failure may be shrunk. With 0, none is.")
    ] = 120.0,
    timeout: options.Timeout = 60.0,
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = None,
    engine: options.Engine = "reference",
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Test a back end on generated models, and shrink those that fail.

    With no --backend, write the cases and their golden outputs.
    """
    from goldnn.backends import Device
    from goldnn.formats import DEFAULT_FORMAT, format_among
    from goldnn.fuzz import Plan, cases, fuzz
    from goldnn.fuzz.saving import FindingFolder

    device = None if backend is None else Device(backend, timeout)
    model_format = format_among(device.formats if device else (), format_ or DEFAULT_FORMAT).name
    saved_as = format_ or cast(Format, model_format)
    plan = Plan(
        count=count,
        seed=seed,
        operators=_names(operators),
        types=_names(types),
        tolerance=steps,
        names=_names(names),
        shrink_time=shrink_time,
        format=model_format,
        arithmetic=arithmetic,
        engine=engine,
    )
    if listing:
        _list(plan, as_json)
        return
    if folder.exists() and not folder.is_dir():
        raise InputError("it is not a folder").at(folder)
    setting = {"backend": backend, "arithmetic": plan.profile.name, "seed": seed, "count": plan.count}
    if device is None:
        skipped: dict[str, str] = {}
        generated = cases(plan, jobs=jobs, scheduler=scheduler, on_unwritable=skipped.__setitem__)
        _write_all(generated, skipped, saved_as, folder, setting, as_json)
        return

    again = _replay_command(device.name, arithmetic, plan, format_)
    saved = FindingFolder(folder, saved_as, lambda finding: _facts(finding, plan, again))
    report = fuzz(device, plan, jobs=jobs, scheduler=scheduler, on_change=partial(_save, saved), progress=_stage)
    findings = [_facts(finding, plan, again) for finding in report.findings]
    for facts in findings:
        if facts["name"] not in saved.refusals:
            facts["files"] = saved.files[facts["name"]]
    if as_json:
        counts = {"passed": report.passed, "failed": report.failed, "refused": report.refused}
        reasons = {"refusals": _reasons(report.refusals), "unwritable": _reasons(report.unwritable)}
        tolerances = {"tolerance": steps, "tolerated": report.tolerated}
        print_json({**setting, "format": plan.format, **tolerances, **counts, "findings": findings, **reasons})
    else:
        title = f"{counted(plan.count, 'case')} on {backend}, {plan.profile.name} arithmetic, seed {seed}"
        _show(report, findings, title, "within the tolerance" if steps else "by a step, beside ties of inexact floats")
    for refusal in saved.refusals.values():
        raise refusal  # after the report, which tells how to get each case again
    fail_if(not report.ok)


def _names(arguments: Names) -> list[str]:
    return " ".join(arguments or ()).lower().replace(",", " ").split()


def _replay_command(backend: str, arithmetic: str | None, plan: "Plan", format_: Format | None) -> list[str]:
    """The words of a command that, given a case's name, runs that case again."""
    given = {
        "--backend": backend,
        "--arithmetic": arithmetic,
        "--steps": plan.tolerance,
        "--operators": ",".join(plan.operators),
        "--format": format_ if format_ == "onnx" else None,
    }
    words = ["goldnn", "fuzz"]
    for flag, value in given.items():
        if value:
            words += [flag, str(value)]
    return words


def _list(plan: "Plan", as_json: bool) -> None:
    types: dict[str, list[str]] = {}
    for operator, type_ in plan.pairs:
        types.setdefault(operator, []).append(type_)
    if as_json:
        print_json({"operators": types})
    else:
        table(["operator", "types"], [(operator, " ".join(names)) for operator, names in types.items()])


def _write_all(
    cases: Iterable["Case"],
    skipped: dict[str, str],
    format_: Format,
    folder: Path,
    setting: dict[str, Any],
    as_json: bool,
) -> None:
    from goldnn.cases.formats import case_files
    from goldnn.data import stream_outputs

    written = []

    def files() -> Iterator[tuple[Path, bytes]]:
        with progress("generating", setting["count"]) as advance:
            for case in cases:
                advance()
                try:
                    contents = case_files(case, format_, folder)
                except UnsupportedError as error:
                    skipped[case.name] = str(error)
                    continue
                if as_json:
                    written.append({"name": case.name, "files": [*contents]})
                yield from contents.items()

    stream_outputs("fuzz", files())
    if as_json:
        left_out = [{"name": name, "reason": reason} for name, reason in skipped.items()]
        print_json({**setting, "cases": written, "skipped": left_out})
    else:
        show_skipped([*skipped.values()])
        total = counted(setting["count"] - len(skipped), "case")
        say(f"wrote {total} to {folder}, with the outputs of {setting['arithmetic']} arithmetic")
    if len(skipped) == setting["count"]:
        raise InputError(f"the format {format_} can hold none of these cases")


def _facts(finding: "Finding", plan: "Plan", again: Sequence[str]) -> dict[str, Any]:
    """What a finding shows, and how to get it again."""
    from goldnn.backends.command import join_words

    trial = finding.trial
    case = finding.reproducer
    return {
        "name": case.name,
        "operators": finding.operators,
        "type": trial.type,
        "symptom": finding.symptom,
        "count": finding.count,
        "run": finding.run,
        "shrunk": finding.is_shrunk,
        "seed": trial.seed,
        "arithmetic": plan.profile.name,
        "model": str(case.to_graph()),
        "details": finding.details,
        "command": join_words([*again, "--case", case.name]),
    }


def _save(saved: "FindingFolder", findings: Sequence["Finding"]) -> None:
    known = set(saved.files)
    for finding in saved.update(findings):
        name = finding.reproducer.name
        culprit = f"{' + '.join(finding.operators)} {finding.trial.type}, {finding.symptom}"
        where = f"not saved: {saved.refusals[name]}" if name in saved.refusals else saved.files[name][0]
        complain(f"{'shrank' if name in known else 'found'} {culprit}: {where}")


@contextmanager
def _stage(name: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal. A log gets a line now and then, so that a slow device is not taken for a dead one."""
    done = 0
    last_line = time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_line
        done += count
        advance_bar(count)
        if not sys.stderr.isatty() and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            complain(f"{name}: {done:,} of {total:,}")

    with progress(name, total) as advance_bar:
        yield advance


def _reasons(reasons: "Reasons") -> list[dict[str, Any]]:
    return [
        {"operator": operator, "type": type_, "count": count, "reason": reason}
        for (operator, type_), (count, reason) in reasons.items()
    ]


def _show(report: "Report", findings: Sequence[dict[str, Any]], title: str, allowance: str) -> None:
    for facts in findings:
        culprit = f"{' + '.join(facts['operators'])} {facts['type']}"
        say(f"{culprit}: {facts['symptom']} in {counted(facts['count'], 'case')}", "red", bold=True)
        reproducer = facts["files"][0] if "files" in facts else "not written"
        if not facts["shrunk"]:
            reproducer = f"{reproducer} (not fully shrunk)"
        lines = [facts["model"], facts["details"], f"reproducer: {reproducer}", f"again: {facts['command']}"]
        say(textwrap.indent("\n".join(lines), "  ") + "\n")
    for word, reasons in {"refused": report.refusals, "unwritable": report.unwritable}.items():
        if operators := ", ".join(sorted({operator for operator, _ in reasons})):
            say(textwrap.fill(f"{word} in some or all types (--json gives the reasons): {operators}", 100), "yellow")
    if report.tolerated:
        say(f"in {counted(report.tolerated, 'case')} that passed, integers differ {allowance}", "yellow")
    if not report.passed and not findings:
        say(f"nothing was compared: {_reasons(report.refusals or report.unwritable)[0]['reason']}", "red")
    counts = f"{report.passed} passed, {report.failed} failed, {report.refused} refused"
    unwritable = sum(count for count, _ in report.unwritable.values())
    say(f"{title}: {counts}" + (f", {unwritable} unwritable" if unwritable else ""), bold=True)
