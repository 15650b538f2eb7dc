"""Files as learning platforms, surveys and spreadsheets export them."""

import csv
import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

from jaxuq.core.errors import InputError
from jaxuq.core.scale import Scale
from jaxuq.tables.markup import without_markup
from jaxuq.tables.tables import Table, read_table

FAULTS = Path(__file__).parents[1] / "inputs" / "faults"
HEADER = ["student", "answer", "score"]
STUDENTS = [[f"s{n}", f"answer {n}", str(score)] for n, score in enumerate([2, 0, 3, 1, 3, 1, 2])]


@pytest.fixture(params=[".csv", ".xlsx"])
def read(request, tmp_path):
    def saved_and_read(rows, columns=("answer", "score")):
        path = tmp_path / f"t{request.param}"
        if request.param == ".csv":
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(rows)
        else:
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append([int(c) if c.isdigit() else c or None for c in row])
            book.save(path)
        return read_table(path, columns=columns)

    return saved_and_read


def evaluated(cli, name, *options):
    outcome = cli("evaluate", FAULTS / name, *options, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out), outcome.err


@pytest.mark.parametrize(
    ("name", "columns", "students", "line"),
    [
        ("canvas-points.csv", ("Marker (501)", "Machine (502)"), slice(2, None), 2),
        ("totals-row.csv", ("score", "machine"), slice(1, -1), 12),
    ],
)
def test_a_summary_row_changes_no_figure(cli, name, columns, students, line):
    report, said = evaluated(cli, name, "--target", columns[0], "--prediction", columns[1])
    rows = list(csv.reader((FAULTS / name).read_text().splitlines()))[students]
    human, machine = np.array([row[-2:] for row in rows], float).T
    qwk = cohen_kappa_score(human, machine, weights="quadratic")
    assert report["mean"]["qwk"] == {"value": pytest.approx(qwk), "n": len(rows)}
    assert f"Left out line {line} " in said


@pytest.mark.parametrize("columns", [("answer", "score"), ("answer",), ()])
@pytest.mark.parametrize(
    ("above", "below"),
    [
        ([], [["Total", "", "12"]]),
        ([], [["Total", "7 answers", "12"], ["Mean:", "", "1.71"]]),
        ([], [["Class 7B average", "", "1.7"]]),
        ([], [["Median", "", "2"], ["Max", "", "3"], ["SD", "", "1.11"]]),
        ([], [["", "Sum", "12"]]),
        ([], [["合計", "", "12"]]),
        ([], [["Overall average", "", "1.71 / 3"]]),
        ([["", "", "Manual Posting"], ["    Points Possible", "(read only)", "3.00"]], []),
        ([["Out of", "", "3"]], []),
        ([["Max. Punkte", "", "3"]], []),
        ([], [["Total", "", "12"], ["N", "", "7"], ["Highest", "", "3"], ["Std Dev", "", "1.1"]]),
        ([["Total", "", "12"]], []),
        ([["Student", "Why is the can wet?", "Teacher's score"]], []),
        ([["Who", "Why?", "Points"], [f'{{"ImportId":"QID{n}"}}' for n in range(3)]], []),
        ([], [["Student ", "ANSWER", "score"]]),
    ],
)
def test_rows_that_are_no_students_are_left_out_by_line(read, caplog, above, below, columns):
    if not columns and above and above[0][0] == "Student":
        columns = ("answer",)  # With no column named, one echo of the header proves nothing.
    table = read([HEADER, *above, *STUDENTS, *below], columns)
    assert table.texts("student") == [row[0] for row in STUDENTS]
    others = sorted(set(range(2, 2 + len(above + STUDENTS + below))) - set(table.lines))
    assert all(f" {line}" in caplog.text for line in others)


def test_subtotals_between_classes_are_left_out(read):
    block = [*STUDENTS, ["7B total", "", "12"]]
    assert len(read([HEADER, *block, *block, ["Total", "", "24"]])) == 14


@pytest.mark.parametrize("last", [["", "", "12"], ["Yhteensä", "", "12"], ["", "", "1.71"]])
def test_an_unlabelled_summary_is_refused(read, last):
    with pytest.raises(InputError, match=r"(line|row) 9 .*sum or the mean"):
        read([HEADER, *STUDENTS, last])


MARKS = [[student, score, score] for student, _, score in STUDENTS * 2]


@pytest.mark.parametrize(
    ("above", "below", "outcome"),
    [
        ([["Max score", "3", "3"]], [], "Left out (line|row) 2 "),
        ([["Full marks", "3", "3"]], [], "Left out (line|row) 2 "),
        ([["Out of", "3", "3"]], [], "Left out (line|row) 2 "),
        ([["Possible", "3", "3"]], [], "Read (line|row) 2 "),
        ([["", "3", "3"]], [], "Read (line|row) 2 "),
        ([["7B", "24", "24"]], [], "One row, (line|row) 2 "),
        ([["", "1.71", "1.71"]], [], "One row, (line|row) 2 "),
        ([], [["Somma", "24", "24"], ["Printed in May"]], "One row, (line|row) 16 "),
        ([], [["Somma", "24", "24"], ["Keskiarvo", "1.71", "1.71"]], "Read (line|row) 16 "),
        ([], [["N", "14", "14"], ["Mean", "1.71", "1.71"]], "Left out (line|row) 16, 17 "),
        ([], [["Total", "24", "24"], ["Pass rate", "1", "1"]], "Read (line|row) 17 "),
    ],
)
def test_a_summary_in_a_list_of_marks_is_never_read_in_silence(read, caplog, above, below, outcome):
    try:
        read([["name", "a", "b"], *above, *MARKS, *below], ["a", "b"])
        said = caplog.text
    except InputError as error:
        said = str(error)
    assert re.search(outcome, said)


@pytest.mark.parametrize("place", [0, 3, 7])
@pytest.mark.parametrize(
    "row",
    [
        ["Max", "it is cold", "3"],
        ["Mean", "the average", "2"],
        ["s9", "total", "1"],
        ["s9", "the class average", "0"],
        ["s9", "answer", "1"],
        ["s9", "", "3"],
    ],
)
def test_students_who_only_sound_like_a_summary_stay(read, row, place):
    rows = [*STUDENTS[:place], row, *STUDENTS[place:]]
    assert read([HEADER, *rows]).texts("student") == [row[0] for row in rows]


def test_a_row_that_is_kept_in_doubt_is_named(read, caplog):
    marks = [[f"s{n}", str(n % 3)] for n in range(7)]
    assert len(read([["name", "score"], *marks, ["Max", "2"]], ["score"])) == 8
    numbered = [[str(n), "dew"] for n in range(7)]
    assert len(read([["id", "answer"], ["Number", "Why?"], *numbered], ["answer"])) == 8
    assert [message.split()[2] for message in caplog.messages] == ["9", "2"]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_plain_scores_lose_no_row_and_their_total_never_counts(tmp_path_factory, scores):
    path = tmp_path_factory.getbasetemp() / "plain.csv"
    text = "id,a,b\n" + "".join(f"{n},{a},{b}\n" for n, (a, b) in enumerate([(3, 3)] * 2 + scores))
    for ending in ("", "Total,{},{}\n".format(*np.sum(scores, axis=0) + 6)):
        path.write_text(text + ending)
        assert len(read_table(path, columns=["a", "b"])) == len(scores) + 2


def test_no_row_above_a_second_header_vanishes(read, caplog):
    table = read_table(FAULTS / "two-headers.xlsx", columns=["answer"])
    assert table.texts("id") == [f"040{n}" for n in range(1, 10)]
    assert "row 6 " in caplog.text
    assert len(read([HEADER, *STUDENTS[:2], HEADER, *STUDENTS])) == 9
    with pytest.raises(InputError, match=r"second header in (line|row) 4 "):
        read([HEADER, *STUDENTS[:2], HEADER[::-1], *(row[::-1] for row in STUDENTS)])
    with pytest.raises(InputError, match=r"second header in (line|row) 4 "):
        read([HEADER, *STUDENTS[:2], ["class", *HEADER], *(["7B", *row] for row in STUDENTS)])


def test_moodles_scores():
    table = read_table(FAULTS / "moodle-average.csv", columns=["Response 1", "Q. 1 /3.00"])
    assert (len(table), Scale.infer(table.numbers("Q. 1 /3.00"))) == (40, Scale(0, 3))
    cells = ["2.00 / 3", "1,50 / 3,00", "0 out of 3", "-", "Not yet graded", "EX", 3]
    numbers = Table.from_columns({"x": cells}).numbers("x", allow_missing=True)
    np.testing.assert_array_equal(numbers, [2, 1.5, 0, np.nan, np.nan, np.nan, 3])


def test_a_bare_slash_is_points_only_where_the_whole_column_has_one():
    points = Table.from_columns({"x": ["1/2", "2/2", ""]}).numbers("x", allow_missing=True)
    np.testing.assert_array_equal(points, [1, 2, np.nan])
    with pytest.raises(InputError, match=r"row 2 .*'1/2' could be a fraction"):
        Table.from_columns({"x": ["0", "1/2", "1"]}).numbers("x", allow_missing=True)
    with pytest.raises(InputError, match="not a number"):
        Table.from_columns({"x": ["1 / 2"]}).numbers("x")


def test_a_dot_that_may_mark_thousands_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 4 .*'load'.*'1\.100' could mean 1\.1 or 1100"):
        read_table(FAULTS / "dot-thousands.csv").numbers("load")
    for text in ("x;y\n1.100;1\n2.000;2\n", "x,y\n950,1\n1.100,2\n"):
        (tmp_path / "t.csv").write_text(text)
        with pytest.raises(InputError, match="could mean"):
            read_table(tmp_path / "t.csv").numbers("x")
    (tmp_path / "t.csv").write_text("x;y\n1.1000;1\n2.000;2\n")
    assert read_table(tmp_path / "t.csv").numbers("x").tolist() == [1.1, 2]


def test_merged_cells_belong_to_each_of_their_rows(cli, tmp_path):
    options = ("--target", "score", "--prediction", "machine", "--per", "question")
    report, _ = evaluated(cli, "merged-question.xlsx", *options)
    assert [(r["question"], r["n"]) for r in report["results"]] == [("Q1", 4), ("Q2", 4)]

    book = openpyxl.Workbook()
    for row in (["Term 2"], ["student", "Question 1"], [None, "answer", "score"], *STUDENTS):
        book.active.append(row)
    for area in ("A1:C1", "A2:A3", "B2:C2"):
        book.active.merge_cells(area)
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", columns=["answer", "score"])
    assert (table.header, len(table)) == (HEADER, 7)


def test_thirds_saved_with_two_decimals_are_thirds(cli):
    report, _ = evaluated(cli, "thirds.csv", "--target", "score", "--prediction", "machine")
    assert Scale.parse(report["results"][0]["scale"]).count == 4
    assert report["mean"]["exact_agreement"]["value"] == 1


def test_an_off_scale_rater_is_named_by_line_and_column(cli):
    options = "--target first --rater second --prediction machine --scale 1:3:1"
    said = cli("evaluate", FAULTS / "rater-off-scale.csv", *options.split()).err
    assert ("line 3" in said, "'second'" in said, "first" in said) == (True, True, False)


def test_letters_are_evaluated_in_their_order(cli, tmp_path):
    path, options = tmp_path / "t.csv", ("--target", "h", "--prediction", "m")
    path.write_text("h,m\nF,F\nd,A\nA ,D\nA,A\n-,A\n")
    assert "--scale F,D,C,B,A" in cli("evaluate", path, *options).err
    assert "line 3" in cli("evaluate", path, *options, "--scale", "F,A").err
    page = tmp_path / "page.html"
    report, _ = evaluated(cli, path, *options, "--scale", "F,D,C,A", "--html", page)
    assert report["mean"]["qwk"]["value"] == pytest.approx(11 / 27)
    assert '<th scope="col">D</th>' in page.read_text("utf-8")


def test_a_stray_cell_costs_nothing_and_is_named(tmp_path, caplog):
    assert read_table(FAULTS / "stray-far-cell.xlsx").header == ["score", "machine"]
    book = openpyxl.Workbook()
    for row in (HEADER, *STUDENTS):
        book.active.append(row)
    book.active["B1048576"] = book.active["XFD1"] = "x"
    book.save(tmp_path / "t.xlsx")
    tracemalloc.start()
    table = read_table(tmp_path / "t.xlsx", columns=["answer"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (table.header, len(table), peak < 5e6) == (HEADER, 7, True)
    assert all(cell in caplog.text for cell in ("XFD20002", "XFD1,", "B1048576"))


def test_a_huge_label_and_deep_json_get_a_message(tmp_path):
    with pytest.raises(InputError, match=r"row 2 .*'g'.*too long"):
        Table.from_columns({"g": ["a", "b" * 30_000]}).labels("g")
    for depth in (200, 900, 100_000):
        (tmp_path / "t.jsonl").write_text('{"a": 1}\n{"a": ' + "[" * depth + "]" * depth + "}")
        with pytest.raises(InputError, match=r"Line 2 .*nested"):
            read_table(tmp_path / "t.jsonl")


@pytest.mark.parametrize(
    ("exported", "seen"),
    [
        ('<p dir="ltr" style="text-align: left;">I think<br></p>', "I think"),
        ("<p><br></p>", ""),
        ("<div>&nbsp;</div>", ""),
        ('<img src="a.png" alt="" />', ""),
        ("<p>one</p><ul><li>t<b>w</b>o &amp; 3</li></ul>", "one\ntwo & 3"),
        ("<p>", ""),
        ("<p>&#8203;</p>", ""),
        ('<link rel="stylesheet" href="a.css"><p>dew</p><script src="a.js"></script>', "dew"),
        ("<!--[if mso]><xml>1</xml><![endif]--><style>p {top: 0}</style><p>dew</p>", "dew"),
        ('<p><audio controls><source src="a.ogg"></audio></p>', ""),
        ("<script>alert(1)</script>", "<script>alert(1)</script>"),
        ("<p>use &lt;b&gt;</p>", "use <b>"),
        ("vector<int> v;<br>if (a<b && c>d)", "vector<int> v;\nif (a<b && c>d)"),
        ("a <p> tag opens  a paragraph ", "a <p> tag opens  a paragraph "),
        ("R&D, x<y", "R&D, x<y"),
    ],
)
def test_markup_goes_and_what_students_typed_stays(exported, seen):
    assert without_markup(exported) == seen
