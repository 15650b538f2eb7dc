import csv
import json
import math
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from jaxuq.core.errors import InputError
from jaxuq.core.scale import Scale
from jaxuq.tables.cells import MAX_TEXT_CHARACTERS
from jaxuq.tables.tables import Table, open_table, read_table

INPUTS = Path(__file__).parents[1] / "inputs"
NAMES = ["id", "answer", "score"]
ROWS = [["01", "dry, gone", "1"], ["02", "wet", "0"]]


def rows_of(table, names=NAMES):
    return [list(row) for row in zip(*map(table.texts, names), strict=True)]


@pytest.fixture
def read(tmp_path):
    def saved_and_read(text, name="t.csv", **options):
        (tmp_path / name).write_bytes(text.encode())
        return read_table(tmp_path / name, **options)

    return saved_and_read


@pytest.fixture
def workbook(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            page = book.create_sheet(title)
            for row in rows:
                page.append(row)
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return save


@pytest.mark.parametrize("columns", [(), ("answer", "score")])
@pytest.mark.parametrize("name", ["clean.csv", "excel-export.csv", "trailing-tab.txt"])
def test_the_same_forty_rows(name, columns):
    expected = list(csv.reader((INPUTS / "clean.csv").read_text().splitlines()))[1:]
    table = read_table(INPUTS / name, columns=columns)
    assert (len(table), len(table.header), table.texts("id")[0]) == (40, 3, "001")
    assert rows_of(table) == expected


def test_half_points_keep_their_halves():
    scores = read_table(INPUTS / "half-points.csv").numbers("score")
    assert Scale.infer(scores) == Scale(0, 1.5, 0.5)


def test_words_are_not_gaps():
    table = read_table(INPUTS / "words-not-gaps.csv")
    assert table.texts("id") == table.labels("id").tolist() == ["2.1", "2.10", "007", "7", "8", "9"]
    assert table.texts("answer") == ["None", "NA", "null", "nan", "007", ""]


@pytest.mark.parametrize(
    ("name", "encoding", "answer"),
    [("windows-1252.csv", "cp1252", "it’s gone to the café"), ("shift-jis.csv", "cp932", "かぎ")],
)
def test_encodings_are_named_not_guessed(name, encoding, answer):
    with pytest.raises(InputError, match=f"{name}.*`encoding`"):
        read_table(INPUTS / name)
    assert read_table(INPUTS / name, encoding=encoding).texts("answer")[1] == answer


def test_an_unclosed_quote_in_a_tsv_loses_no_row(caplog):
    table = read_table(INPUTS / "unclosed-quote.tsv")
    assert table.texts("answer")[::2] == ['"the sun warms it', 'they call it "drying']
    assert table.lines == [2, 3, 4, 5]
    assert "Line 2" in caplog.text


def test_a_quote_that_may_have_swallowed_rows_is_never_silent(read, caplog):
    text = 'id,answer,score\n1,"the sun,1\n2,vapour,1\n3,a 5",0\n'
    assert len(read(text)) == 1
    assert "lines 2 to 4" in caplog.text
    with pytest.raises(InputError, match="lines 2 to 4"):
        read(text.replace(",", "\t"), "t.tsv")


def test_a_typo_is_named_by_line_column_and_value():
    with pytest.raises(InputError, match=r"line 12 .*'score'.*'two'"):
        read_table(INPUTS / "score-typo.csv").numbers("score", allow_missing=True)


def test_missing_scores_are_allowed_only_on_request():
    table = read_table(INPUTS / "unscored-rows.csv")
    assert np.isnan(table.numbers("score", allow_missing=True)).nonzero()[0].tolist() == [40, 41]
    with pytest.raises(InputError, match=r"line 42 .*empty"):
        table.numbers("score")


@pytest.mark.parametrize("columns", [(), ("score",)])
@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nid;answer;score\n01;dry, gone;1\n02;wet;0",
        "id|answer|score\r01|dry, gone|1\r02|wet|0\r",
        'Marks, term 2\nscore,out of 3\n\nid,answer,score\n01,"dry, gone",1\n,,\n \n02,wet,0\n',
        'id, answer, score\n01, "dry, gone", 1\n02, wet, 0\n',
        '\ufeff" ID","Answer","SCORE ",,\n"01","dry, gone","1",,\n02,wet,0\n',
        'id,answer,score\n01,"dry, gone",1,\n02,wet,0,\n',
    ],
)
def test_other_ways_to_save_one_table(read, text, columns):
    table = read(text, columns=columns)
    assert (rows_of(table), len(table.header)) == (ROWS, 3)


def test_one_column_is_not_split(read):
    table = read('answer\nWell, it dries; fast\n""\n\nit rises\n', columns=["answer"])
    assert table.texts("answer") == ["Well, it dries; fast", "", "it rises"]


def test_unnamed_columns_keep_their_cells(read):
    table = read(",answer,\n0, wet,\n1,dry,see me\n")
    assert (table.header, table.cells[1:]) == (
        ["", "answer", ""],
        [[" wet", "dry"], ["", "see me"]],
    )


def test_lines_count_titles_gaps_and_breaks_in_cells(read):
    table = read('Title\nid,answer\n1,"a\nb"\n\n2,c\n')
    assert re.fullmatch(r"line 6 of .*t\.csv", table.take([1]).where(0))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "\n\n", "is empty"),
        ("t.csv", "id,answer\n1,a\n", "no column 'score'.*'id', 'answer'"),
        ("t.csv", "score,score\n1,2\n", "2 columns named 'score'"),
        ("t.csv", "answer,score\nwell, yes,1\n", "Line 2 .*3 cells"),
        ("t.csv", 'answer,score\nfine,1\n"open,1\nnext,2\n', "Line 3 .*quote"),
        ("t.csv", "answer,score\n" + "a" * 200_000 + ",1\n", "Line 2 .*limit"),
        ("t.jsonl", '{"score": 1}\n\n{"score": ', "Line 3 "),
        ("t.jsonl", '[{"score": 1}]', "Line 1 .*object"),
        ("t.jsonl", '{"score": "\\ud83d"}', "Line 1 .*half"),
        ("t.xlsx", "id,score\n", "not a workbook"),
        ("t.parquet", "id,score\n", "not a Parquet"),
        ("t.xls", "", r"\.xlsx or \.csv"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named(read, name, text, message):
    with pytest.raises(InputError, match=message):
        read(text, name, columns=["score"])


def test_a_missing_file_and_an_unknown_encoding(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "none.csv")
    with pytest.raises(InputError, match="`encoding='klingon'`"):
        read_table(INPUTS / "clean.csv", encoding="klingon")


def test_the_limit_on_an_answer_holds_in_every_format(read):
    lines = [json.dumps({"answer": "a" * (MAX_TEXT_CHARACTERS + extra)}) for extra in (0, 1)]
    with pytest.raises(InputError, match=r"line 2 .*limit of 100,000"):
        read("\n".join(lines), "t.jsonl").texts("answer")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([" 2 ", "−1,5", "３", "1e-3", "NA"], [2, -1.5, 3, 0.001, math.nan]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1.234", "1.234,5", "1\u202f000"], [1234, 1234.5, 1000]),
        (["1.234", "2"], [1.234, 2]),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    numbers = Table.from_columns({"x": cells}).numbers("x", allow_missing=True)
    np.testing.assert_array_equal(numbers, expected)


@pytest.mark.parametrize("cell", ["1,234", "inf", "1e999", "1_0", "2²", "3 kg", "1,2,3", True])
def test_doubtful_numbers_are_refused(cell):
    with pytest.raises(InputError, match="row 2"):
        Table.from_columns({"x": ["1", cell]}).numbers("x", allow_missing=True)


def test_a_late_chunk_keeps_the_decimal_mark_of_the_file(tmp_path):
    (tmp_path / "t.csv").write_text("x;y\n0,5;1\n2;1\n1,234;1\n")
    chunks = open_table(tmp_path / "t.csv").chunks(2)
    assert [chunk.numbers("x").tolist() for chunk in chunks] == [[0.5, 2], [1.234]]


def test_a_fault_near_the_end_is_met_before_the_first_chunk(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n" + "1,2\n" * 500 + "1,2,3\n")
    with pytest.raises(InputError, match="Line 502"):
        open_table(tmp_path / "t.csv")


def test_labels_ignore_padding_and_how_a_number_or_accent_is_stored():
    table = Table.from_columns({"q": [1, 1.0, " 1.0", "e\u0301", "é"]})
    assert table.labels("q").tolist() == ["1", "1", "1", "é", "é"]


def test_labels_spelt_two_ways_get_a_warning(read, caplog):
    table = read("id,group,score\n1,North,1\n2,north,2\n3,,3\n")
    assert table.labels("group").tolist() == ["North", "north", ""]
    assert "'North' and 'north'" in caplog.text


def test_a_column_is_replaced_only_on_request():
    table = Table.from_columns({"Review": ["mine"], "b": [1]})
    with pytest.raises(InputError, match=r"'Review'.*`overwrite=True`"):
        table.with_columns({"review": [True]})
    assert table.with_columns({"review": [True]}, overwrite=True).cells == [[True], [1]]
    assert table.cells == [["mine"], [1]]


def test_json_lines_may_differ_in_their_keys(read):
    table = read('{"a": 1}\n{"b": [2], "a": null}\n', "t.jsonl")
    assert (table.header, table.cells) == (["a", "b"], [[1, None], [None, [2]]])


def test_the_sheet_with_the_columns_is_found(workbook):
    marks = [["Year 6"], [], [None, *NAMES], *([None, *row] for row in ROWS)]
    path = workbook(Notes=[["read me"]], Marks=marks)
    table = read_table(path, columns=["score"])
    assert (table.header, rows_of(table), table.lines) == (NAMES, ROWS, [4, 5])


def test_like_sheets_need_a_choice(workbook):
    path = workbook(First=[NAMES, ROWS[0]], Second=[NAMES, ROWS[1]])
    with pytest.raises(InputError, match=r"'First', 'Second'.*`sheet`"):
        read_table(path, columns=NAMES)
    with pytest.raises(InputError, match="no sheet 'Third'"):
        read_table(path, sheet="Third")
    assert rows_of(read_table(path, sheet="second")) == ROWS[1:]


def test_a_formula_gives_its_saved_result_or_else_its_text(workbook, tmp_path):
    path = workbook(Marks=[["a", "b"], ["=1+1", "=2+3"]])
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(
                name, re.sub(rb"2\+3</f><v ?(/>|></v>)", b"2+3</f><v>5</v>", old.read(name))
            )
    assert read_table(tmp_path / "saved.xlsx").cells == [["=1+1"], [5]]


def test_the_public_data_sets_read_whole(shared_data, caplog):
    assert len(read_table(shared_data / "asap-sas" / "train_rel_2.tsv")) == 17_043
    for path in shared_data.glob("*/*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            rows = list(csv.reader(file))[1:]
        assert [list(row) for row in zip(*read_table(path).cells, strict=True)] == rows
    assert not caplog.text
