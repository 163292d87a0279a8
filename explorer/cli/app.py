"""The list of commands, and how each way of ending becomes an exit status."""

import atexit
import errno
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from explorer.cli import accuracy, audit, catalog, decisions, designs, results, sweeps, verify
from explorer.cli.output import tell
from explorer.engine.allocator import keep_freed_memory
from explorer.inputs.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130
NEW_OBJECTS_PER_COLLECTION = 100_000
WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # usage errors quote what the user typed
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command("list")(catalog.list_names)
app.command()(catalog.knobs)
app.command()(designs.describe)
app.command()(designs.workload)
app.command()(designs.evaluate)
app.command()(designs.solve)
app.command()(sweeps.run)
app.command()(results.query)
app.command()(results.pareto)
app.command()(results.plot)
app.command()(results.report)
app.command()(decisions.explain)
app.command()(decisions.compare)
app.command()(decisions.save)
app.command()(verify.verify)
app.command()(audit.audit)
app.command()(accuracy.validate)
app.command()(accuracy.calibrate)
app.command()(accuracy.evidence)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"archsweep {version('archsweep')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Evaluate millions of AI accelerator designs at once, and find their Pareto front.

    Start with: archsweep run quickstart
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Always ends in SystemExit. Typer itself keeps a closed pipe quiet."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' text may not fit the terminal's encoding
    keep_freed_memory()
    # Searching the libraries' objects for cycles, as they load and again at the exit, takes most of a second.
    gc.set_threshold(NEW_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="archsweep")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except InputError as error:
        tell(f"Error: {error}", style="red")
        sys.exit(BAD_INPUT)
    except OSError as error:  # the machine's doing, such as a full disk: a traceback would not help
        tell(f"Error: {_described(error)}", style="red")
        sys.exit(1)


def _described(error: OSError) -> str:
    """Every file that is written names itself in its errors, so a bare failure to write is standard output's."""
    if error.filename:
        return f"{error.filename}: {error.strerror}."
    if error.errno in WRITE_ERRORS and error.strerror == os.strerror(error.errno):
        sys.stdout = None  # or Python would try again as it exits
        return f"standard output cannot be written: {error.strerror}."
    return str(error)
