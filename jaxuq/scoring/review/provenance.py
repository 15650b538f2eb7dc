"""What a table that has been through review says about where its scores came from.

Only people's scores may stand for the truth, and only a random sample may support a promise.
"""

import logging
from pathlib import Path

import numpy as np

from jaxuq.scoring.review.predictions import KEY
from jaxuq.tables.added_columns import HUMAN, MACHINE, NO_PROMISE, score_sources
from jaxuq.tables.run_record import read_run_record
from jaxuq.tables.tables import Table
from jaxuq.tables.wording import counted

logger = logging.getLogger(__name__)

_FALSE_ALARM = 0.01


def columns_of_marks(path: Path, targets: list[str]) -> list[str]:
    """Where a file has people's scores for these targets. A merged one has them in `T_final`."""
    record = read_run_record(path)
    if record and record.merged and not record.ignores_scores and record.columns.targets == targets:
        return [f"{target}_final" for target in targets]
    return targets


def human_scores_only(table: Table, name: str, scores: np.ndarray) -> np.ndarray:
    """A column's scores, with NaN for those that `review merge` took from the machine."""
    sources = score_sources(table, name)
    if sources is None or not (sources == MACHINE).any():
        return scores
    count = counted(int((sources == MACHINE).sum()), "score")
    logger.warning(f"Left out {count} in {name!r} that the machine gave. Only a person's count.")
    return np.where(sources == MACHINE, np.nan, scores)


def picked_for_review(table: Table, targets: list[str], scored: np.ndarray) -> np.ndarray:
    """Whether each row has its scores because review chose it, and so is no random draw.

    Rows that were pasted in from elsewhere have nothing in review's columns, and are not picked.
    """
    picked = _filled(table, KEY)
    predicted = _filled(table, "review_risk") & _filled(table, "review")
    sources = [found for name in targets if (found := score_sources(table, name)) is not None]
    merged = (np.array(sources) != "").any(axis=0) if sources else np.zeros(len(table), bool)
    all_human = np.isin(np.array(sources)[:, merged], [HUMAN, ""]).all() if sources else True
    if not all_human or _marks_follow_risk(table.take(predicted), scored[predicted]):
        picked |= merged | predicted
    return picked


def _marks_follow_risk(table: Table, scored: np.ndarray) -> bool:
    """Whether a table of predictions was cut down to a queue's rows, or marked only there."""
    if not scored.any():
        return False
    record = read_run_record(table.source)
    all_were_sent = record and record.promise and record.promise.review_share == 1
    if table.find("review_reason") and not all_were_sent:
        reasons = set(table.texts("review_reason"))
        # Every accepted row that was not audited has an empty reason.
        if "" not in reasons and NO_PROMISE not in reasons:
            return True
    from scipy.stats import mannwhitneyu  # Slow to import, and `evaluate` never gets here.

    risk = table.numbers("review_risk", allow_infinite=True)
    return not scored.all() and mannwhitneyu(risk[scored], risk[~scored]).pvalue < _FALSE_ALARM


def _filled(table: Table, name: str) -> np.ndarray:
    texts = table.texts(name) if table.find(name) else [""] * len(table)
    return np.array([bool(text.strip()) for text in texts], bool)
