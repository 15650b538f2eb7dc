"""Options that several commands share."""

from typing import Annotated

from typer import Option

Encoding = Annotated[str, Option(help="The table's text encoding, such as cp1252 or cp932.")]
Sheet = Annotated[str | None, Option(help="The sheet to read from a workbook.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is already there.")]
Scales = Annotated[
    list[str] | None,
    Option(
        "--scale",
        metavar="[NAME=]SCALE",
        help="MIN:MAX:STEP, or words from the lowest up, such as F,D,C,B,A. NAME is a target, a "
        "question or QUESTION/TARGET. Numbers are inferred where no scale is given.",
    ),
]
