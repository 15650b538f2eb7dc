"""Predicting for a file of any length, a chunk at a time."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxuq.core.columns import Columns
from jaxuq.core.errors import InputError
from jaxuq.data.files import check_writable
from jaxuq.data.run_record import Promise, RunRecord, record_path, write_run_record
from jaxuq.data.tables import Table, read_chunks
from jaxuq.data.writing import check_table_path, table_writer
from jaxuq.functional.conformal import rows_for_coverage
from jaxuq.review.columns import prediction_columns
from jaxuq.review.policy import Policy, Review, apply_policy
from jaxuq.review.risk import Assessment, assess

logger = logging.getLogger(__name__)

CHUNK_ROWS = 8192
_REVIEW_COLUMNS = ("review", "review_risk", "review_reason")


def score_file(
    scorer: Any,
    data: Path,
    out: Path,
    *,
    policy: Policy | None = None,
    coverage: float = 0.9,
    encoding: str = "utf-8",
    sheet: str | None = None,
    overwrite: bool = False,
) -> Review:
    """Write `data` with a `Scorer`'s scores and review decisions to `out`, and its run record."""
    policy = policy or Policy()
    check_output(out, coverage, overwrite=overwrite)
    columns = model_columns(scorer)
    chunks = partial(_chunks, data, columns, encoding, sheet)
    # Reading is quick beside scoring, so a fault on the last line is found before the work.
    total = sum(len(text_inputs(chunk, columns)["texts"]) for chunk in chunks())
    # A share of the whole batch is known only at its end, so the scores wait on disk.
    with (
        table_writer(out, overwrite=overwrite) as write,
        tempfile.TemporaryFile(dir=out.parent) as spool,
    ):
        names, batch = _score(scorer, chunks(), total, spool, policy, coverage, overwrite)
        decision = apply_policy(policy, batch, scorer.calibration_)
        spool.seek(0)
        start = 0
        for chunk in chunks():
            rows = slice(start, start := start + len(chunk))
            verdicts = (decision.review[rows], decision.risk[rows], decision.reason[rows])
            added = zip([*names, *_REVIEW_COLUMNS], [*np.load(spool), *verdicts], strict=True)
            write(chunk.with_columns(dict(added), overwrite=overwrite))
    promise = Promise(decision.statement, **vars(policy)) if policy.given else None
    write_run_record(out, _record(scorer, coverage, promise))
    return decision


def measure_file(
    model: Any,
    data: Path,
    out: Path,
    add_columns: Callable[[Table], dict[str, np.ndarray]],
    *,
    coverage: float,
    encoding: str,
    sheet: str | None,
    overwrite: bool,
) -> int:
    """Write `data` with a numeric model's columns to `out`, and its run record. Counts the rows."""
    check_output(out, coverage, overwrite=overwrite)
    total = 0
    with table_writer(out, overwrite=overwrite) as write:
        for chunk in _chunks(data, model_columns(model), encoding, sheet):
            write(chunk.with_columns(add_columns(chunk), overwrite=overwrite))
            total += len(chunk)
    write_run_record(out, _record(model, coverage, None))
    return total


def check_output(out: Path, coverage: float, *, overwrite: bool) -> None:
    rows_for_coverage(coverage)
    check_table_path(out, overwrite=overwrite)
    check_writable(record_path(out), overwrite=True)


def model_columns(model: Any) -> Columns:
    if model.columns_ is None:
        raise InputError(
            "This model was fitted in Python, so it names no columns to read from a table. "
            "Use it from Python, or train it with `jaxuq train`."
        )
    return model.columns_


def input_names(columns: Columns) -> list[str]:
    return [*columns.features, *filter(None, (columns.text, columns.reference, columns.per))]


def text_inputs(table: Table, columns: Columns) -> dict[str, Any]:
    """The arguments that a `Scorer` takes for these rows."""
    assert columns.text is not None
    return {
        "texts": table.texts(columns.text),
        "questions": table.labels(columns.per) if columns.per else None,
        "references": table.texts(columns.reference) if columns.reference else None,
    }


def _chunks(data: Path, columns: Columns, encoding: str, sheet: str | None) -> Iterator[Table]:
    names = input_names(columns)
    for chunk in read_chunks(data, rows=CHUNK_ROWS, encoding=encoding, sheet=sheet, columns=names):
        if not len(chunk):
            raise InputError(f"{data} has a header and no rows.")
        yield chunk


def _score(
    scorer: Any,
    chunks: Iterable[Table],
    total: int,
    spool: IO[bytes],
    policy: Policy,
    coverage: float,
    overwrite: bool,
) -> tuple[list[str], Assessment]:
    parts, done = [], 0
    for chunk in chunks:
        inputs = text_inputs(chunk, scorer.columns_)
        prediction = scorer.predict_distribution(**inputs, coverage=coverage)
        added = prediction_columns(prediction, scorer.columns_.targets)
        # A name that is taken is refused now, and not after the last chunk.
        chunk.take([]).with_columns(
            dict.fromkeys([*added, *_REVIEW_COLUMNS], ()), overwrite=overwrite
        )
        np.save(spool, np.array(list(added.values()), float))
        questions = inputs["questions"]
        parts.append(assess(prediction, scorer.calibration_, questions, squared=policy.squared))
        if (done := done + len(chunk)) < total:
            logger.info(f"Scored {done:,} of {total:,} answers.")
    return list(added), Assessment(*map(np.concatenate, zip(*parts, strict=True)))


def _record(model: Any, coverage: float, promise: Promise | None) -> RunRecord:
    calibration = model.calibration_
    return RunRecord(
        columns=model.columns_,
        scales=getattr(model, "scales_", {}),
        method=model.method,
        coverage=coverage,
        promise=promise,
        pooled=[] if calibration is None else calibration.pooled(coverage),
    )
