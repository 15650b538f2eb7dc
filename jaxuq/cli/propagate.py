"""`jaxuq propagate`."""

from jaxuq.core.errors import InputError


def propagate() -> None:
    """Not built yet."""
    raise InputError("This command is not built yet.")
