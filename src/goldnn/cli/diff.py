"""goldnn diff"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from goldnn.cli import options
from goldnn.cli.describing import feed_facts, show_feeds, show_summary
from goldnn.cli.printing import fail_if, print_json, say, table
from goldnn.errors import InputError

if TYPE_CHECKING:
    from goldnn.diagnose import Report


@options.reads_images
def command(
    model: options.Model,
    inputs: options.Inputs = None,
    dumps: Annotated[Path | None, Option(metavar="PATH", help="The device's tensors: a file or a folder.")] = None,
    backend: options.Backend = None,
    mapping: Annotated[
        list[str] | None,
        Option(
            "--map", metavar="DUMP=TENSOR", help="A dump's tensor, by index or name; none leaves it out. Repeatable."
        ),
    ] = None,
    layout: Annotated[
        str | None, Option(metavar="PARTS", help="Of the dumps: nchw, or nc1hwc0,channels=16... By default, found out.")
    ] = None,
    exact: Annotated[bool, Option("--exact", help="Exit with 1 on any difference, not only on a fault.")] = False,
    tolerance: Annotated[float | None, Option(metavar="R", help="The relative error that floats may have.")] = None,
    steps: Annotated[
        int | None, Option(min=0, metavar="N", help="How many steps a quantized result may be off.")
    ] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write the report as a web page.")] = None,
    save_profile: Annotated[Path | None, Option(metavar="FILE.toml", help="Write the device's rules.")] = None,
    timeout: options.Timeout = 60.0,
    *,
    images: "options.ImageOptions",
    signature: options.Signature = None,
    engine: options.Engine = "reference",
    threads: options.Threads = None,
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Find where and why a device differs: identical, rounding or a fault, for each operator."""
    from goldnn import data, diagnose
    from goldnn.data.dump_files import dump_files
    from goldnn.formats import ModelFile

    model_file = ModelFile.of(model)
    session = diagnose.open_session(model_file, arithmetic, signature=signature)
    feeds = []
    if inputs or images or not dumps:  # otherwise the dumps may hold the input
        feeds = data.read_inputs(session, inputs, seed=seed, sequences=True, **images)
    dumped = dump_files(dumps) if dumps else []
    options.protect([model, arithmetic, *dumped, *(feed.path for feed in feeds)], [html, save_profile])
    if save_profile:
        options.check_profile_path(save_profile)
    if (dumps is None) == (backend is None):
        raise InputError("give either --dumps or --backend")
    if backend is not None and (mapping or layout):
        raise InputError("--map and --layout apply to --dumps, not to --backend")
    report = diagnose.diff(
        model_file,
        [feed.array for feed in feeds] if feeds else None,
        dumps=dumps,
        backend=backend,
        mapping=dict(map(_parse_pair, mapping or [])),
        layout=layout,
        tolerance=tolerance,
        steps=steps,
        timeout=timeout,
        arithmetic=arithmetic,
        engine=engine,
        threads=threads,
        seed=seed,
        signature=signature,
    )
    if html:
        report.save_html(html)
    if save_profile:
        replace(report.profile, name=save_profile.name).save(save_profile)
    if as_json:
        print_json({**report.to_json(), "inputs": feed_facts(feeds)})
    else:
        say(f"{model} against {report.source}")
        show_feeds(feeds)
        _show_details(report)
        show_summary(report)
        for path in filter(None, [html, save_profile]):
            say(f"wrote {path}")
    fail_if(report.differences if exact else report.faults)


def _parse_pair(pair: str) -> tuple[str, str | None]:
    dump, equals, tensor = pair.partition("=")
    if not equals:
        raise InputError(f"--map is {pair!r}", fix="write DUMP=TENSOR, as in layer3.bin=12")
    return dump.strip(), tensor.strip() or None


def _show_details(report: "Report") -> None:
    if report.matches:
        say()
        _show_matches(report)
    say()
    _show_operators(report)
    if report.differences and report.rules:
        say()
        _show_rules(report)
    say()


def _show_matches(report: "Report") -> None:
    rows = [
        (match.dump, match.tensor and match.tensor.index, match.by, match.reading, match.doubt)
        for match in report.matches
    ]
    table(["dump", "tensor", "matched by", "read as", "ambiguous"], rows)


def _show_operators(report: "Report") -> None:
    rows = []
    for finding in report.compared:
        own = finding.own if finding.comparisons else ""
        inherited = finding.inherited if finding.comparisons else ""
        verdict = [finding.verdict, finding.differing_runs] if report.runs > 1 else [finding.verdict]
        rows.append((finding.operator.index, finding.operator.kind, *verdict, own, inherited, finding.reason))
    verdict_titles = ["verdict", "in the runs"] if report.runs > 1 else ["verdict"]
    table(["index", "operator", *verdict_titles, "own error", "inherited", "why"], rows)
    say("An error is the largest difference, in steps for integers, with the share of values that differ.")


def _show_rules(report: "Report") -> None:
    rows = []
    for fit in report.rules:
        more = f", and {len(fit.also) - 1} more" if len(fit.also) > 1 else ""
        other_rules = fit.also[0] + more if fit.also else ""
        rows.append((fit.key, fit.usual, fit.rule or "unknown", f"{fit.reproduced} of {fit.compared}", other_rules))
    table(["key", "golden rule", "device's rule", "reproduces", "fits too"], rows)
