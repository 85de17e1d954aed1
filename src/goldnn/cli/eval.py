"""goldnn eval: a classifier's accuracy on a data set."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from goldnn.cli import options
from goldnn.cli.describing import counted
from goldnn.cli.printing import print_json, progress, say, table
from goldnn.errors import InputError

if TYPE_CHECKING:
    from goldnn.evaluate import Evaluation, Report

SHOWN_SAMPLES = 20


@options.reads_images
def command(
    model: options.Model,
    data: Annotated[
        Path,
        Argument(metavar="DATA", help="A folder of images, a CSV of them, or a .npy or .npz file.", show_default=False),
    ],
    labels: Annotated[Path | None, Option(metavar="FILE", help="The model's class names, one a line.")] = None,
    truth: Annotated[
        Path | None, Option(metavar="FILE", help="The samples' labels: a CSV for images, a .npy or text for arrays.")
    ] = None,
    offset: Annotated[int, Option(metavar="N", help="Add this to labels that are numbers.")] = 0,
    against: Annotated[str | None, Option(metavar="OTHER", help="A profile, a model or a back end.")] = None,
    csv: Annotated[Path | None, Option("--csv", "-o", metavar="FILE", help="Write each sample's result there.")] = None,
    scores: Annotated[int, Option(min=0, metavar="N", help="Which output has the classes' scores.")] = 0,
    *,
    images: "options.ImageOptions",
    quantize: Annotated[bool, Option("--quantize", help="The arrays hold real numbers: convert them.")] = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    signature: options.Signature = None,
    engine: options.Engine = "native",
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Score a classifier on a data set: top-1 and top-5, and agreement with another profile, model or back end."""
    from goldnn.evaluate import Evaluation
    from goldnn.session import Session

    if labels and not truth and labels.suffix.lower() in (".csv", ".tsv", ".npy"):
        truth = labels
        labels = None
    evaluation = Evaluation(
        Session(model, engine=engine, threads=1, arithmetic=arithmetic, signature=signature),
        data,
        labels=labels,
        truth=truth,
        offset=offset,
        against=against,
        scores=scores,
        quantize=quantize,
        **images,
    )
    if csv:
        options.protect([model, labels, arithmetic, against, *evaluation.dataset.files], [csv])
    with progress("samples", len(evaluation.dataset)) as advance:
        report = evaluation.run(csv=csv, jobs=jobs, scheduler=scheduler, advance=advance)
    if not report.samples:
        first = report.unreadable[0]
        raise InputError(f"none of its samples can be read ({first.name}: {first.reason})").at(data)
    if as_json:
        print_json(_facts(evaluation, report))
    else:
        _show(evaluation, report)


def _facts(evaluation: "Evaluation", report: "Report") -> dict[str, Any]:
    facts = {
        "samples": report.samples,
        "labelled": report.labelled,
        "top1": report.top1,
        "top5": report.top5,
        "labels": evaluation.dataset.note,
        "preprocessing": str(evaluation.model.reader),
        "engine": evaluation.session.engine,
        "arithmetic": evaluation.session.profile.name,
        "seconds": report.seconds,
        "unreadable": [{"sample": number, "name": name, "reason": why} for number, name, why in report.unreadable],
        "passed_over": evaluation.dataset.passed_over,
    }
    if evaluation.other is None:
        return facts
    return facts | {
        "against": evaluation.other_name,
        "against_top1": report.other_top1,
        "agreement": report.agreement,
        "identical": report.identical,
        "flips": [
            {"sample": s.number, "name": s.name, "label": s.label, "prediction": s.top[0], "against": s.other}
            for s in report.flips
        ],
    }


def _show(evaluation: "Evaluation", report: "Report") -> None:
    session = evaluation.session
    names = evaluation.classes.names

    def share(count: int, total: int) -> str:
        return f"{count / total:.2%} ({count:,} of {total:,})"

    def named(number: int | None) -> str | None:
        if number is None:
            return None
        return f"{number} {names[number]}" if names else str(number)

    say(f"input: {evaluation.model.reader}")
    say(f"labels: {evaluation.dataset.note}")
    speed = f"{report.seconds:.2f} s, {report.samples / report.seconds:,.0f} a second"
    say(f"{counted(report.samples, 'sample')} in {speed} ({session.engine} engine, arithmetic {session.profile.name})")
    if report.labelled:
        say(f"top-1: {share(report.top1_hits, report.labelled)}", bold=True)
        say(f"top-5: {share(report.top5_hits, report.labelled)}", bold=True)
    if evaluation.other:
        say(f"\nagainst {evaluation.other_name}")
        if evaluation.other.reader is not evaluation.model.reader:
            say(f"input: {evaluation.other.reader}")
        if report.labelled:
            say(f"top-1: {share(report.other_top1_hits, report.labelled)}")
        say(f"agreement: {share(report.compared - len(report.flips), report.compared)}", bold=True)
        say(f"identical outputs: {share(report.identical, report.compared)}")
    if report.flips:
        say(f"\n{counted(len(report.flips), 'flipped answer')}{_rest(len(report.flips))}", "yellow")
        rows = [(s.name or s.number, *map(named, (s.label, s.top[0], s.other))) for s in report.flips[:SHOWN_SAMPLES]]
        table(["sample", "label", "prediction", "against"], rows)
    _show_left_out(evaluation, report)


def _show_left_out(evaluation: "Evaluation", report: "Report") -> None:
    if report.unreadable:
        say(f"\n{counted(len(report.unreadable), 'unreadable sample')}{_rest(len(report.unreadable))}", "yellow")
        for sample in report.unreadable[:SHOWN_SAMPLES]:
            say(f"  {sample.name}: {sample.reason}")
    if others := evaluation.dataset.passed_over:
        endings = ", ".join(ending or "no ending" for ending, _ in others.most_common(SHOWN_SAMPLES))
        say(f"\npassed over {counted(others.total(), 'file')} not named as an image ({endings})", "yellow")


def _rest(count: int) -> str:
    return f" (the first {SHOWN_SAMPLES} follow; --json and --csv list all):" if count > SHOWN_SAMPLES else ":"
