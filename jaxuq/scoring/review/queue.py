"""Choosing the answers that markers get, and sharing them out."""

from pathlib import Path

import numpy as np

from jaxuq.core import InputError, check_number
from jaxuq.scoring.review.marking import Marking
from jaxuq.scoring.review.marks import Outcome
from jaxuq.scoring.review.predictions import Predictions
from jaxuq.scoring.review.queue_file import queue_columns, write_queue
from jaxuq.tables.added_columns import AUDIT, CONFLICT, HUMAN, MACHINE, UNMARKED
from jaxuq.tables.wording import counted, listed
from jaxuq.tables.writing import check_table_path

MAX_MARKERS = 1000


def export_queue(
    predictions: Path,
    out: Path,
    *,
    audit: int = 0,
    markers: int | None = None,
    show_scores: bool = False,
    ignore_scores: bool = False,
    encoding: str = "utf-8",
    sheet: str | None = None,
    overwrite: bool = False,
) -> str:
    """Write the answers that still need a person, riskiest first, with an audit mixed in.

    With several `markers`, the files are numbered: queue-1.xlsx, queue-2.xlsx and so on.
    Returns a summary to print.
    """
    audit, paths = check_number("`audit`", audit, 0, np.inf), [out]
    if markers is not None and check_number("`markers`", markers, 1, MAX_MARKERS) > 1:
        paths = [out.with_stem(f"{out.stem}-{number + 1}") for number in range(markers)]
    for path in paths:
        if path.resolve() == predictions.resolve():
            raise InputError(f"The queue cannot replace {predictions}, which the merge needs.")
        check_table_path(path, overwrite=overwrite, keeps_marks=True)

    run = Predictions.read(predictions, encoding=encoding, sheet=sheet)
    marking = Marking(run, ignore_scores=ignore_scores)
    marking.add_table_scores()
    for path in paths:
        marking.check_replaces(path)
    audit = min(audit, len(run.audit_order))
    marking.audited[run.audit_order[:audit]] = True
    outcome = marking.outcome()
    if marking.scores_in_table() and (outcome.human == 0).all():
        raise InputError(
            f"Every row of {predictions} has the score 0 already, so nothing is left to mark. "
            "If that stands for no mark, as Canvas's 0 does, give `ignore_scores=True`."
        )
    is_open = np.isin(outcome.source, [UNMARKED, MACHINE]).any(axis=1)
    is_open &= run.review | marking.audited
    rows = _one_row_an_answer(run, is_open)

    shares = share_out(rows, run.questions, markers) if markers else [rows]
    reasons, ignores = run.reasons, marking.ignores_scores
    for path, share in zip(paths, shares, strict=True):
        keys = [run.key(row)._replace(audit=audit, ignores_scores=ignores) for row in share]
        columns = queue_columns(run, keys, outcome, show_scores=show_scores)
        if show_scores:  # The reason would tell markers which answers the machine was sure of.
            columns["review_reason"] = [reasons[row] if run.review[row] else AUDIT for row in share]
        write_queue(path, run, keys, columns, overwrite=overwrite)
    return _summary(marking, outcome, is_open, dict(zip(paths, shares, strict=True)))


def share_out(rows: np.ndarray, questions: np.ndarray, markers: int) -> list[np.ndarray]:
    """Each marker's rows, a question at a time and otherwise in the given order.

    A question goes to one marker whole, unless there are more markers than questions.
    """
    names, sizes = np.unique(questions[rows], return_counts=True)
    parts = np.ones(len(names), int)
    for _ in range(markers - len(names) if len(names) else 0):
        parts[np.argmax(sizes / parts)] += 1
    # Dealt like cards, so that each part has its share of the riskiest answers.
    piles = [
        rows[questions[rows] == name][start::count]
        for name, count in zip(names, parts, strict=True)
        for start in range(count)
    ]
    shares: list[list[int]] = [[] for _ in range(markers)]
    for pile in sorted(piles, key=len, reverse=True):
        min(shares, key=len).extend(pile)
    return [np.array(share, int) for share in shares]


def _one_row_an_answer(run: Predictions, is_open: np.ndarray) -> np.ndarray:
    """Every export picks the same row for an answer, so that two markers' marks for it meet."""
    riskiest = np.argsort(-run.table.numbers("review_risk"), kind="stable")
    wanted = np.concatenate([riskiest[run.review[riskiest]], run.audit_order])
    wanted = wanted[is_open[wanted]]
    rows = wanted[np.sort(np.unique(run.answer[wanted], return_index=True)[1])]
    sent, audited = rows[run.review[rows]], rows[~run.review[rows]]
    generator = np.random.default_rng([len(sent), *run.record.run.encode()])
    return np.insert(sent, generator.integers(len(sent) + 1, size=len(audited)), audited)


def _summary(
    marking: Marking, outcome: Outcome, is_open: np.ndarray, files: dict[Path, np.ndarray]
) -> str:
    run, rows = marking.run, np.concatenate(list(files.values()))
    sent = int(run.review[rows].sum())
    targets = ", ".join(map(repr, run.targets))
    where = next(iter(files)) if len(files) == 1 else f"{len(files)} files"
    lines = [
        f"Wrote {counted(len(rows), 'answer')} to {where}: {sent:,} for review and "
        f"{len(rows) - sent:,} for the audit. Markers fill in {targets}."
    ]
    for path, share in files.items() if len(files) > 1 else ():
        line = f"  {path}: {counted(len(share), 'answer')}"
        if names := list(filter(None, dict.fromkeys(run.questions[share].tolist()))):
            line += f", to question {listed(names, most=5)}"
        lines.append(line)
    if is_open.sum() > len(rows):
        lines.append(f"Identical answers are listed once, so these cover {is_open.sum():,} rows.")
    done = (run.review | marking.audited) & ~is_open & (outcome.source == HUMAN).any(axis=1)
    if done.any():
        lines.append(f"Left out {counted(done.sum(), 'row')} that a person has scored already.")
        if marking.scores_in_table():
            lines[-1] += f" If {targets} is only there for `evaluate`, give --ignore-scores."
    if conflicts := int((outcome.source == CONFLICT).any(axis=1).sum()):
        lines.append(
            f"Left out {counted(conflicts, 'row')} whose marks differ. "
            "`jaxuq review merge` writes those to a file of conflicts."
        )
    return "\n".join(lines)
