"""goldnn export: a model as an object file and a C header."""

from pathlib import Path
from typing import Annotated

from typer import Option

from goldnn.cli import options
from goldnn.cli.printing import print_json, say


@options.reads_images
def command(
    model: options.Model,
    folder: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="Where to write the files.", show_default=False)
    ],
    inputs: options.Inputs = None,
    target: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="avx2, avx-vnni, avx512-vnni, avx512-vbmi, neon, neon-dot or generic. The default is this CPU.",
        ),
    ] = None,
    name: Annotated[str | None, Option(metavar="PREFIX", help="For the C names. The default is the model's.")] = None,
    shapes: options.Shapes = None,
    *,
    images: "options.ImageOptions",
    signature: options.Signature = None,
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Compile a model into an object file and a C header, with a self-test on the inputs."""
    from goldnn import Session, data
    from goldnn.export import export_model

    session = Session(model, engine="reference", arithmetic=arithmetic, signature=signature)
    session = data.with_shapes(session, shapes)
    feeds = data.read_inputs(session, inputs, seed=seed, **images)
    arrays = [feed.array for feed in feeds]
    export = export_model(session.graph, target, name=name, inputs=arrays, arithmetic=session.profile)
    paths = [folder / file for file in export.files]
    options.protect([model, arithmetic, *(feed.path for feed in feeds)], paths)
    export.write(folder)
    if as_json:
        facts = {"name": export.name, "target": export.target, "profile": export.profile}
        print_json({**facts, "arena_bytes": export.arena_bytes, "files": paths})
    else:
        say(f"{export.name}_run ({export.target}, {export.profile}) needs an arena of {export.arena_bytes:,} bytes.")
        say(f"Wrote {', '.join(map(str, paths))}.")
        say("To test it, build them with the target's compiler: cc main.c *.o -lm && ./a.out")
