"""The queues in an exam's folder. They are markers' work, so none is ever replaced."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path

import numpy as np

from jaxuq.marking.folder import Folder
from jaxuq.marking.state import State
from jaxuq.scoring.review.filled_queue import FilledQueue, read_queue
from jaxuq.scoring.review.keys import Key
from jaxuq.scoring.review.marks import score_text
from jaxuq.scoring.review.queue import share_out
from jaxuq.scoring.review.queue_table import queue_columns, write_queue


def read_workbooks(folder: Folder) -> dict[Path, FilledQueue]:
    """Those of earlier rounds too, where a marker may have corrected something."""
    paths = sorted(folder.path.glob("round-*.xlsx"))
    return {path: read_queue(folder.exam.run, path) for path in paths}


def open_workbooks(
    state: State, workbooks: Mapping[Path, FilledQueue]
) -> tuple[list[Path], set[Key]]:
    """The workbooks in which every line still needs a mark, and the lines that none of them has."""
    paths, missing = [], set(state.open_keys)
    for path, queue in workbooks.items():
        if queue.keys and missing.issuperset(queue.keys):
            paths.append(path)
            missing.difference_update(queue.keys)
    return paths, missing


def write_workbooks(state: State, keys: set[Key]) -> list[Path]:
    """One for each marker who gets anything."""
    exam = state.folder.exam
    run, markers, key_of = exam.run, exam.request.markers, {key.row: key for key in keys}
    # The alphabet puts like answers side by side, and hides which of them are the audit.
    rows = np.array(sorted(key_of, key=lambda row: (run.texts[row].strip().casefold(), row)), int)
    paths = []
    for marker, share in enumerate(share_out(rows, run.questions, markers), 1):
        if len(share):
            lines = [key_of[row] for row in share]
            differing = [_differing_marks(state, key.row) for key in lines]
            beside = {"marks": [differing]} if any(differing) else {}
            columns = queue_columns(run, lines, np.full((len(lines), 1), np.nan), beside)
            paths.append(_free_path(state, f"-marker-{marker}" if markers > 1 else ""))
            write_queue(paths[-1], run, lines, columns, overwrite=False)
    return paths


def _differing_marks(state: State, row: int) -> str:
    scores = sorted({mark.score for mark in state.outcome.standing[0][row]})
    return " or ".join(score_text(score, state.folder.exam.run.scale(row, 0)) for score in scores)


def _free_path(state: State, marker: str) -> Path:
    stem = f"round-{len(state.progress.rounds)}{marker}"
    names = (f"{stem}-part-{part}.xlsx" if part > 1 else f"{stem}.xlsx" for part in count(1))
    return next(path for name in names if not (path := state.folder.path / name).exists())
