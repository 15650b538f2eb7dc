"""`jaxuq calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxuq.cli.options import Encoding, Overwrite, Sheet
from jaxuq.core.errors import InputError


def calibrate(
    model: Annotated[Path, Argument(help="A folder that `jaxuq train` wrote.")],
    data: Annotated[Path, Argument(help="A fresh random sample, marked, and not trained on.")],
    out: Annotated[Path, Option(metavar="MODEL2", help="The model folder to write.")],
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Renew a model's ranges and promises from a fresh marked sample. Nothing is retrained."""
    import numpy as np

    from jaxuq.data.files import check_writable
    from jaxuq.data.storage import check_replaceable
    from jaxuq.data.tables import read_table
    from jaxuq.estimators.answer_columns import text_inputs
    from jaxuq.estimators.batch import model_columns
    from jaxuq.estimators.loading import load_model
    from jaxuq.review.keys import KEY

    check_writable(out, overwrite=overwrite, folder=True)
    check_replaceable(out)
    estimator = load_model(model)
    columns = model_columns(estimator)
    names = [*columns.inputs, *columns.targets]
    table = read_table(data, encoding=encoding, sheet=sheet, columns=names)
    if table.find(KEY):
        raise InputError(
            f"{data} is a review queue. It holds the riskiest answers, so ranges and promises "
            "from it would not hold. Have a random sample of all answers marked."
        )
    if columns.text is None:
        from jaxuq.estimators.feature_training import calibrate_on_features

        calibrate_on_features(estimator, table)
        used = len(table)
    else:
        scores = np.stack([table.numbers(name, allow_missing=True) for name in columns.targets], 1)
        used = len(estimator.calibrate(scores=scores, **text_inputs(table, columns)).calibration_)
    estimator.save(out, overwrite=overwrite)
    print(f"Calibrated on {used:,} rows. Saved the model to {out}.")
