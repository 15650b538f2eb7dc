"""An explanation's numbers and caveats, as the table and the page both write them."""

from jaxuq.scoring.explanation.record import Explanation, Level
from jaxuq.scoring.reasons import EMPTY, UNSEEN_QUESTION


def level_text(level: Level) -> str:
    """
    >>> level_text(2.0), level_text(2 / 3), level_text("good")
    ('2', '0.66667', 'good')
    """
    return level if isinstance(level, str) else f"{level:z.5g}"


def effect_text(effect: float) -> str:
    """
    >>> effect_text(0.4249), effect_text(-0.0012)
    ('+0.42', '-0.001')
    """
    return f"{effect:+.2f}" if abs(effect) >= 0.005 else f"{effect:+.1g}"


def review_note(explanation: Explanation) -> str:
    """Why the machine's score must not stand, or ""."""
    if explanation.forced == UNSEEN_QUESTION:
        return "The model was not trained on this question, so it gives no score."
    if explanation.forced == EMPTY:
        return "The answer is empty, so it always goes to a person."
    if explanation.forced:
        return (
            f"This answer always goes to a person ({explanation.forced}). The model's score and "
            "chances should not be relied on."
        )
    return ""


def coverage_note(explanation: Explanation) -> str:
    """That some words were not tested, or ""."""
    if explanation.words_tested == explanation.word_count:
        return ""
    return (
        f"Only the {explanation.words_tested:,} most promising of its "
        f"{explanation.word_count:,} different words were tested; a higher --effort tests more."
    )
