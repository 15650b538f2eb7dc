"""`jaxuq evaluate`."""

import json
import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxuq.cli.options import Encoding, Overwrite, Scales, Sheet

logger = logging.getLogger(__name__)


def evaluate(
    file: Annotated[Path, Argument(help="A table of predictions and true values.")],
    target: Annotated[list[str], Option(metavar="COL", help="A column of true values.")],
    prediction: Annotated[
        str | None, Option(metavar="COL", help="The machine's scores, if not from `predict`.")
    ] = None,
    rater: Annotated[
        list[str] | None, Option(metavar="COL", help="A further rater's scores.")
    ] = None,
    per: Annotated[str | None, Option(metavar="COL", help="The question column.")] = None,
    subgroup: Annotated[
        list[str] | None, Option(metavar="COL", help="A column of groups to compare.")
    ] = None,
    scale: Scales = None,
    as_json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a report page.")] = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare predictions with human scores or measured values."""
    from jaxuq.core.errors import InputError
    from jaxuq.core.scale_book import parse_scales
    from jaxuq.data.files import check_writable
    from jaxuq.report.evaluation import evaluate_marked
    from jaxuq.report.marked_file import read_marked_file
    from jaxuq.report.text import evaluation_text

    if html:
        if html.resolve() == file.resolve():
            raise InputError(f"--html would replace {file} itself. Name another file.")
        check_writable(html, overwrite=overwrite)
    marked = read_marked_file(
        file,
        target,
        prediction=prediction,
        raters=rater or [],
        per=per,
        subgroups=subgroup or [],
        scales=parse_scales(scale or []),
        encoding=encoding,
        sheet=sheet,
    )
    evaluation = evaluate_marked(marked)
    if html:
        from jaxuq.report.page import write_page

        write_page(html, evaluation, overwrite=overwrite)
        logger.info(f"Wrote {html}")
    if as_json:
        print(json.dumps(evaluation.as_json(), indent=2, allow_nan=False))
    else:
        print(evaluation_text(evaluation))
