"""`jaxuq invert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxuq.cli.options import Encoding, Overwrite, Sheet


def invert(
    model: Annotated[
        Path, Argument(help="A model of one feature, which only rises or only falls.")
    ],
    data: Annotated[Path, Argument(help="A table with readings in the model's target column.")],
    out: Annotated[Path, Option(metavar="FILE", help="The table to write.")],
    reading_uncertainty: Annotated[
        str | None,
        Option(
            metavar="COL_OR_VALUE",
            help="The readings' standard uncertainty. By default, the model's noise there.",
        ),
    ] = None,
    coverage_factor: Annotated[float, Option(help="k of the expanded uncertainty.")] = 2.0,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn readings back into values along a calibration curve, with their uncertainty."""
    from jaxuq.core import InputError
    from jaxuq.measurement.feature_tables import inverted_columns
    from jaxuq.measurement.regressor import Regressor
    from jaxuq.measurement.uncertain_inputs import check_coverage_factor
    from jaxuq.report.budgets import budget
    from jaxuq.tables.predicting import model_columns
    from jaxuq.tables.tables import read_table
    from jaxuq.tables.writing import check_table_path, write_table

    check_coverage_factor(coverage_factor)
    check_table_path(out, overwrite=overwrite)
    curve = Regressor.load(model)
    columns = model_columns(curve)
    if len(columns.targets) > 1:
        raise InputError(f"{model} has several targets. Train a curve for the one to invert.")
    table = read_table(data, encoding=encoding, sheet=sheet, columns=columns.targets)
    table = table.keeping(filter(None, [reading_uncertainty]))
    found, added = inverted_columns(curve, table, reading_uncertainty, coverage_factor)
    write_table(out, table.with_columns(added, overwrite=overwrite), overwrite=overwrite)
    print(budget(found, columns.features[0], coverage_factor, table))
    if reading_uncertainty is None and curve.chi_squared() is not None:
        print("Each reading took the standards' uncertainty; --reading-uncertainty gives its own.")
    print(f"Wrote {len(table):,} rows to {out}.")
