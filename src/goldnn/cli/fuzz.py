"""goldnn fuzz: testing a back end on generated models."""

import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from goldnn.cli import options
from goldnn.cli.describing import counted
from goldnn.cli.printing import fail_if, print_json, progress, say, table
from goldnn.errors import InputError

if TYPE_CHECKING:
    from goldnn.cases import Case
    from goldnn.fuzz import Finding, Plan, Report

Format = Literal["tflite", "c"]
Names = list[str] | None


def command(
    backend: Annotated[
        str | None, Option(metavar="NAME", help="What to test. With none, the cases are written to --output.")
    ] = None,
    count: Annotated[int, Option(min=1, metavar="N", help="How many cases.")] = 1000,
    operators: Annotated[
        Names, Option("--operators", "--ops", metavar="A,B", help="TFLite's names, such as CONV_2D.")
    ] = None,
    types: Annotated[Names, Option(metavar="A,B", help="Such as int8 or uint8. See --list.")] = None,
    names: Annotated[Names, Option("--case", metavar="NAME", help="Only this case, as a finding names it.")] = None,
    tolerance: Annotated[int, Option(min=0, metavar="STEPS", help="How far a quantized value may be off.")] = 0,
    folder: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="Where reproducers or cases are written.")
    ] = Path("goldnn-fuzz"),
    format_: Annotated[Format, Option("--format", help="As for spec export.")] = "tflite",
    listing: Annotated[bool, Option("--list", help="Only show the operators and types.")] = False,
    timeout: options.Timeout = 60.0,
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = None,
    engine: options.Engine = "reference",
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Test a back end on generated models, and shrink those that fail."""
    from goldnn.backends import Device
    from goldnn.fuzz import Plan, cases, fuzz

    plan = Plan(
        count=count,
        seed=seed,
        operators=_names(operators),
        types=_names(types),
        tolerance=tolerance,
        names=_names(names),
        arithmetic=arithmetic or "litert",
        engine=engine,
    )
    if listing:
        _list(plan, as_json)
        return
    if folder.exists() and not folder.is_dir():
        raise InputError("it is not a folder").at(folder)
    setting = {"backend": backend, "arithmetic": plan.profile.name, "seed": seed, "count": plan.count}
    if backend is None:
        _write_all(cases(plan, jobs=jobs, scheduler=scheduler), format_, folder, setting, as_json)
        return

    with progress("fuzzing", plan.count) as advance:
        device = Device(backend, timeout)
        report = fuzz(device, plan, jobs=jobs, scheduler=scheduler, advance=advance)
    again = _replay_command(backend, arithmetic, plan)
    findings = [_facts(finding, plan, again) for finding in report.findings]
    refusal = None
    try:
        findings = _saved(report.findings, findings, format_, folder)
    except InputError as error:
        refusal = error  # the report comes first, since it may have taken hours, and tells how to get each case again
    if as_json:
        counts = {"passed": report.passed, "failed": report.failed, "refused": report.refused}
        print_json({**setting, "tolerance": tolerance, **counts, "findings": findings, "refusals": _refusals(report)})
    else:
        title = f"{counted(plan.count, 'case')} on {backend}, {plan.profile.name} arithmetic, seed {seed}"
        _show(report, findings, title)
    if refusal:
        raise refusal
    fail_if(not report.ok)


def _names(arguments: Names) -> list[str]:
    return " ".join(arguments or ()).lower().replace(",", " ").split()


def _replay_command(backend: str, arithmetic: str | None, plan: "Plan") -> list[str]:
    """The words of a command that, given a case's name, runs that case again."""
    given = {
        "--backend": backend,
        "--arithmetic": arithmetic,
        "--tolerance": plan.tolerance,
        "--operators": ",".join(plan.operators),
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


def _write_all(cases: Iterable["Case"], format_: Format, folder: Path, setting: dict[str, Any], as_json: bool) -> None:
    from goldnn.cases.formats import case_files
    from goldnn.data import stream_outputs

    written = []

    def files() -> Iterator[tuple[Path, bytes]]:
        with progress("generating", setting["count"]) as advance:
            for case in cases:
                contents = case_files(case, format_, folder)
                if as_json:
                    written.append({"name": case.name, "files": [*contents]})
                yield from contents.items()
                advance()

    stream_outputs("fuzz", files())
    if as_json:
        print_json({**setting, "cases": written})
    else:
        total = counted(setting["count"], "case")
        say(f"wrote {total} to {folder}, with the outputs of {setting['arithmetic']} arithmetic")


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
        "seed": trial.seed,
        "arithmetic": plan.profile.name,
        "model": str(case.to_graph()),
        "details": finding.details,
        "command": join_words([*again, "--case", case.name]),
    }


def _saved(
    findings: Sequence["Finding"], notes: Sequence[dict[str, Any]], format_: Format, folder: Path
) -> list[dict[str, Any]]:
    """Write each reproducer with its note. Gives the notes with their `files`."""
    from goldnn.cases.formats import case_files
    from goldnn.data import write_outputs

    reproducers: dict[Path, bytes] = {}
    descriptions = {}
    saved = []
    for finding, note in zip(findings, notes, strict=True):
        contents = case_files(finding.reproducer, format_, folder)
        reproducers.update(contents)
        description = folder / f"{note['name']}.finding.json"
        descriptions[description] = json.dumps(note, indent=2).encode() + b"\n"
        saved.append({**note, "files": [*contents, description]})
    write_outputs("fuzz", (reproducers | descriptions).items())
    return saved


def _refusals(report: "Report") -> list[dict[str, Any]]:
    return [
        {"operator": operator, "type": type_, "count": count, "reason": reason}
        for (operator, type_), (count, reason) in report.refusals.items()
    ]


def _show(report: "Report", findings: Sequence[dict[str, Any]], title: str) -> None:
    for facts in findings:
        culprit = f"{' + '.join(facts['operators'])} {facts['type']}"
        say(f"{culprit}: {facts['symptom']} in {counted(facts['count'], 'case')}", "red", bold=True)
        reproducer = facts["files"][0] if "files" in facts else "not written"
        lines = [facts["model"], facts["details"], f"reproducer: {reproducer}", f"again: {facts['command']}"]
        say(textwrap.indent("\n".join(lines), "  ") + "\n")
    if report.refusals:
        refused = sorted({operator for operator, _ in report.refusals})
        say(
            textwrap.fill(f"refused in some or all types (--json gives the reasons): {', '.join(refused)}", 100),
            "yellow",
        )
    if not report.passed and not findings:
        say(f"nothing was compared: {_refusals(report)[0]['reason']}", "red")
    say(f"{title}: {report.passed} passed, {report.failed} failed, {report.refused} refused", bold=True)
