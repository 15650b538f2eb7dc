"""The tables of `jaxuq explain`: the answers and marks that it reads, and the columns it adds."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq.core import InputError
from jaxuq.scoring.answer_tables import human_scores, text_inputs
from jaxuq.scoring.explanation.explaining import SIMILAR_ANSWERS, explain
from jaxuq.scoring.explanation.record import (
    Explanation,
    KeyElement,
    Level,
    WordEffect,
    coverage_note,
    effect_text,
    level_text,
    quotation,
    review_note,
)
from jaxuq.scoring.review.predictions import columns_of_marks
from jaxuq.scoring.scorer import Scorer
from jaxuq.tables.added_columns import HUMAN, score_sources
from jaxuq.tables.cells import cell_text
from jaxuq.tables.header import name_key
from jaxuq.tables.predicting import model_columns
from jaxuq.tables.scores import question_column, read_scores
from jaxuq.tables.tables import Table, read_table
from jaxuq.tables.wording import counted, listed, quoted

logger = logging.getLogger(__name__)
_NOTE, _FOUND, _NOT_FOUND = "explanation_note", "key_elements_found", "key_elements_not_found"


@dataclass(frozen=True, eq=False)
class MarkedTable:
    """`scores` is `[row, target]`, with NaN where no person gave one."""

    table: Table
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class ExplainedTable:
    """Lists have one entry a row of `table`.

    Attributes:
        typed: The answers as the table has them, with any HTML.
        history: Sentences on what the table says has happened to the answer's score.
    """

    table: Table
    explanations: list[Explanation]
    typed: list[str]
    history: list[list[str]]
    targets: list[str]
    marked: MarkedTable | None
    scores_with_rubric: bool


def rows_with_ids(table: Table, column: str | None, wanted: Sequence[str]) -> Table:
    if column is None:
        raise InputError(f"{table.source} has no column 'id'. Name the one for --only with --id.")
    ids, wanted = table.labels(column), [name.strip() for name in wanted]
    if missing := [quoted(name) for name in wanted if name not in ids]:
        raise InputError(f"No row of {table.source} has {listed(missing)} in column {column!r}.")
    return table.take(np.isin(ids, wanted))


def read_marked(scorer: Scorer, path: Path, *, encoding: str, sheet: str | None) -> MarkedTable:
    columns = model_columns(scorer)
    names = columns_of_marks(path, columns.targets)
    try:
        table = read_table(path, encoding=encoding, sheet=sheet, columns=[*columns.inputs, *names])
    except InputError as error:
        raise InputError(re.sub(r"`(encoding|sheet)\b", r"`marked_\1", str(error))) from None
    scores = human_scores(table, names, question_column(table, columns.per), scorer._scale_of)
    if np.isnan(scores).all():
        raise InputError(
            f"{path} has no marked answer. Give --marked the table that you trained on."
        )
    return MarkedTable(table, scores)


def explain_table(
    scorer: Scorer, table: Table, marked: MarkedTable | None, effort: float
) -> ExplainedTable:
    columns, known = model_columns(scorer), dict[str, Any]()
    if marked:
        given = text_inputs(marked.table, columns) | {"scores": marked.scores}
        known = {f"marked_{name}": values for name, values in given.items()}
    recorded = _recorded_scores(scorer, table)
    inputs = text_inputs(table, columns)
    explanations = explain(scorer, **inputs, **known, effort=effort)
    changes = [_changed_scores(*pair) for pair in zip(recorded, explanations, strict=True)]
    if changed := sum(map(bool, changes)):
        logger.warning(
            f"For {counted(changed, 'answer')}, {table.source} holds another machine score than "
            "this model gives. Is it the model that scored them?"
        )
    history = [[*own, *more] for own, more in zip(changes, _reviews(scorer, table), strict=True)]
    with_rubric = scorer.model_.method.branches and any(one.key_elements for one in explanations)
    typed, targets = inputs["texts"], scorer.targets_
    return ExplainedTable(table, explanations, typed, history, targets, marked, with_rubric)


def _recorded_scores(scorer: Scorer, table: Table) -> list[dict[str, Level]]:
    """For each row and by target, what `predict` wrote, where this is its output."""
    questions = question_column(table, model_columns(scorer).per)
    recorded: list[dict[str, Level]] = [{} for _ in range(len(table))]
    for target, scale_of in zip(scorer.targets_, scorer._scale_of, strict=True):
        if table.find("review_risk") and table.find(f"{target}_pred"):
            scores = read_scores(table, f"{target}_pred", questions, scale_of, on_scale=False)
            for own, score, question in zip(recorded, scores, questions.tolist(), strict=True):
                if (scale := scale_of(question)) and not np.isnan(score):
                    own[target] = scale.written([scale.snap(score)])[0]
    return recorded


def _changed_scores(recorded: dict[str, Level], explanation: Explanation) -> list[str]:
    """An appeal must not be answered with the reasons for another score."""
    return [
        f"The table gives {level_text(recorded[target])} as the machine's {target}, which is not "
        "the score that this model gives and that is explained here."
        for target, explained in explanation.targets.items()
        if recorded.get(target, explained.score) != explained.score
    ]


def _reviews(scorer: Scorer, table: Table) -> list[list[str]]:
    """For each row, whether it went to a person and what they gave."""
    said: list[list[str]] = [[] for _ in range(len(table))]
    if table.find("review_risk") and table.find("review") and table.find("review_reason"):
        verdicts = zip(said, table.texts("review"), table.texts("review_reason"), strict=True)
        for own, sent, reason in verdicts:
            if name_key(sent) in ("true", "1"):
                own.append(f"It was sent to a person for review ({reason}).")
    for target in scorer.targets_:
        if (sources := score_sources(table, f"{target}_final")) is not None:
            finals = table.column(f"{target}_final")
            for row in np.flatnonzero(sources == HUMAN):
                final = cell_text(finals[row]).removesuffix(".0")
                said[row].append(f"A person gave {final} as the final {target}, and that counts.")
    return said


def added_names(table: Table, scorer: Scorer, *, similar: bool) -> list[str]:
    """Known before the work, so that a clash is found early. `predict`'s own columns are kept."""
    names, targets, scales = [], scorer.targets_, scorer.scales_
    for index, target in enumerate(targets):
        own = [f"{target}_pred", f"{target}_mean"]
        names += [name for name in own if not (table.find("review_risk") and table.find(name))]
        levels = [at for row in scales.values() for at in row[index].written(row[index].levels)]
        # Numbers in order, and then words in the order of their scales.
        levels.sort(key=lambda level: np.inf if isinstance(level, str) else level)
        names += dict.fromkeys(f"{target}_prob_{level_text(level)}" for level in levels)
        names += [f"{target}_raised_by", f"{target}_lowered_by"]
    if any(question.rubric for question in scorer.questions_.values()):
        names += [_FOUND, _NOT_FOUND]
    names.append(_NOTE)
    for number in range(1, SIMILAR_ANSWERS + 1) if similar else ():
        parts = ("text", *(f"{target}_mark" for target in targets), "similarity", "line")
        names += [f"similar_{number}_{part}" for part in parts]
    return names


def with_explanations(explained: ExplainedTable, names: Sequence[str]) -> Table:
    """`names` replace any columns that the table has of them."""
    rows = [
        _cells(explanation, history, explained.marked)
        for explanation, history in zip(explained.explanations, explained.history, strict=True)
    ]
    columns = {name: [cells.get(name) for cells in rows] for name in names}
    for name, cells in columns.items():
        # Where one question's scale has words and another's numbers, a column holds text.
        if any(isinstance(cell, str) for cell in cells):
            columns[name] = [None if cell is None else level_text(cell) for cell in cells]
    return explained.table.with_columns(columns, overwrite=True)


def _cells(
    explanation: Explanation, history: list[str], marked: MarkedTable | None
) -> dict[str, Any]:
    notes = [*history, review_note(explanation), coverage_note(explanation)]
    cells: dict[str, Any] = {_NOTE: " ".join(filter(None, notes))}
    for target, found in explanation.targets.items():
        cells |= {f"{target}_pred": found.score, f"{target}_mean": found.mean}
        cells |= {f"{target}_prob_{level_text(at)}": p for at, p in found.probabilities.items()}
        cells[f"{target}_raised_by"] = _word_list(found.raised_by)
        cells[f"{target}_lowered_by"] = _word_list(found.lowered_by)
    elements = explanation.key_elements
    cells[_FOUND] = "\n".join(_with_words(one, explanation.text) for one in elements if one.found)
    cells[_NOT_FOUND] = "\n".join(one.text for one in elements if not one.found)
    for number, similar in enumerate(explanation.similar, 1):
        assert marked is not None
        parts = {
            "text": similar.text,
            **{f"{target}_mark": score for target, score in similar.scores.items()},
            "similarity": round(similar.similarity, 3),
            "line": marked.table.lines[similar.rows[0]],
        }
        cells |= {f"similar_{number}_{part}": cell for part, cell in parts.items()}
    return cells


def _with_words(element: KeyElement, text: str) -> str:
    return f"{element.text} [{''.join(piece for piece, _ in quotation(text, element.spans))}]"


def _word_list(words: list[WordEffect]) -> str:
    return "; ".join(f"{word.word} ({effect_text(word.effect)})" for word in words)
