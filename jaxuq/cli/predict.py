"""`jaxuq predict`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxuq.cli.options import Encoding, Overwrite, Sheet
from jaxuq.core.errors import InputError


def predict(
    model: Annotated[Path, Argument(help="A folder that `jaxuq train` wrote.")],
    data: Annotated[Path, Argument(help="The table of new rows.")],
    out: Annotated[Path, Option(metavar="FILE", help="The table to write.")],
    coverage: Annotated[float, Option(help="The share of true values in the ranges.")] = 0.9,
    max_error_rate: Annotated[
        float | None,
        Option(metavar="A", help="Promise that at most this share of accepted answers is wrong."),
    ] = None,
    max_rmse: Annotated[
        float | None, Option(metavar="E", help="Promise at most this RMSE after review.")
    ] = None,
    review_share: Annotated[
        float | None, Option(metavar="S", help="Review this share of the batch, riskiest first.")
    ] = None,
    confidence: Annotated[float, Option(help="The probability that a promise holds.")] = 0.9,
    promise: Annotated[
        str, Option(metavar="overall|per-question", help="What a promise covers.")
    ] = "overall",
    input_uncertainty: Annotated[
        list[str] | None,
        Option(
            metavar="FEATURE=COL_OR_VALUE[:rectangular]",
            help="A feature's standard uncertainty, to carry through to the result.",
        ),
    ] = None,
    coverage_factor: Annotated[float, Option(help="k of the expanded uncertainty.")] = 2.0,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Add predictions, their uncertainty and review decisions to a table."""
    from jaxuq.estimators.batch import check_output, measure_file, model_columns, score_file
    from jaxuq.estimators.loading import load_model
    from jaxuq.review.policy import Policy

    policy = Policy(max_error_rate, max_rmse, review_share, confidence, promise)
    check_output(out, coverage, overwrite=overwrite)
    estimator = load_model(model)
    options: dict = {
        "coverage": coverage,
        "encoding": encoding,
        "sheet": sheet,
        "overwrite": overwrite,
    }
    if model_columns(estimator).text is not None:
        if input_uncertainty:
            raise InputError(
                f"--input-uncertainty is for numeric features, and {model} reads text."
            )
        decision = score_file(estimator, data, out, policy=policy, **options)
        print(f"Wrote {len(decision.review):,} rows to {out}.\n{decision.statement}")
        return
    if policy.given:
        raise InputError(f"Review policies are for text, and {model} reads numeric features.")
    from jaxuq.cli.measurements import measurement_columns

    add_columns = partial(
        measurement_columns,
        estimator,
        coverage=coverage,
        input_uncertainty=input_uncertainty or [],
        coverage_factor=coverage_factor,
    )
    print(f"Wrote {measure_file(estimator, data, out, add_columns, **options):,} rows to {out}.")
