"""The `review_key` that ties a line of a queue to a row of the predictions."""

import re
from typing import NamedTuple

FORMAT_VERSION = 1
KEY = "review_key"
# No spreadsheet takes a key for a number or a date.
_KEY = re.compile(
    r"jq(?P<version>\d{1,9})-(?P<run>[0-9a-f]+)-(?P<row>\d{1,12})-(?P<check>[0-9a-f]{4})"
    r"(?:-a(?P<audit>\d{1,12}))?(?P<ignores>-i)?(?:-s(?P<settles>(?:[0-9a-f]{6})+))?"
)


class Key(NamedTuple):
    """It carries all that a merge must know about the export, so a queue needs no other file.

    Attributes:
        run: Of `predict`.
        row: The position in the predictions.
        check: A digest of the row's question and answer.
        audit: How many students the export drew for its audit.
        ignores_scores: Whether the export set aside the scores that the table had.
        settles: In a file of conflicts, the names of the marks that this line decides between.

    >>> str(Key.parse("JQ1-c804cef0-3-e304-a50"))
    'jq1-c804cef0-3-e304-a50'
    """

    run: str
    row: int
    check: str
    audit: int = 0
    ignores_scores: bool = False
    settles: frozenset[str] = frozenset()
    version: int = FORMAT_VERSION

    def __str__(self) -> str:
        parts = [f"jq{self.version}", self.run, str(self.row + 1), self.check]
        if self.audit:
            parts.append(f"a{self.audit}")
        if self.ignores_scores:
            parts.append("i")
        if self.settles:
            parts.append("s" + "".join(sorted(self.settles)))
        return "-".join(parts)

    @classmethod
    def parse(cls, text: str) -> "Key | None":
        """None if `text` is no key."""
        if not (parts := _KEY.fullmatch(text.strip().lower())):
            return None
        return cls(
            run=parts["run"],
            row=int(parts["row"]) - 1,
            check=parts["check"],
            audit=int(parts["audit"] or 0),
            ignores_scores=bool(parts["ignores"]),
            settles=frozenset(re.findall(".{6}", parts["settles"] or "")),
            version=int(parts["version"]),
        )
