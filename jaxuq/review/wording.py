"""Numbers and lists as they stand in a sentence."""

from jaxuq.data.terminal import listed

__all__ = ["listed", "percent"]


def percent(share: float) -> str:
    """
    >>> percent(0.1), percent(0.975)
    ('10%', '97.5%')
    """
    return f"{100 * share:.6g}%"
