import csv
import datetime
import json
import tracemalloc
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxuq.core.errors import InputError
from jaxuq.tables.tables import Table, open_table, read_table
from jaxuq.tables.writing import table_writer, write_table

LIVE_TEXT = Path(__file__).parents[1] / "inputs" / "live-text.csv"
FORMATS = ["csv", "tsv", "xlsx", "jsonl", "parquet"]
AWKWARD = st.sampled_from([*'",;|\t\n\r =-\x00\x1b\ufeff\u2028', "NA", "007", "_x000D_", "#N/A"])
TEXTS = st.lists(AWKWARD | st.text(max_size=4), max_size=4).map("".join)
FLOATS = st.floats(allow_infinity=False)


def copy_in_chunks(source, out, rows):
    with table_writer(out, overwrite=True) as write:
        for chunk in open_table(source).chunks(rows):
            write(chunk)


@pytest.mark.parametrize("suffix", FORMATS)
@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(rows=st.lists(st.tuples(TEXTS, FLOATS, TEXTS), min_size=1, max_size=5))
def test_any_cells_come_back(tmp_path_factory, suffix, rows):
    path = tmp_path_factory.getbasetemp() / f"round-trip.{suffix}"
    first, numbers, last = map(list, zip(*rows, strict=True))
    columns = {"first": first, "id": range(len(rows)), "x": np.array(numbers), "last": last}
    write_table(path, Table.from_columns(columns), overwrite=True)
    table = read_table(path)
    assert (table.header, table.texts("first"), table.texts("last")) == (list(columns), first, last)
    np.testing.assert_array_equal(table.numbers("x", allow_missing=True), numbers)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(texts=st.lists(TEXTS, min_size=1, max_size=5))
def test_one_column_comes_back(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "one-column.csv"
    write_table(path, Table.from_columns({"answer": texts}), overwrite=True)
    assert read_table(path, columns=["answer"]).texts("answer") == texts


def test_csv_is_plain_with_floats_in_full(tmp_path):
    columns = {"a": ["=é", "x\ry"], "b": np.array([0.1 + 0.2, np.nan]), "c": np.array([1, 0], bool)}
    write_table(tmp_path / "t.csv", Table.from_columns(columns), overwrite=False)
    expected = 'a,b,c\n=é,0.30000000000000004,true\n"x\ry",,false\n'
    assert (tmp_path / "t.csv").read_bytes() == expected.encode()


def test_parquet_types_survive_chunks(tmp_path):
    table = pa.table(
        {
            "small": pa.array([None, 2], pa.int8()),
            "when": pa.array([1, None], pa.timestamp("ns", "UTC")),
            "price": [Decimal("2.10"), None],
            "tags": [["a"], []],
            "kind": pa.array(["x", "y"]).dictionary_encode(),
            "raw": [b"\xff", None],
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    copy_in_chunks(tmp_path / "in.parquet", tmp_path / "out.parquet", rows=1)
    copied = pq.read_table(tmp_path / "out.parquet")
    assert (copied.schema.types, copied.to_pylist()) == (table.schema.types, table.to_pylist())
    for suffix in ("csv", "xlsx", "jsonl"):
        copy_in_chunks(tmp_path / "in.parquet", tmp_path / f"out.{suffix}", rows=1)
        assert read_table(tmp_path / f"out.{suffix}").texts("tags") == ['["a"]', "[]"]


def test_a_type_that_shows_late_in_json_lines_still_fits_parquet(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"a": 1, "b": 1}\n{"a": 2.5, "b": "x", "c": true}\n')
    copy_in_chunks(tmp_path / "in.jsonl", tmp_path / "out.parquet", rows=1)
    expected = {"a": [1.0, 2.5], "b": ["1", "x"], "c": [None, True]}
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == expected


def test_typed_cells_keep_their_type_in_a_workbook(tmp_path):
    cells = [7, 0.5, True, datetime.datetime(2024, 2, 1, 9, 30), "007", 2**60]
    write_table(tmp_path / "t.xlsx", Table.from_columns({"a": cells}), overwrite=False)
    found = [cell.value for cell in openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"][1:]]
    assert list(map(repr, found)) == list(map(repr, [*cells[:-1], str(2**60)]))


def test_json_lines_stay_valid_json(tmp_path):
    table = Table.from_columns({"x": np.array([np.nan, -np.inf, 1.0])})
    write_table(tmp_path / "t.jsonl", table, overwrite=False)
    lines = (tmp_path / "t.jsonl").read_text().splitlines()
    assert [json.loads(line)["x"] for line in lines] == [None, "-inf", 1.0]


def test_live_text_stays_text_in_a_workbook(tmp_path):
    table = read_table(LIVE_TEXT).with_columns({"=2+2": ["#N/A"] * 5})
    write_table(tmp_path / "t.xlsx", table, overwrite=False)
    page = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert {cell.data_type for row in page for cell in row} == {"s"}
    assert [cell.value for cell in page["B"][1:]] == table.texts("answer")


def test_spreadsheet_safe_csv(tmp_path):
    texts = ["=1+1", " @home", "-5 degrees", "\tx", "-5", "café"]
    table = Table.from_columns({"+a": texts, "b": [-1] * 6})
    write_table(tmp_path / "t.csv", table, overwrite=False, spreadsheet_safe=True)
    rows = list(csv.reader((tmp_path / "t.csv").read_text("utf-8").splitlines()))
    expected = ["\ufeff'+a", "'=1+1", "' @home", "'-5 degrees", "'\tx", "-5", "café"]
    assert ([row[0] for row in rows], rows[1][1]) == (expected, "-1")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", "a,b\n1," + "x" * 40_000, "Row 2 .*32,767"),
        ("t.jsonl", "a,a\n1,2", "2 columns named 'a'"),
        ("t.pdf", "a,b\n1,2", "should end in"),
    ],
    ids=["long cell", "same name", "suffix"],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, content, message):
    (tmp_path / "in.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        copy_in_chunks(tmp_path / "in.csv", tmp_path / name, rows=10)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_table_with_no_rows_keeps_its_header(tmp_path, suffix):
    write_table(tmp_path / f"t.{suffix}", read_table(LIVE_TEXT).take([]), overwrite=False)
    table = read_table(tmp_path / f"t.{suffix}")
    assert (table.header, len(table)) == (["id", "answer", "score"], 0)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_streaming_does_not_hold_the_file(tmp_path, suffix):
    source, out = tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix}"
    answers = [f"{row:01000}" for row in range(6000)]
    write_table(source, Table.from_columns({"answer": answers}), overwrite=False)
    tracemalloc.start()
    try:
        copy_in_chunks(source, out, rows=100)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < sum(map(len, answers)) / 2
    assert read_table(out).texts("answer") == answers
