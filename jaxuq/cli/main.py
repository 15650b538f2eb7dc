"""The `jaxuq` command. Commands import their work late, so that `--help` answers at once."""

import atexit
import gc
import io
import logging
import os
import sys
from pathlib import Path

import typer

from jaxuq import __version__
from jaxuq.cli import (
    bench,
    calibrate,
    compare,
    demo,
    evaluate,
    explain,
    invert,
    mark,
    predict,
    propagate,
    review,
    train,
)
from jaxuq.core import InputError, TrainingStopped
from jaxuq.tables.wording import printable

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(demo.demo, train.train, calibrate.calibrate, predict.predict, evaluate.evaluate),
    *(explain.explain, invert.invert, propagate.propagate, compare.compare, bench.bench),
):
    app.command()(command)
app.add_typer(review.app, name="review")
app.add_typer(mark.app, name="mark")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jaxuq {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Score answers and model measurements, with uncertainty that you can act on."""


class _CurrentStderr(logging.Handler):
    """Looks `sys.stderr` up for each message, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


def _configure_process() -> None:
    """Settings that a library must leave alone. The user's own environment wins."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxuq"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    # Importing JAX and scikit-learn makes millions of lasting objects. By default the collector
    # walks them again and again, and once more at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("jaxuq")
    logger.handlers = [_CurrentStderr()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def main(arguments: list[str] | None = None) -> None:
    """Run one command, and exit: with 2 for a user's mistake, after one plain message."""
    _configure_process()
    try:
        app(arguments, prog_name="jaxuq")
    except (InputError, OSError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(2)
    except TrainingStopped as stopped:
        print(stopped, file=sys.stderr)
        sys.exit(128 + stopped.signal_number)
