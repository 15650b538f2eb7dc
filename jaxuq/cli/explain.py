"""`jaxuq explain`."""

from jaxuq.core.errors import InputError


def explain() -> None:
    """Not built yet."""
    raise InputError("This command is not built yet.")
