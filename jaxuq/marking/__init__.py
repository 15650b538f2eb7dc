"""Marking a whole exam from no marks, with a promise about that batch. See docs/marking.md."""

from jaxuq.marking.commands import advance, start, status
from jaxuq.marking.state import Status

__all__ = ["Status", "advance", "start", "status"]
