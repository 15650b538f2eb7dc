"""Methods by name: jaxuq's own, those that a program registers, and those of installed packages."""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any, TypeVar

from jaxuq.core import InputError

ENTRY_POINT_GROUP = "jaxuq.methods"
Kind = TypeVar("Kind")

logger = logging.getLogger(__name__)


class Registry(Mapping[str, Kind]):
    """The methods that `accepts` is true of. A built-in name imports no other package."""

    def __init__(self, built_in: Mapping[str, Kind], accepts: Callable[[Any], bool]) -> None:
        self.accepts = accepts
        self._built_in = built_in
        self._registered: dict[str, Kind] = {}

    def where(self, condition: Callable[[Kind], bool]) -> "Registry[Kind]":
        """A view of some of the methods, which follows later registrations."""
        view = Registry(self._built_in, lambda method: self.accepts(method) and condition(method))
        view._registered = self._registered
        return view

    def add(self, name: str, method: Kind) -> None:
        if name in self._built_in:
            raise InputError(f"The name {name!r} belongs to a method of jaxuq. Choose another.")
        self._registered[name] = method

    def find(self, name: Any, owner: str) -> Kind:
        """The method, or an error that says what `owner`, such as "A regressor", has."""
        if not isinstance(name, str) or name not in self:
            raise InputError(
                f"{owner} has no method {name!r}. It has: {', '.join(self)}. For a method from "
                "elsewhere, install its package or call jaxuq.register_method first."
            )
        return self[name]

    def __getitem__(self, name: str) -> Kind:
        method = self._built_in.get(name) or self._registered.get(name) or self._installed()[name]
        if not self.accepts(method):
            raise KeyError(name)
        return method

    def __iter__(self) -> Iterator[str]:
        names = dict.fromkeys([*self._built_in, *self._registered, *self._installed()])
        return (name for name in names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _installed(self) -> dict[str, Kind]:
        return {name: method for name, method in installed_methods() if self.accepts(method)}


@cache
def installed_methods() -> list[tuple[str, Any]]:
    """What the installed packages offer under the entry-point group."""
    found = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            found.append((entry.name, entry.load()))
        except Exception as error:  # One broken package must not take the others with it.
            logger.warning("The method %s (%s) failed to load: %r", entry.name, entry.value, error)
    return found
