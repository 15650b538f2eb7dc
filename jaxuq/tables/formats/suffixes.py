"""Which format a file's name asks for."""

import importlib
from pathlib import Path
from types import ModuleType

FORMATS = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".txt": "delimited",
    ".xlsx": "workbook",
    ".jsonl": "json_lines",
    ".ndjson": "json_lines",
    ".parquet": "parquet",
}
_ONLY_READ = {".xlsm": "workbook", ".json": "json_lines", ".pq": "parquet"}
UNREADABLE = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".gz", ".pdf", ".docx")


def format_of(path: Path) -> ModuleType:
    """Imported on demand, so that a CSV file does not wait for openpyxl and pyarrow."""
    name = (FORMATS | _ONLY_READ).get(path.suffix.lower(), "delimited")
    return importlib.import_module(f"jaxuq.tables.formats.{name}")
