"""What `overwrite` never replaces: a workbook's other sheets, and people's marks."""

from pathlib import Path

from jaxuq.core import InputError, check_writable
from jaxuq.tables.added_columns import CONFLICT, HUMAN
from jaxuq.tables.cells import cell_text
from jaxuq.tables.formats.opened_file import format_name, format_of
from jaxuq.tables.header import name_key
from jaxuq.tables.wording import listed, quoted

_KEY = "review_key"


def check_output_path(path: Path, *, overwrite: bool, keeps_marks: bool = False) -> None:
    """`keeps_marks` is for a caller that has made sure that its table has the file's marks."""
    check_writable(path, overwrite=overwrite)
    if not path.exists():
        return
    advice = "Even `overwrite=True` does not replace it: name another file, or delete this one"
    if format_name(path) == "workbook" and len(sheets := format_of(path).filled_sheets(path)) > 1:
        raise InputError(f"{path} has the sheets {listed(list(map(quoted, sheets)))}. {advice}.")
    if not keeps_marks and _holds_marks(path):
        raise InputError(f"{path} holds people's marks. {advice}.")


def _holds_marks(path: Path) -> bool:
    """Whether it is a filled queue, or a final table with a score from a person."""
    try:
        opened = format_of(path).read(path, encoding="utf-8", sheet=None, columns=[])
    except InputError:  # A marker may have saved it in any encoding.
        content = path.read_bytes().replace(b"\0", b"")
        return _KEY.encode() in content or (b"_final" in content and b"_source" in content)
    names = list(map(name_key, opened.header))
    if _KEY in names:
        scores = [at for at, name in enumerate(names) if f"{name}_scale" in names]
        filled = (cell_text(cells[at]).strip() for _, cells in opened.rows() for at in scores)
        return not scores or any(filled)
    finals = (name.removesuffix("_final") for name in names if name.endswith("_final"))
    sources = [names.index(f"{target}_source") for target in finals if f"{target}_source" in names]
    rows = opened.rows() if sources else ()
    return any(cells[at] in (HUMAN, CONFLICT) for _, cells in rows for at in sources)
