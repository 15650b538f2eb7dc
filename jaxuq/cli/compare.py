"""`jaxuq compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxuq.cli.options import Encoding, Sheet


def compare(
    config: Annotated[Path, Argument(help="A YAML file that names the data and the methods.")],
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for results. A stopped run goes on in it.")
    ],
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Run finished folds again, and replace their results.")
    ] = False,
) -> None:
    """Compare methods by cross-validation, in tables and plots."""
    from jaxuq.compare.experiment import run_comparison

    print(run_comparison(config, out, encoding=encoding, sheet=sheet, overwrite=overwrite))
