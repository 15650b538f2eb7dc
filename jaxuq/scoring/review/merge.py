"""Markers' scores and the machine's, joined into final scores, conflicts and an audit's result."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import betaincinv

from jaxuq.core import InputError
from jaxuq.scoring.review.error_sides import count_sides
from jaxuq.scoring.review.marking import Marking
from jaxuq.scoring.review.marks import Outcome
from jaxuq.scoring.review.predictions import KEY, Key, Predictions
from jaxuq.scoring.review.queue_file import PART, numbered, queue_columns, read_queue, write_queue
from jaxuq.tables.added_columns import CONFLICT, HUMAN, MACHINE, UNMARKED
from jaxuq.tables.run_record import write_run_record
from jaxuq.tables.tables import read_table
from jaxuq.tables.wording import counted, listed, percent
from jaxuq.tables.writing import check_table_path, write_table


def merge_queues(
    predictions: Path,
    queues: Sequence[Path],
    out: Path,
    *,
    ignore_scores: bool = False,
    encoding: str = "utf-8",
    sheet: str | None = None,
    overwrite: bool = False,
) -> str:
    """Write the predictions with `T_final`, `T_source` and `T_marks`. Returns a summary to print.

    `predictions` may be the output of an earlier merge. `encoding` and `sheet` are the queues',
    since those are the files that others save.
    """
    for queue in queues:
        if out.resolve() == queue.resolve():
            raise InputError(f"The final scores cannot replace {queue}, a marker's work.")
    check_table_path(out, overwrite=overwrite, keeps_marks=True)
    run = Predictions.read(predictions)
    marking = Marking(run, ignore_scores=ignore_scores)
    for queue in queues:
        marking.add_queue(read_queue(run, queue, encoding=encoding, sheet=sheet))
    marking.add_table_scores()
    outcome = marking.outcome()
    table, record = marking.merged(outcome, overwrite=overwrite)
    in_place = out.resolve() == predictions.resolve()
    corrected = [] if in_place else marking.check_replaces(out, corrects=True)

    write_table(out, table, overwrite=overwrite, keeps_marks=True)
    write_run_record(out, record)
    lines = _counts(marking, outcome, out)
    if corrected:
        lines.append(f"New marks replaced those in line {listed(corrected, most=30)} of {out}.")
    if (outcome.source == CONFLICT).any():
        path, count = _write_conflicts(marking, outcome, out)
        command = f"jaxuq review merge {shlex.join(map(str, [out, path, '--out', out]))}"
        lines.append(
            f"Marks differ for {counted(count, 'answer')}. Fill in the deciding scores in {path}, "
            f"then run: {command} --overwrite"
        )
    if marking.audited.any():
        lines.append(_audit_summary(run, outcome.human, marking.audited))
    return "\n".join(lines)


def _counts(marking: Marking, outcome: Outcome, out: Path) -> list[str]:
    table, source = marking.run.table, outcome.source
    counts = {name: int((source == name).sum()) for name in (HUMAN, MACHINE, UNMARKED, CONFLICT)}
    lines = [
        f"Wrote {counted(len(table), 'row')} to {out}: {counted(counts[HUMAN], 'score')} from a "
        f"person, {counts[MACHINE]:,} from the machine and {counts[UNMARKED]:,} unmarked."
    ]
    if counts[CONFLICT]:
        lines[0] += f" A conflict leaves {counts[CONFLICT]:,} more empty for now."
    if in_table := marking.scores_in_table():
        lines.append(f"Kept {counted(in_table, 'score')} that the table had already.")
    if marking.ignores_scores:
        lines.append("The table's own scores were set aside, as --ignore-scores asks.")
    if (waiting := np.flatnonzero((source == UNMARKED).any(axis=1))).size:
        places = listed([table.lines[row] for row in waiting], most=30)
        lines.append(
            f"Still unmarked: {table.place.format(places)}{table.source}. "
            f"`jaxuq review export {out}` makes a queue of what is left."
        )
    return lines


def _write_conflicts(marking: Marking, outcome: Outcome, final: Path) -> tuple[Path, int]:
    """Write them beside the final table, as a queue. Returns the file and its number of lines."""
    run, differs = marking.run, outcome.source == CONFLICT
    rows = np.flatnonzero(differs.any(axis=1)).tolist()
    with_own_marks = {row for row, item in np.argwhere(differs) if marking.given[item].get(row)}
    keys: list[Key] = []
    asked: set[tuple[int, frozenset[str]]] = set()
    # Rows that only share another's marks come last, and are settled with it.
    for row in sorted(rows, key=lambda row: row not in with_own_marks):
        names = outcome.to_settle(row)
        if row in with_own_marks or (run.answer[row], names) not in asked:
            asked.add((run.answer[row], names))
            keys.append(run.key(row)._replace(settles=names, ignores_scores=marking.ignores_scores))

    columns = queue_columns(run, keys, outcome)
    for name, notes in marking.note_columns().items():
        columns[name] = [notes[key.row] for key in keys]
    suffix = final.suffix if final.suffix.lower() in (".xlsx", ".tsv") else ".csv"
    paths = numbered(final.with_name(f"{final.stem}-conflicts{suffix}"))
    path = next(p for p in paths if not p.exists() or _is_untouched(p, set(columns)))
    write_queue(path, run, keys, columns, overwrite=True)
    return path, len(keys)


def _is_untouched(path: Path, names: set[str]) -> bool:
    """Nobody named this file, so it replaces only an earlier one in which nobody has decided."""
    try:
        check_table_path(path, overwrite=True)
        table = read_table(path, columns=[KEY])
    except InputError:
        return False
    are_conflicts = all(key and key.settles for key in map(Key.parse, table.texts(KEY)))
    return are_conflicts and {PART.sub("", name) for name in table.header} <= names


def _audit_summary(run: Predictions, human: np.ndarray, audited: np.ndarray) -> str:
    """What a random sample of accepted answers says about the promise. `human` is `[row, item]`.

    Each student who was drawn counts, also with a shared mark.
    """
    human, machine = human[audited], run.machine[audited]
    complete = (~np.isnan(human) | np.isnan(machine)).all(axis=1)
    count, open_rows = int(complete.sum()), int((~complete).sum())
    if not count:
        return f"Audit: none of its {counted(open_rows, 'answer')} is marked yet."
    errors = machine[complete] - human[complete]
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
    if wrong:
        said += f" The machine's wrong scores: {count_sides(errors)}."
    if open_rows:
        said += f" Still to mark: {counted(open_rows, 'audit answer')}."
    return said
