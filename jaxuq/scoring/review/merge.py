"""Markers' scores and the machine's, joined into final scores."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxuq.core import InputError
from jaxuq.scoring.review.audit import audit_summary
from jaxuq.scoring.review.conflicts import write_conflicts
from jaxuq.scoring.review.filled_queue import take_in_queue
from jaxuq.scoring.review.marking import Marking, Outcome
from jaxuq.scoring.review.predictions import Predictions
from jaxuq.tables.added_columns import CONFLICT, HUMAN, MACHINE, UNMARKED
from jaxuq.tables.run_record import read_run_record, write_run_record
from jaxuq.tables.wording import counted, listed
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
        take_in_queue(marking, queue, encoding=encoding, sheet=sheet)
    marking.add_table_scores()
    outcome = marking.outcome()
    table, record = marking.merged(outcome, overwrite=overwrite)
    replaces = out.exists() and out.resolve() != predictions.resolve()
    corrections = _compare_with_earlier_merge(marking, out) if replaces else []

    write_table(out, table, overwrite=overwrite)
    write_run_record(out, record)
    lines = _counts(marking, outcome, out) + corrections
    if (outcome.source == CONFLICT).any():
        path, count = write_conflicts(marking, outcome, out)
        command = [
            "jaxuq",
            "review",
            "merge",
            str(out),
            str(path),
            "--out",
            str(out),
            "--overwrite",
        ]
        lines.append(
            f"Marks differ for {counted(count, 'answer')}. Fill in the deciding scores in {path}, "
            f"then run: {shlex.join(command)}"
        )
    if marking.audited.any():
        lines.append(audit_summary(run, outcome.human, marking.audited))
    return "\n".join(lines)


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
    marks = [marks for given in marking.given for marks in given.values()]
    if in_table := sum(any(mark.in_table for mark in of_row) for of_row in marks):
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
