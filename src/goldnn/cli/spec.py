"""goldnn spec run and goldnn spec export: NNAPI test specs and vector files."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from goldnn.cli import options
from goldnn.cli.describing import counted, show_skipped
from goldnn.cli.printing import BAD_INPUT, complain, fail_if, print_json, progress, say, table
from goldnn.errors import InputError

if TYPE_CHECKING:
    from goldnn.cases.suites.running import Outcome

STATUSES = ("passed", "failed", "skipped")
SHOWN_FAILURES = 25

command = typer.Typer(
    help="Run or export NNAPI test specs and vector files. A spec is a Python program, and is executed."
)

Paths = Annotated[
    list[Path],
    Argument(metavar="PATH", help="Specs, vector files, or folders of *.mod.py and *.jsonl[.xz].", show_default=False),
]
Keywords = Annotated[
    str, Option("-k", metavar="WORDS", help="Only the examples whose names fit, as in 'conv and not relaxed'.")
]
Exact = Annotated[bool, Option("--exact", help="Integers must be equal, where Android lets them be one off.")]
Signed = Annotated[bool, Option("--signed", help="Only unsigned models of one operation, turned into signed ones.")]


@command.command()
def run(
    paths: Paths,
    keywords: Keywords = "",
    blank_sizes: Annotated[bool, Option("--blank-sizes", help="Leave the outputs' sizes for the run to find.")] = False,
    signed: Signed = False,
    exact: Exact = False,
    backend: options.Backend = None,
    timeout: options.Timeout = 60.0,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write the verdicts as JUnit XML.")] = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="List every example.")] = False,
    jobs: options.Jobs = None,
    engine: options.Engine = "reference",
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Run each example, and compare its outputs with the expected ones."""
    from goldnn.arithmetic import Profile
    from goldnn.backends import Device
    from goldnn.cases.suites.junit import junit_xml
    from goldnn.cases.suites.running import Outcome, ReadFailure, Tester, run_suite
    from goldnn.cases.suites.sources import Selection, find_files
    from goldnn.files import write

    files = find_files(paths)
    selection = Selection(keywords, blank_sizes, signed, seed, exact)
    profile = Profile.of(arithmetic or "nnapi")
    options.protect([*files, arithmetic], [junit])
    outcomes: list[Outcome] = []
    unread: list[ReadFailure] = []
    with Device(backend, timeout) if backend else nullcontext() as device, progress("files", len(files)) as advance:
        reached = set(files[:1])
        for result in run_suite(files, Tester(engine, profile, device), selection, jobs):
            if result.path not in reached:
                reached.add(result.path)
                advance()
            if isinstance(result, Outcome):
                outcomes.append(result)
            else:
                unread.append(result)
    errors = [failure.message for failure in unread]
    _require_some(outcomes or errors)

    if as_json:
        setting = {"backend": backend} if backend else {"engine": engine, "arithmetic": profile.name}
        print_json(_run_facts(outcomes, errors, setting))
    else:
        _show_outcomes(outcomes, verbose)
        _show_totals(
            outcomes, errors, f"back end {backend}" if backend else f"{engine} engine, arithmetic {profile.name}"
        )
    if junit:
        write(junit, junit_xml(outcomes, unread))
    _refuse(errors)
    counts = _counts(outcomes)
    fail_if(counts["failed"] or not counts["passed"])


@command.command()
def export(
    paths: Paths,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder to write into.")],
    form: Annotated[
        Literal["jsonl", "c", "cpp", "tflite", "timvx"],
        Option("--format", help="Vector files, C headers, Android's C++ examples, .tflite files, or TIM-VX programs."),
    ] = "jsonl",
    record: Annotated[bool, Option("--record", help="Compute the expected outputs, in place of any given.")] = False,
    keywords: Keywords = "",
    signed: Signed = False,
    exact: Exact = False,
    jobs: options.Jobs = None,
    engine: options.Engine = "reference",
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Write each example and its variations for another test harness."""
    from goldnn.arithmetic import Profile
    from goldnn.cases.suites.exporting import Exporter, destinations
    from goldnn.cases.suites.sources import Selection, find_files

    files = find_files(paths)
    targets = destinations(paths, files, form, output)
    options.protect([*files, arithmetic], targets.values())
    selection = Selection(keywords, signed=signed, seed=seed, exact=exact)
    exporter = Exporter(form, selection, record, engine, Profile.of(arithmetic or "nnapi"))
    with progress("files", len(files)) as advance:
        results = exporter.export_all(targets, jobs, advance)
    examples = sum(result.examples for result in results)
    skipped = [(name, reason) for result in results for name, reason in result.skipped.items()]
    errors = [result.error for result in results if result.error]
    _require_some(examples or skipped or errors)

    if as_json:
        written = [path for result in results for path in result.written]
        left_out = [{"name": name, "reason": reason} for name, reason in skipped]
        print_json({"examples": examples, "written": written, "skipped": left_out, "errors": errors})
    else:
        show_skipped([reason for _, reason in skipped])
        say(f"wrote {counted(examples, 'example')} to {output}")
    _refuse(errors)
    if not examples:
        raise InputError(f"the format {form} can hold none of these examples")


def _require_some(results: object) -> None:
    if not results:
        raise InputError("no example fits the selection")


def _refuse(errors: Sequence[str]) -> None:
    for error in errors[:SHOWN_FAILURES]:
        complain(error)
    if len(errors) > SHOWN_FAILURES:
        complain(f"and {len(errors) - SHOWN_FAILURES:,} more, which --json lists")
    if errors:
        raise typer.Exit(BAD_INPUT)


def _counts(outcomes: Sequence["Outcome"]) -> dict[str, int]:
    found: Counter[str] = Counter(outcome.verdict.status for outcome in outcomes)
    return {status: found[status] for status in STATUSES}


def _tolerated(outcomes: Sequence["Outcome"]) -> int:
    return sum(outcome.verdict.is_tolerated for outcome in outcomes)


def _by_operation(outcomes: Sequence["Outcome"]) -> dict[str, dict[str, int]]:
    groups = defaultdict(list)
    for outcome in outcomes:
        for operation in outcome.operations:
            groups[operation].append(outcome)
    return {operation: _counts(groups[operation]) for operation in sorted(groups)}


def _native_share(outcomes: Sequence["Outcome"]) -> tuple[int, int]:
    """How many operations ran as machine code, and out of how many."""
    return sum(outcome.native[0] for outcome in outcomes), sum(outcome.native[1] for outcome in outcomes)


def _run_facts(outcomes: Sequence["Outcome"], errors: Sequence[str], setting: dict[str, str]) -> dict[str, Any]:
    native, operations = _native_share(outcomes)
    share = {"native_operations": native, "counted_operations": operations} if operations else {}
    return {
        **_counts(outcomes),
        "tolerated": _tolerated(outcomes),
        **setting,
        **share,
        "errors": errors,
        "operations": _by_operation(outcomes),
        "examples": [*map(_example_facts, outcomes)],
    }


def _example_facts(outcome: "Outcome") -> dict[str, Any]:
    verdict = outcome.verdict
    facts: dict[str, Any] = {"name": verdict.name, "status": verdict.status, "file": outcome.path}
    if verdict.details:
        facts["reason"] = verdict.details
    if verdict.mismatches:
        facts["mismatches"] = [
            {"output": position, "index": at, "expected": expected, "actual": actual}
            for position, mismatch in verdict.mismatches.items()
            for at, expected, actual in mismatch.elements
        ]
    return facts


def _show_outcomes(outcomes: Sequence["Outcome"], verbose: bool) -> None:
    if outcomes:
        table(["operation", *STATUSES], ([name, *row.values()] for name, row in _by_operation(outcomes).items()))
        say()
    failed = [outcome for outcome in outcomes if outcome.verdict.status == "failed"]
    for outcome in outcomes if verbose else failed[:SHOWN_FAILURES]:
        verdict = outcome.verdict
        color = {"passed": "green", "failed": "red", "skipped": "yellow"}[verdict.status]
        say(f"{verdict.status.upper()} {verdict.name} ({outcome.path})", color)
        for line in verdict.details.splitlines():
            say(f"  {line}")
    if not verbose:
        if len(failed) > SHOWN_FAILURES:
            say(f"and {len(failed) - SHOWN_FAILURES:,} more, which --verbose lists")
        show_skipped([outcome.verdict.reason for outcome in outcomes if outcome.verdict.status == "skipped"])


def _show_totals(outcomes: Sequence["Outcome"], errors: Sequence[str], setting: str) -> None:
    native, operations = _native_share(outcomes)
    if operations:
        say(f"{native:,} of {counted(operations, 'operation')} ran natively")
    if tolerated := _tolerated(outcomes):
        say(f"{counted(tolerated, 'example')} passed with integers that differ, which --exact would fail", "yellow")
    counts = _counts(outcomes)
    totals = [f"{count:,} {status}" for status, count in counts.items()]
    if errors:
        totals.append(counted(len(errors), "error"))
    say(f"{', '.join(totals)} ({setting})", "red" if counts["failed"] or errors else "green", bold=True)
