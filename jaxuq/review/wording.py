"""Numbers and lists as they stand in a sentence."""

from jaxuq.data.terminal import listed

__all__ = ["counted", "listed", "percent"]


def percent(share: float) -> str:
    """
    >>> percent(0.1), percent(0.975)
    ('10%', '97.5%')
    """
    return f"{100 * share:.6g}%"


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
