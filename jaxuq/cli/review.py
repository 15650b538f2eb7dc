"""`jaxuq review export` and `jaxuq review merge`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from jaxuq.cli.options import Encoding, Overwrite, Sheet

app = Typer(
    help="Hand doubtful answers to markers, and take their scores back.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

PredictionsFile = Annotated[Path, Argument(help="A table that `jaxuq predict` wrote.")]


@app.command()
def export(
    predictions: PredictionsFile,
    out: Annotated[Path, Option(metavar="QUEUE", help="The file for markers: .xlsx or .csv.")],
    audit: Annotated[int, Option(metavar="N", help="Mix in N accepted answers at random.")] = 0,
    show_scores: Annotated[
        bool, Option("--show-scores", help="Show markers the machine's scores and reasons.")
    ] = False,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the answers that need a person, riskiest first."""
    from jaxuq.review.queue import export_queue

    print(
        export_queue(
            predictions,
            out,
            audit=audit,
            show_scores=show_scores,
            encoding=encoding,
            sheet=sheet,
            overwrite=overwrite,
        )
    )


@app.command()
def merge(
    predictions: PredictionsFile,
    queue: Annotated[Path, Argument(help="The markers' file; --encoding and --sheet are for it.")],
    out: Annotated[Path, Option(metavar="FILE", help="The table of final scores to write.")],
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Join the markers' scores with the machine's. A person's score always wins."""
    from jaxuq.review.merge import merge_queue

    print(merge_queue(predictions, queue, out, encoding=encoding, sheet=sheet, overwrite=overwrite))
