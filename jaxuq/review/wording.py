"""Numbers and lists as they stand in a sentence."""

from collections.abc import Sequence

from jaxuq.data.terminal import printable


def percent(share: float) -> str:
    """
    >>> percent(0.1), percent(0.975)
    ('10%', '97.5%')
    """
    return f"{100 * share:.6g}%"


def listed(items: Sequence[object], most: int = 10) -> str:
    """
    >>> listed([1, 2, 3, 4], most=2)
    '1, 2 and 2 more'
    """
    names = [printable(str(item)) for item in items[:most]]
    return ", ".join(names) + (f" and {len(items) - most:,} more" if len(items) > most else "")
