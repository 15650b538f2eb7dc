"""No file is replaced while it holds marks that would be lost with it."""

from pathlib import Path

from jaxuq.core import InputError
from jaxuq.scoring.review.marking import Marking
from jaxuq.scoring.review.predictions import KEY, Predictions
from jaxuq.tables.added_columns import score_sources
from jaxuq.tables.tables import Table, read_table


def check_marks_are_kept(path: Path, marking: Marking, *, corrects: bool = False) -> list[int]:
    """Refuse to replace a filled queue or a final table, unless `marking` has all its marks.

    With `corrects`, a row's one mark in a final table of this run may change. Returns such lines.
    """
    run, left = marking.run, "so it was left as it was. Choose another `out`"
    if not path.exists() or not path.stat().st_size:
        return []
    try:
        table = read_table(path)
        is_final = any(score_sources(table, n) is not None for n in table.header if "_final" in n)
        if not (is_final or is_filled_queue(table, run.targets)):
            return []
        earlier = Marking(Predictions.read(path) if is_final else run)
        if not is_final:
            earlier.add_queue(path)
    except InputError:  # It is from another run, say, or in another encoding.
        raise InputError(f"{path} may hold marks, {left}, or delete it yourself.") from None

    same_rows = (earlier.run.texts, earlier.run.targets) == (run.texts, run.targets)
    corrects = corrects and is_final and earlier.run.record.run == run.record.run
    corrected = set()
    for item, before in enumerate(earlier.given):
        for row, marks in before.items():
            now = marking.given[item].get(row, ()) if same_rows else ()
            if {mark.name for mark in marks} <= {mark.name for mark in now}:
                continue
            if not (corrects and len(marks) == 1 and now):
                advice = f"give it in place of {run.table.source}" if is_final else "merge it first"
                raise InputError(f"{path} holds marks that would be lost, {left}, or {advice}.")
            corrected.add(table.lines[row])
    return sorted(corrected)


def is_filled_queue(table: Table, targets: list[str]) -> bool:
    """A queue for other targets shows its columns of scores by the `T_scale` beside each."""
    names = [*targets, *(n.removesuffix("_scale") for n in table.header if n.endswith("_scale"))]
    cells = (text for name in filter(table.find, names) for text in table.texts(name))
    return bool(table.find(KEY)) and any(map(str.strip, cells))
