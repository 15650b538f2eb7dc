"""Telling copies of one record from answers that different students wrote alike.

A copy on each side of a split makes the model look better than it is. Alike answers do not: they
are independent draws, and the next batch will have them too.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from jaxuq.tables.header import name_key
from jaxuq.tables.tables import Table

# In bytes of UTF-8, about 20 English words. Two students do not write so much alike by chance.
LONG_ANSWER_BYTES = 120
_STUDENT_COLUMN = re.compile(
    r"(^|[_-])id($|[_-])|id$|student|pupil|candidate|participant|respondent|user|name|mail"
    r"|学籍番号|受験番号|氏名"
)
# What repeats more often than this is a popular answer.
_MOST_COPIES = 10
_STRETCH_ROWS = 8
# The chance that a question with no pasted rows has a stretch that is taken for them.
_FALSE_ALARM = 0.01
_LEAST_REPEATED = 20


def answer_key(text: str) -> str:
    """What stays of an answer when it is copied from one file to another."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def student_ids(table: Table, texts: Sequence[str], questions: np.ndarray) -> list[str] | None:
    """The column that says whose each answer is, where the table has one.

    Its name must suggest it, and each of its values must have one answer to a question. Of several,
    it is the one with the fewest values, since a row number differs between copies too.
    """
    answers, candidates = list(map(answer_key, texts)), []
    for name in table.header:
        if table.header.count(name) == 1 and _STUDENT_COLUMN.search(name_key(name)):
            ids = [text.strip() for text in table.texts(name)]
            rows = {row for row in zip(ids, questions.tolist(), answers, strict=True) if row[0]}
            whose = {row[:2] for row in rows}
            # A few students answer twice, or share a name.
            if len(whose) > 0.9 * len(rows):
                candidates.append((len(whose) + ids.count(""), ids))
    return min(candidates)[1] if candidates else None


def find_originals(
    texts: Sequence[str],
    questions: np.ndarray,
    scores: np.ndarray,
    students: Sequence[str] | None = None,
) -> np.ndarray:
    """For each row, the first row of its record: itself, unless it is a copy.

    Rows with one question and one answer are one record if the answer is long, if they name one
    student, if the rows around them repeat too, or if answers repeat as evenly as only stacking
    makes them.
    """
    answers = list(map(answer_key, texts))
    alike: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, question in enumerate(questions.tolist()):
        alike[question][answers[row]].append(row)
    everywhere = _times_stacked([pair for of in alike.values() for pair in of.items()])
    owners: list[Sequence[Hashable]] = [_pasted_from(answers, questions)]
    if students is not None:
        owners.insert(0, [student or row for row, student in enumerate(students)])

    originals = np.arange(len(texts))
    for of_question in alike.values():
        times = max(_times_stacked(list(of_question.items())), everywhere)
        for answer, rows in of_question.items():
            for record in _records(answer, rows, owners, times, scores) if len(rows) > 1 else ():
                originals[record] = min(record)
    return originals


def find_pasted_rows(values: np.ndarray) -> np.ndarray:
    """As `find_originals`, for rows of numbers. Repeated readings may agree, and are no copies."""
    cells = np.ascontiguousarray(values)
    rows = cells.view(f"V{cells.itemsize * cells.shape[1]}")[:, 0]
    _, first, kinds, counts = np.unique(
        rows, return_index=True, return_inverse=True, return_counts=True
    )
    if len(counts) >= _LEAST_REPEATED and np.gcd.reduce(counts) > 1:
        return first[kinds]
    if counts.max() == 1:
        return np.arange(len(rows))
    return np.array(_pasted_from(list(map(str, kinds)), np.zeros(len(rows))))


def is_long(answer: str) -> bool:
    return len(answer.encode(errors="replace")) >= LONG_ANSWER_BYTES


def _records(
    answer: str, rows: list[int], owners: list[Sequence[Hashable]], times: int, scores: np.ndarray
) -> list[list[int]]:
    """The rows of one answer, grouped by record."""
    if is_long(answer):
        return [rows]
    for owner in owners:
        owned: dict[Hashable, list[int]] = defaultdict(list)
        for row in rows:
            owned[owner[row]].append(row)
        if len(owned) < len(rows):
            return list(owned.values())
    # Nothing says which rows are whose. Stacked ones stand together, and pasted ones score alike.
    if rows[:times] != list(range(rows[0], rows[0] + times)):
        rows = sorted(rows, key=lambda row: scores[row].tobytes())
    return [part.tolist() for part in np.array_split(rows, max(len(rows) // times, 1))]


def _pasted_from(answers: list[str], questions: np.ndarray) -> list[int]:
    """For each row, its place in the first run of a stretch of rows that repeats, or itself."""
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, question in enumerate(questions.tolist()):
        rows_of[question].append(row)
    runs: dict[tuple[str, ...], list[list[int]]] = defaultdict(list)
    for question, rows in rows_of.items():
        counts = Counter(answers[row] for row in rows)
        for start in range(len(rows) - _STRETCH_ROWS + 1):
            stretch = rows[start : start + _STRETCH_ROWS]
            written = [answers[row] for row in stretch]
            chance = math.prod((counts[answer] - 1) / len(rows) for answer in written)
            # In a sorted table, one answer follows itself by no chance.
            if 0 < chance * len(rows) ** 2 < _FALSE_ALARM and len(set(written)) > _STRETCH_ROWS / 2:
                runs[question, *written].append(stretch)
    source = list(range(len(answers)))
    for first, *later in runs.values():
        for stretch in later if len(later) < _MOST_COPIES else ():
            for original, row in zip(first, stretch, strict=True):
                source[row] = min(source[row], source[original])
    return source


def _times_stacked(answers: list[tuple[str, list[int]]]) -> int:
    """How many times these answers were pasted, or stacked for raters. 1 if they were not.

    Chance repeats short answers, some twice and some often. Stacking repeats long ones just as
    much, and each a multiple of the same number of times.
    """
    counts = [len(rows) for _, rows in sorted(answers, key=lambda pair: len(pair[0]))]
    longer = counts[len(counts) // 2 :]
    repeated = [count for count in longer if count > 1]
    for times in range(_MOST_COPIES, 1, -1):
        if len(counts) >= _LEAST_REPEATED and not any(count % times for count in counts):
            return times
        many = len(repeated) >= max(_LEAST_REPEATED, 0.1 * len(longer))
        if many and sum(count % times == 0 for count in repeated) >= 0.9 * len(repeated):
            return times
    return 1
