"""Markers' scores and the machine's, joined into final scores, conflicts and an audit's result."""

import math
import shlex
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import numpy as np
from scipy.special import betaincinv

from jaxuq.core import InputError
from jaxuq.scoring.review.error_sides import count_sides
from jaxuq.scoring.review.marking import Marking, Outcome
from jaxuq.scoring.review.marks import Mark, differing_text
from jaxuq.scoring.review.predictions import KEY, Key, Predictions
from jaxuq.scoring.review.queue_file import queue_columns, read_queue, write_queue
from jaxuq.tables.added_columns import CONFLICT, HUMAN, MACHINE, UNMARKED
from jaxuq.tables.run_record import read_run_record, write_run_record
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
    check_table_path(out, overwrite=overwrite)
    run = Predictions.read(predictions)
    marking = Marking(run, ignore_scores=ignore_scores)
    for queue in queues:
        _take_in_queue(marking, queue, encoding=encoding, sheet=sheet)
    marking.add_table_scores()
    outcome = marking.outcome()
    table, record = marking.merged(outcome, overwrite=overwrite)
    replaces = out.exists() and out.resolve() != predictions.resolve()
    corrections = _compare_with_earlier_merge(marking, out) if replaces else []

    write_table(out, table, overwrite=overwrite)
    write_run_record(out, record)
    lines = _counts(marking, outcome, out) + corrections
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


def _take_in_queue(marking: Marking, path: Path, *, encoding: str, sheet: str | None) -> None:
    """Add a queue's marks, notes and audit to `marking`."""
    run = marking.run
    keys, scores, notes = read_queue(run, path, encoding=encoding, sheet=sheet)
    for line, item in np.argwhere(~np.isnan(scores)).tolist():
        marking.add_mark(keys[line].row, item, Mark(scores[line, item], keys[line].settles))
    for note in notes:
        marking.add_note(*note)

    marking.ignores_scores |= any(key.ignores_scores for key in keys)
    marking.audited[run.audit_order[: max((key.audit for key in keys), default=0)]] = True
    # A key need not give the audit's size. The accepted rows in a queue are audited in any case.
    marking.audited[[key.row for key in keys if not (key.settles or run.review[key.row])]] = True


def _compare_with_earlier_merge(marking: Marking, out: Path) -> list[str]:
    """`out` may hold marks from queues that were not given this time.

    Dropping one is refused. A mark that has changed is taken for a correction, and reported.
    """
    try:
        record = read_run_record(out)
        if record is None or record.run != marking.run.record.run:
            return []
        earlier = Marking(Predictions.read(out))
    except InputError:
        return []  # It is not a table that this merge could have gone on from.
    table, dropped, changed = earlier.run.table, set[int](), set[int]()
    for before, now in zip(earlier.given, marking.given, strict=True):
        for row, marks in before.items():
            if {mark.name for mark in marks} - {mark.name for mark in now.get(row, ())}:
                is_correction = len(marks) == 1 and now.get(row)
                (changed if is_correction else dropped).add(table.lines[row])
    if dropped:
        raise InputError(
            f"{out} holds marks that these queues do not, so it was left as it was: see "
            f"{table.place.format(listed(sorted(dropped)))}that file. To add to them, give {out} "
            f"in place of {marking.run.table.source}. To do without them, choose another --out."
        )
    places = table.place.format(listed(sorted(changed), most=30))
    return [f"New marks replaced those in {places}the earlier {out}."] if changed else []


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
    keys: list[Key] = []
    asked: set[tuple[int, frozenset[str]]] = set()
    # Rows that only share another's marks come last, and are settled with it.
    rows = np.flatnonzero(differs.any(axis=1)).tolist()
    for row in sorted(rows, key=lambda row: not _has_own_marks(marking, row, differs[row])):
        items = np.flatnonzero(differs[row])
        names = frozenset(mark.name for item in items for mark in outcome.standing[item][row])
        if _has_own_marks(marking, row, differs[row]) or (run.answer[row], names) not in asked:
            asked.add((run.answer[row], names))
            keys.append(run.key(row)._replace(settles=names, ignores_scores=marking.ignores_scores))

    def choices(row: int, item: int) -> str:
        marks = outcome.standing[item][row] if differs[row, item] else ()
        return differing_text(marks, run.scale(row, item))

    given = [[choices(key.row, item) for key in keys] for item in range(len(run.targets))]
    empty = np.full((len(keys), len(run.targets)), np.nan)
    columns = queue_columns(run, keys, empty, {"marks": given})
    for name, notes in marking.note_columns().items():
        columns[name] = [notes[key.row] for key in keys]
    path = _free_path(final, columns, run.targets)
    write_queue(path, run, keys, columns, overwrite=True)
    return path, len(keys)


def _has_own_marks(marking: Marking, row: int, items: np.ndarray) -> bool:
    return any(marking.given[item].get(row) for item in np.flatnonzero(items))


def _free_path(final: Path, columns: dict[str, list], targets: list[str]) -> Path:
    """Nobody named this file, so it replaces only an earlier one in which nobody has decided."""
    suffix = final.suffix if final.suffix.lower() in (".xlsx", ".tsv") else ".csv"
    endings = (f"-{number}" if number > 1 else "" for number in count(1))
    paths = (final.with_name(f"{final.stem}-conflicts{ending}{suffix}") for ending in endings)
    return next(p for p in paths if not p.exists() or _is_untouched(p, list(columns), targets))


def _is_untouched(path: Path, names: list[str], targets: list[str]) -> bool:
    try:
        table = read_table(path, columns=[KEY, *targets])
        keys = [Key.parse(text) for text in table.texts(KEY)]
        filled = any(text.strip() for target in targets for text in table.texts(target))
    except InputError:
        return False
    return not filled and set(table.header) <= set(names) and all(k and k.settles for k in keys)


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
