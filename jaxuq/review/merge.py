"""Markers' scores and the machine's, joined into final scores."""

import math
import re
from pathlib import Path

import numpy as np
from scipy.special import betaincinv

from jaxuq.core.errors import InputError
from jaxuq.data.run_record import write_run_record
from jaxuq.data.tables import Table, read_table
from jaxuq.data.writing import check_table_path, write_table
from jaxuq.review.queue import AUDIT, KEY, Predictions
from jaxuq.review.wording import listed, percent


def merge_queue(
    predictions: Path,
    queue: Path,
    out: Path,
    *,
    encoding: str = "utf-8",
    sheet: str | None = None,
    overwrite: bool = False,
) -> str:
    """Write the predictions with `T_final` and `T_source`. Returns a summary to print.

    `encoding` and `sheet` are the queue's, since that is the file that others save.
    """
    if out.resolve() == queue.resolve():
        raise InputError(f"The final scores cannot replace {queue}, which holds the markers' work.")
    check_table_path(out, overwrite=overwrite)
    run = Predictions.read(predictions)
    targets = run.record.columns.targets
    marked = read_table(queue, encoding=encoding, sheet=sheet, columns=[KEY, *targets])
    keys = marked.labels(KEY).tolist()
    rows = np.array([run.row_of(key.lower(), marked.where(i)) for i, key in enumerate(keys)], int)
    _check_alignment(run, marked, rows)
    human = np.stack([_marks(run, marked, rows, item) for item in range(len(targets))], axis=1)
    machine = np.stack([run.table.numbers(f"{t}_pred", allow_missing=True) for t in targets], 1)
    accepted = np.where(run.review[:, None], np.nan, machine)
    final = np.where(np.isnan(human), accepted, human)
    source = np.select([~np.isnan(human), ~np.isnan(accepted)], ["human", "machine"], "unmarked")
    # An item that the model does not score for a question is not one of that question's.
    source[np.isnan(final) & np.isnan(machine) & ~np.isnan(machine).all(axis=1, keepdims=True)] = ""
    audited = np.isin(np.arange(len(final)), rows) & ~run.review

    added: dict[str, np.ndarray] = {}
    for item, target in enumerate(targets):
        added |= {f"{target}_final": final[:, item], f"{target}_source": source[:, item]}
    table = run.table.with_columns(added, overwrite=overwrite)
    reasons = np.where(audited, AUDIT, table.texts("review_reason"))
    write_table(
        out, table.with_columns({"review_reason": reasons}, overwrite=True), overwrite=overwrite
    )
    write_run_record(out, run.record)

    counts = {name: (source == name).sum() for name in ("human", "machine", "unmarked")}
    lines = [
        f"Wrote {len(table):,} rows to {out}: {counts['human']:,} scores from a person, "
        f"{counts['machine']:,} from the machine and {counts['unmarked']:,} unmarked."
    ]
    if (waiting := np.flatnonzero((source == "unmarked").any(axis=1))).size:
        places = listed([table.lines[row] for row in waiting], most=30)
        lines.append(f"Still unmarked: {table.place.format(places)}{predictions}.")
    if audited.any():
        lines.append(_audit(run, human[audited], machine[audited]))
    return "\n".join(lines)


def _marks(run: Predictions, marked: Table, rows: np.ndarray, item: int) -> np.ndarray:
    """One target's human scores by row of the predictions; NaN where there is none."""
    target = run.record.columns.targets[item]
    given = marked.numbers(target, allow_missing=True)
    human = np.full(len(run.table), np.nan)
    for line in np.flatnonzero(~np.isnan(given)).tolist():
        row, score = rows[line], given[line]
        where = f"In {marked.where(line)}, column {target!r}: {score:g}"
        if scale := run.scale(row, item):
            if not scale.holds(score):
                raise InputError(f"{where} is not on the scale {scale}.")
            score = scale.snap(score)
        if not np.isnan(human[row]) and human[row] != score:
            raise InputError(f"{where} differs from the {human[row]:g} given to it further up.")
        human[row] = score
    return human


def _check_alignment(run: Predictions, marked: Table, rows: np.ndarray) -> None:
    """Sorting only some columns puts keys beside other answers, and marks on other students."""
    name = marked.find(run.record.columns.text or "")
    if name is None:
        return
    exported = [_gist(run.texts[row]) for row in rows]
    # A spreadsheet rewrites answers such as 007 or 1/2, so only a match elsewhere counts.
    known = {gist for gist in exported if len(gist) > 8}
    for line, gist in enumerate(map(_gist, marked.texts(name))):
        if gist != exported[line] and gist in known:
            raise InputError(
                f"In {marked.where(line)}, the answer is not the one that its {KEY} belongs to. "
                "Some columns were sorted without the others."
            )


def _gist(text: str) -> str:
    return re.sub(r"\W", "", text)


def _audit(run: Predictions, human: np.ndarray, machine: np.ndarray) -> str:
    complete = (~np.isnan(human) | np.isnan(machine)).all(axis=1)
    count, open_rows = int(complete.sum()), int((~complete).sum())
    if not count:
        return f"Audit: none of its {open_rows:,} answers is marked yet."
    errors = human[complete] - machine[complete]
    wrong = int((np.abs(errors) > 1e-6).any(axis=1).sum())
    # Clopper and Pearson's exact interval.
    low = betaincinv(wrong, count - wrong + 1, 0.05) if wrong else 0.0
    high = betaincinv(wrong + 1, count - wrong, 0.95) if wrong < count else 1.0
    said = (
        f"Audit: {wrong:,} of {count:,} accepted answers had a wrong score, an error rate of "
        f"{wrong / count:.1%} (90% interval {low:.1%} to {high:.1%})."
    )
    promise = run.record.promise
    if promise and promise.max_error_rate is not None:
        verdict = "is within"
        if low > promise.max_error_rate:
            verdict = "is above, by more than chance explains,"
        elif wrong / count > promise.max_error_rate:
            verdict = "is above, though within chance of,"
        said += f" That {verdict} the promised {percent(promise.max_error_rate)}."
    elif promise and promise.max_rmse is not None:
        rmse = math.sqrt(np.nanmean(np.square(errors), axis=1).mean() * (~run.review).mean())
        said += f" It puts the final RMSE at {rmse:.3g}; the promise was {promise.max_rmse:g}."
    return said + f" {open_rows:,} audit answers are not marked yet." * bool(open_rows)
