import csv
import datetime
import json
import shutil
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
from jaxuq.tables.run_record import record_path
from jaxuq.tables.tables import Table, open_table, read_table
from jaxuq.tables.writing import write_chunks, write_table

LIVE_TEXT = Path(__file__).parents[1] / "inputs" / "live-text.csv"
SAVED = Path(__file__).parents[1] / "saved_models"
FORMATS = ["csv", "tsv", "xlsx", "jsonl", "parquet"]
AWKWARD = st.sampled_from([*'",;|\t\n\r =-\x00\x1b\ufeff\u2028', "'", "007", "_x000D_", "#N/A"])
TEXTS = st.lists(AWKWARD | st.text(max_size=4), max_size=4).map("".join)
FLOATS = st.floats(allow_infinity=False)


def copy_in_chunks(source, out, rows):
    write_chunks(out, open_table(source).chunks(rows), overwrite=True)


@pytest.mark.parametrize("suffix", FORMATS)
@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(rows=st.lists(st.tuples(TEXTS, FLOATS, TEXTS), min_size=1, max_size=5))
def test_any_cells_come_back(tmp_path_factory, suffix, rows):
    path = tmp_path_factory.getbasetemp() / f"round-trip.{suffix}"
    first, numbers, last = map(list, zip(*rows, strict=True))
    columns = {"=review_key": first, "id": range(len(rows)), "x": np.array(numbers), "last": last}
    write_table(path, Table.from_columns(columns), overwrite=True)
    table = read_table(path)
    assert table.header == list(columns)
    assert (table.texts("=review_key"), table.texts("last")) == (first, last)
    np.testing.assert_array_equal(table.numbers("x", allow_missing=True), numbers)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(texts=st.lists(TEXTS, min_size=1, max_size=5))
def test_one_column_comes_back(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "one-column.csv"
    write_table(path, Table.from_columns({"explanation_note": texts}), overwrite=True)
    assert read_table(path, columns=["explanation_note"]).texts("explanation_note") == texts


def test_csv_is_plain_with_floats_in_full(tmp_path):
    columns = {"a": ["é", "x\ry"], "b": np.array([0.1 + 0.2, np.nan]), "c": np.array([1, 0], bool)}
    write_table(tmp_path / "t.csv", Table.from_columns(columns), overwrite=False)
    expected = 'a,b,c\né,0.30000000000000004,true\n"x\ry",,false\n'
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


def test_no_formula_is_live_in_a_text_file_and_numbers_stay_numbers(tmp_path):
    live = ["=1+1", " @home", "-5 degrees", "\tx", "＝A1", "'=1+1"]
    plain = ["-3", "+0,5", "-1e-3", "-inf", "'tis", "'-3"]
    table = Table.from_columns({"+a": live + plain, "b": [-1] * 12})
    write_table(tmp_path / "t.csv", table, overwrite=False)
    rows = list(csv.reader((tmp_path / "t.csv").read_text("utf-8").splitlines()))
    assert [row[0] for row in rows] == ["'" + text for text in ["+a", *live]] + plain
    assert rows[1][1] == "-1"


def test_only_jaxuqs_own_guard_is_taken_off(tmp_path):
    def answers(added):
        # As Excel saves it again, where decimals take a comma.
        path.write_text(f"answer;{added}\r\n'=1+1;0,5\r\n''-;1\r\n'tis;1\r\n", "utf-8-sig")
        return read_table(path).texts("answer")

    path, as_typed = tmp_path / "t.csv", ["'=1+1", "''-", "'tis"]
    assert answers("score_pred") == as_typed
    assert answers("review_risk") == ["=1+1", "'-", "'tis"]
    # A record that does not say "guarded" belongs to predictions that were written verbatim.
    shutil.copy(SAVED / "review" / "scored.csv.jaxuq.json", record_path(path))
    assert answers("review_risk") == as_typed
    assert "=1+1" in read_table(SAVED / "review" / "queue.csv").texts("answer")


def test_two_outputs_with_byte_order_marks_can_be_joined(tmp_path):
    path, table = tmp_path / "t.csv", Table.from_columns({"name": ["Zoë"], "review_risk": [0.5]})
    write_table(path, table, overwrite=False, for_excel=True)
    path.write_bytes(path.read_bytes() * 2)
    assert read_table(path).texts("name") == ["Zoë", "Zoë"]


@pytest.mark.parametrize(
    ("encoding", "marked"),
    [("utf-8", False), ("utf-8-sig", True), ("utf-16", True), ("cp1252", True)],
)
def test_excel_shows_the_names_in_an_output_as_it_showed_the_inputs(tmp_path, encoding, marked):
    (tmp_path / "in.csv").write_text("name,answer\nZoë,dew\n", encoding)
    table = read_table(tmp_path / "in.csv", encoding=encoding.removesuffix("-sig"))
    write_table(tmp_path / "out.csv", table.take([0]), overwrite=False)
    assert (tmp_path / "out.csv").read_text("utf-8") == "\ufeff" * marked + "name,answer\nZoë,dew\n"


@pytest.mark.parametrize(("name", "start"), [("Zoë", "\ufeffname"), ("Zoe", "name")])
def test_a_workbook_or_a_file_for_people_gets_the_mark_if_it_needs_one(tmp_path, name, start):
    table = Table.from_columns({"name": [name]})
    write_table(tmp_path / "t.xlsx", table, overwrite=False)
    write_table(tmp_path / "a.csv", read_table(tmp_path / "t.xlsx"), overwrite=False)
    write_table(tmp_path / "b.csv", table, overwrite=False, for_excel=True)
    assert {path.read_text("utf-8") for path in tmp_path.glob("*.csv")} == {f"{start}\n{name}\n"}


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


@pytest.mark.parametrize("state", ["visible", "hidden"])
def test_a_workbooks_other_sheets_are_never_replaced(tmp_path, state):
    path, table, book = tmp_path / "t.xlsx", Table.from_columns({"a": [0.5]}), openpyxl.Workbook()
    book.active["A1"] = "answer"
    book.create_sheet("Rubric").sheet_state = state
    book.save(path)
    for _ in range(2):  # Neither an empty sheet nor a form's own list is a loss.
        write_table(path, table, overwrite=True, choices={"a": [(0.5, 1.5)]})
    book["Rubric"]["B7"] = "two ideas"
    book.save(path)
    with pytest.raises(InputError, match="'Sheet', 'Rubric'"):
        write_table(path, table, overwrite=True, keeps_marks=True)
    assert openpyxl.load_workbook(path)["Rubric"]["B7"].value == "two ideas"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        "review_key;answer;Score;score_scale\njq1;é;0;0 to 3",
        "review_key,answer,mark\njq1,é,2",
        "answer,score_final,score_source\né,2,human",
    ],
)
def test_marks_are_never_replaced_however_they_were_saved(tmp_path, encoding, content):
    (path := tmp_path / "queue.csv").write_text(content, encoding)
    with pytest.raises(InputError, match="marks"):
        write_table(path, Table.from_columns({"a": [1]}), overwrite=True)
    assert path.read_text(encoding) == content


@pytest.mark.parametrize("name", ["queue.xlsx", "queue.csv", "merged.csv"])
def test_no_command_writes_over_marks(cli, tmp_path, name):
    out = Path(shutil.copy(SAVED / "review" / name, tmp_path))
    for command in (
        ("predict", "model", LIVE_TEXT, "--out"),
        ("explain", "model", LIVE_TEXT, "--out"),
        ("evaluate", LIVE_TEXT, "--target", "score", "--html"),
        ("evaluate", LIVE_TEXT, "--target", "score", "--rater", "id", "--disputed"),
    ):
        assert "holds people's marks" in cli(*command, out, "--overwrite").err
    assert out.read_bytes() == (SAVED / "review" / name).read_bytes()


@pytest.mark.parametrize(
    "content",
    ["review_key,score,score_scale\njq1, ,0 to 3", "a_final,a_source\n1,machine", "", '"'],
)
def test_a_file_with_no_marks_is_replaced(tmp_path, content):
    (tmp_path / "t.csv").write_text(content)
    write_table(tmp_path / "t.csv", Table.from_columns({"a": [1]}), overwrite=True)
    assert (tmp_path / "t.csv").read_text() == "a\n1\n"
