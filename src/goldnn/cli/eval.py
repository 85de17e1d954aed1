"""goldnn eval: a classifier's accuracy on a data set, and any model's errors against another."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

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
    data: options.Data,
    labels: Annotated[Path | None, Option(metavar="FILE", help="The model's class names, one a line.")] = None,
    truth: Annotated[
        Path | None, Option(metavar="FILE", help="The samples' labels: a CSV for images, a .npy or text for arrays.")
    ] = None,
    offset: Annotated[int, Option(metavar="N", help="Add this to labels that are numbers.")] = 0,
    against: Annotated[str | None, Option(metavar="OTHER", help="A profile, a model or a back end.")] = None,
    csv: Annotated[
        Path | None, Option("--csv", "-o", "--output", metavar="FILE", help="Write each sample's result there.")
    ] = None,
    scores: Annotated[
        int | None, Option(min=0, metavar="N", help="Which output has the classes' scores, if not the first.")
    ] = None,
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
    """Run a data set: a classifier's top-1 and top-5, and any model against another profile, model or back end."""
    from goldnn.evaluate import Evaluation

    if labels and not truth and labels.suffix.lower() in (".csv", ".tsv", ".npy"):
        truth = labels
        labels = None
    evaluation = Evaluation(
        model,
        data,
        labels=labels,
        truth=truth,
        offset=offset,
        against=against,
        scores=scores,
        quantize=quantize,
        engine=engine,
        arithmetic=arithmetic,
        signature=signature,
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
        "identical_share": report.identical_share,
        "outputs": _output_facts(evaluation, report),
        "flips": [
            {"sample": s.number, "name": s.name, "label": s.label, "prediction": s.top[0], "against": s.other}
            for s in report.flips
        ],
    }


def _output_facts(evaluation: "Evaluation", report: "Report") -> list[dict[str, Any]]:
    assert evaluation.other is not None
    rows = []
    for (position, other_position), error in zip(evaluation.compared_outputs.items(), report.errors, strict=True):
        port = evaluation.session.outputs[position]
        other = evaluation.other.session.outputs[other_position]
        steps = None
        if port.tensor.has_type_of(other.tensor) and port.quantization and port.quantization.per_tensor:
            steps = round(error.largest / port.tensor.scale, 0)
        rows.append(
            {
                "output": position,
                "name": port.name,
                "against": other.name,
                "identical": error.identical,
                "differing_share": error.differing / max(error.values, 1),
                "largest_error": error.largest,
                "largest_steps": steps,
                "rms_error": error.rms,
                "sqnr": error.sqnr,
                "cosine": error.cosine,
            }
        )
    return rows


def _show_errors(evaluation: "Evaluation", report: "Report") -> None:
    rows = [
        (
            facts["output"],
            f"{facts['identical']:,}",
            f"{100 * facts['differing_share']:.3g}%",
            f"{facts['largest_error']:.4g}",
            facts["largest_steps"] and f"{facts['largest_steps']:.0f}",
            f"{facts['rms_error']:.4g}",
            f"{facts['sqnr']:.1f} dB" if facts["differing_share"] else None,
            f"{facts['cosine']:.6f}",
            " against ".join(dict.fromkeys([facts["name"], facts["against"]])),
        )
        for facts in _output_facts(evaluation, report)
    ]
    say()
    table(["output", "identical", "values off", "largest error", "in steps", "RMS", "SQNR", "cosine", "name"], rows)


def _show(evaluation: "Evaluation", report: "Report") -> None:
    session = evaluation.session
    names = evaluation.classes.names if evaluation.classes else None

    def share(count: int, total: int) -> str:
        return f"{count / total:.2%} ({count:,} of {total:,})"

    def named(number: int | None) -> str | None:
        if number is None:
            return None
        return f"{number} {names[number]}" if names else str(number)

    say(f"input: {evaluation.model.reader}")
    if evaluation.classes:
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
        if report.answered:
            say(f"agreement: {share(report.answered - len(report.flips), report.answered)}", bold=True)
        say(f"identical outputs: {share(report.identical, report.compared)}", bold=not report.answered)
        if report.identical < report.compared:
            _show_errors(evaluation, report)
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
