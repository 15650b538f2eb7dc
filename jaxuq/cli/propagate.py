"""`jaxuq propagate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxuq.cli.options import Encoding, Overwrite, Sheet


def propagate(
    data: Annotated[Path, Argument(help="A table with a column for each name in the formula.")],
    formula: Annotated[str, Option(metavar="TEXT", help="Such as 'V * cos(phi) / I'.")],
    input_uncertainty: Annotated[
        list[str],
        Option(
            metavar="NAME=COL_OR_VALUE[:SHAPE]",
            help="An input's standard uncertainty. SHAPE is normal, rectangular or triangular. "
            "May repeat.",
        ),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The table to write.")],
    input_correlation: Annotated[
        list[str] | None, Option(metavar="A,B=R", help="Of two uncertain inputs. May repeat.")
    ] = None,
    coverage: Annotated[float, Option(help="The probability of the Monte Carlo interval.")] = 0.95,
    coverage_factor: Annotated[float, Option(help="k of the expanded uncertainty.")] = 2.0,
    draws: Annotated[
        int | None, Option(metavar="N", help="Monte Carlo draws for each row. Default: 8192.")
    ] = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Carry uncertain inputs through a formula, by GUM's law and by Monte Carlo."""
    from jaxuq.measurement import propagation as formula_propagation
    from jaxuq.measurement.feature_inputs import formula_arguments, result_columns
    from jaxuq.methods.formulas import CONSTANTS, formula_names
    from jaxuq.report.budgets import formula_budget
    from jaxuq.tables.tables import read_table
    from jaxuq.tables.writing import check_table_path, write_table

    check_table_path(out, overwrite=overwrite)
    names = [name for name in formula_names(formula) if name not in CONSTANTS]
    table = read_table(data, encoding=encoding, sheet=sheet, columns=names)
    table, stated = formula_arguments(table, formula, input_uncertainty, input_correlation or [])
    found = formula_propagation.propagate(
        formula,
        **stated,
        coverage=coverage,
        coverage_factor=coverage_factor,
        draws=formula_propagation.DRAWS if draws is None else draws,
        where=table.where,
    )
    table_out = table.with_columns(result_columns(found), overwrite=overwrite)
    write_table(out, table_out, overwrite=overwrite)
    print(formula_budget(found, stated, table, coverage, coverage_factor))
    print(f"Wrote {len(table):,} rows to {out}.")
