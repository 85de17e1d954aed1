"""The command line: argument parsing and printing only.

Each command is a module whose `command` is a function, or a `typer.Typer` if it has subcommands. These modules
import NumPy and the rest of goldnn inside their functions, so that `--help` stays quick.
"""

import io
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

import goldnn
from goldnn.cli.printing import BAD_INPUT, complain

COMMANDS = (
    "demo",
    "run",
    "inspect",
    "bench",
    "eval",
    "analyze",
    "diff",
    "explain",
    "cut",
    "probe",
    "fuzz",
    "spec",
    "export",
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"goldnn {goldnn.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """The golden model for quantized neural networks: the reference's exact bytes, faster than XNNPACK.

    Exit status: 0 all is well, 1 a comparison or test failed, 2 bad input or usage.
    """


def _application(names: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in names:
        command = import_module(f"{__name__}.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, no_args_is_help=True)
        else:
            # Without a short help, the list of commands cuts each summary off at the end of its line.
            app.command(name, short_help=(command.__doc__ or "").partition("\n")[0])(command)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command line and give its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may have letters that the terminal lacks
    try:
        _application([name for name in COMMANDS if name in arguments[:1]] or COMMANDS)(arguments, prog_name="goldnn")
    except (goldnn.Error, OSError) as error:  # the latter as from a full disk behind stdout
        complain(error)
        return BAD_INPUT
    except MemoryError:
        complain("there is not enough memory for this")
        return BAD_INPUT
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0
