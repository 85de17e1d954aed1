"""goldnn analyze: where quantization loses accuracy."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from goldnn.cli import options
from goldnn.cli.describing import counted
from goldnn.cli.flags import with_flags
from goldnn.cli.printing import print_json, progress, say, table

if TYPE_CHECKING:
    from goldnn.analysis import OperatorReport, Report

_PASSES = 2
_SHOWN_SAMPLES = 5


@options.reads_images
def command(
    model: options.Model,
    data: options.Data,
    float_model: Annotated[
        Path | None, Option("--float", metavar="MODEL", help="The float model that it was quantized from.")
    ] = None,
    top: Annotated[int, Option(min=0, metavar="N", help="Show the worst N operators, and try their advice.")] = 10,
    every: Annotated[bool, Option("--operators", help="List every operator, in the model's order.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write the report as one web page.")] = None,
    *,
    images: "options.ImageOptions",
    quantize: options.RealArrays = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    signature: options.Signature = None,
    engine: options.Engine = "native",
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Rank a quantized model's operators by the accuracy that each loses on a data set, and say what would help."""
    from goldnn.analysis import Analysis
    from goldnn.session import Session

    session = Session(model, engine=engine, threads=1, arithmetic=arithmetic, signature=signature)
    analysis = Analysis(session, data, float_model=float_model, quantize=quantize, **images)
    options.protect([model, float_model, arithmetic, *analysis.dataset.files], [html])
    with progress("samples, twice", _PASSES * len(analysis.dataset)) as advance:
        report = analysis.run(top=top, jobs=jobs, scheduler=scheduler, advance=advance)
    if as_json:
        print_json(report.to_json())
    else:
        _show(report, every)
        if others := analysis.dataset.passed_over.total():
            say(f"\npassed over {counted(others, 'file')} not named as an image", "yellow")
    if html:
        report.save_html(html)


def _show(report: "Report", every: bool) -> None:
    from goldnn.analysis.report import in_db

    say(f"input: {report.preprocessing}")
    say(f"{counted(report.samples, 'sample')} in {report.seconds:.1f} s (arithmetic {report.arithmetic})")
    if every:
        say()
        _show_operators(report.operators)
    result, *remarks = report.summary()
    say(f"\n{result}", bold=True)
    for remark in remarks:
        say(with_flags(remark))
    if worst := report.checked:
        say(f"\nthe worst {len(worst)} of {counted(len(report.ranking), 'quantized operator')}:", bold=True)
        _show_operators(worst)
        say("\nwhat would help, with the sensitivity that it gave when tried:", bold=True)
        for operator in worst:
            fault = f"; {operator.range_fault.text}" if operator.range_fault else ""
            say(f"{operator.index} {operator.kind}, now {in_db(operator.sensitivity)}{fault}")
            for advice in [*map(str, operator.advice)] or ["nothing that was tried"]:
                say(f"  {advice}")
    if report.left_in_float:
        say("\nwith the worst left in float:", bold=True)
        mixtures = [(len(mixture.operators), in_db(mixture.sqnr)) for mixture in report.left_in_float]
        table(["operators", "output"], [(0, in_db(report.sqnr)), *mixtures])
    if report.unreadable:
        say(f"\n{counted(len(report.unreadable), 'unreadable sample')}, which --json lists:", "yellow")
        for sample in report.unreadable[:_SHOWN_SAMPLES]:
            say(f"  {sample.name or f'sample {sample.number}'}: {sample.reason}")


def _show_operators(operators: "Sequence[OperatorReport]") -> None:
    from goldnn.analysis.report.units import HEADINGS

    rows = [[operator.index, operator.kind, *operator.cells()] for operator in operators]
    header = ["index", "operator", *HEADINGS]
    filled = [column for column in range(len(header)) if any(row[column] != "" for row in rows)]
    table([header[column] for column in filled], [[row[column] for column in filled] for row in rows])
