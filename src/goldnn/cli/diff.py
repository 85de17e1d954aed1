"""goldnn diff"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from goldnn.cli import options
from goldnn.cli.describing import feed_facts, show_feeds, show_summary
from goldnn.cli.printing import fail_if, print_json, say, table
from goldnn.errors import InputError

if TYPE_CHECKING:
    from goldnn.diagnose import Report


def command(
    model: options.Model,
    inputs: options.Inputs = None,
    dumps: Annotated[Path | None, Option(metavar="PATH", help="The device's tensors: a .npz file or a folder.")] = None,
    backend: options.Backend = None,
    mapping: Annotated[
        list[str] | None,
        Option(
            "--map", metavar="DUMP=TENSOR", help="A dump's tensor, by index or name; none leaves it out. Repeatable."
        ),
    ] = None,
    layout: Annotated[
        Literal["nhwc", "nchw"] | None, Option(case_sensitive=False, help="Of the dumps. The default is to find out.")
    ] = None,
    exact: Annotated[bool, Option("--exact", help="Exit with 1 on any difference, not only on a fault.")] = False,
    tolerance: Annotated[float | None, Option(metavar="R", help="The relative error that floats may have.")] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write the report as a web page.")] = None,
    save_profile: Annotated[Path | None, Option(metavar="FILE.toml", help="Write the device's rules.")] = None,
    timeout: options.Timeout = 60.0,
    mean: options.Mean = None,
    std: options.Std = None,
    engine: options.Engine = "reference",
    threads: options.Threads = None,
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Find where and why a device differs: identical, rounding or a fault, for each operator."""
    from goldnn import data, diagnose
    from goldnn.data.dumps import dump_files

    session = diagnose.open_session(model, arithmetic)
    feeds = (
        data.read_inputs(session, inputs, seed=seed, mean=mean, std=std) if inputs or mean or std or not dumps else []
    )
    dumped = dump_files(dumps) if dumps else []
    options.protect([model, arithmetic, *dumped, *(feed.path for feed in feeds)], [html, save_profile])
    if save_profile and save_profile.suffix.lower() != ".toml":
        raise InputError("a profile's name must end in .toml, for --arithmetic to know it").at(save_profile)
    report = diagnose.diff(
        model,
        [feed.array for feed in feeds] if feeds else None,
        dumps=dumps,
        backend=backend,
        mapping=dict(map(_parse_pair, mapping or [])),
        layout=layout,
        tolerance=tolerance,
        timeout=timeout,
        arithmetic=arithmetic,
        engine=engine,
        threads=threads,
        seed=seed,
    )
    if html:
        report.save_html(html)
    if save_profile:
        report.profile.save(save_profile)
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
        rows = [(m.dump, m.tensor and m.tensor.index, m.by, m.reading, m.doubt) for m in report.matches]
        table(["dump", "tensor", "matched by", "read as", "ambiguous"], rows)
    say()
    table(
        ["index", "operator", "verdict", "own error", "inherited", "why"],
        [
            (
                f.operator.index,
                f.operator.kind,
                f.verdict,
                *((f.own, f.inherited) if f.comparisons else ("", "")),
                f.reason,
            )
            for f in report.compared
        ],
    )
    say("An error is the largest difference, in steps for integers, with the share of values that differ.")
    if report.differences and report.rules:
        say()
        table(
            ["family", "golden rule", "device's rule", "reproduces", "fits too"],
            [
                (
                    fit.key,
                    fit.usual,
                    fit.rule or "unknown",
                    f"{fit.reproduced} of {fit.compared}",
                    ", ".join(fit.also[:3]),
                )
                for fit in report.rules
            ],
        )
    say()
