"""Reading a questions file, and matching it with a table's questions and options."""

import datetime

import pandas as pd
import pytest

from jaxuq import InputError, Question, Scale, read_questions
from jaxuq.tables.questions import as_questions, check_questions, with_own_scales
from jaxuq.tables.scores import parse_scales

EXPECTED = [
    Question("1", "0:3:1", "Why?", "It is,\nand so.", ["water moves", "-5 or 1.5 m"], "first"),
    Question("2"),
]
CELLS = {
    "Question": [1.0, 2.0],
    "scale": ["0:3:1", None],
    "wording": ["Why? ", None],
    "reference": ["It is,\r\nand so.", None],
    " Rubric": ["• water moves\r\n\r\n2) -5 or 1.5 m\r\n- water moves\r\n", None],
    "marker": ["first", None],
}


@pytest.mark.parametrize("name", ["q.csv", "q.xlsx", "q.jsonl", "q.parquet"])
def test_every_format_gives_the_same_questions(name, tmp_path):
    table, path = pd.DataFrame(CELLS), tmp_path / name
    {
        ".csv": lambda: table.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
        ".xlsx": lambda: table.to_excel(path, index=False),
        ".jsonl": lambda: table.to_json(path, orient="records", lines=True),
        ".parquet": lambda: table.to_parquet(path),
    }[path.suffix]()
    assert read_questions(path) == EXPECTED


def test_a_scale_that_a_spreadsheet_took_for_a_time_is_read():
    assert Scale.parse(Question("a", datetime.time(0, 10, 0, 500_000)).scale) == Scale(0, 10, 0.5)


def test_a_rubric_may_be_a_list_in_json(tmp_path):
    (path := tmp_path / "q.jsonl").write_text('{"question": "a", "rubric": ["one", "two"]}\n')
    assert read_questions(path) == [Question("a", rubric="one\ntwo")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,rubric\na,b\n", "no column 'question'"),
        ("question,rubrics\na,b\n", "column 'rubrics', which a questions file cannot have"),
        ("question,rubric\n", "no questions"),
        ("question,rubric\n1,b\n1.0,c\n", "line 3 .* is also in line 2"),
        ("question,rubric\na,b\n,c\n", "line 3 .* names no question"),
        ("question,scale\na,0-3\n", "line 2 .* 'scale': A scale is"),
    ],
)
def test_a_fault_is_named(content, message, tmp_path):
    (path := tmp_path / "q.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_questions(path)


def test_records_are_checked_too():
    with pytest.raises(InputError, match="'1' is given 2 times"):
        as_questions([Question("1"), Question(1.0)])
    with pytest.raises(InputError, match=r"list of `jaxuq\.Question`"):
        as_questions([{"question": "a"}])


def test_questions_meet_the_answers_names(caplog):
    one, two = EXPECTED
    assert check_questions([one], ["", ""]) == {"": one}
    assert check_questions([one, two], ["2.0", "1.0"]) == {"1.0": one, "2.0": two}
    assert not caplog.text
    assert check_questions([one, two], ["2"]) == {"2": two}
    assert "No answer is to the question '1'" in caplog.text
    assert check_questions([one], ["1", "3"]) == {"1": one}
    assert "Nothing describes the question '3'" in caplog.text
    with pytest.raises(InputError, match=r"question '2', while .* 'Q2'"):
        check_questions([one, two], ["1", "Q2"])
    with pytest.raises(InputError, match="`per`"):
        check_questions([one, two], [""])


def test_a_questions_scale_may_repeat_an_option_but_not_contradict_it():
    def merged(option, names):
        return with_own_scales(parse_scales([option]), {"1": EXPECTED[0]}, names, ["score"])

    assert merged("0:5:1", ["1", "2"]) == {"": Scale(0, 5), "1": Scale(0, 3)}
    assert merged("1=0:3:1", ["1"]) == {"1": Scale(0, 3)}
    for option in ("0:5:1", "1=0:5:1", "score=0:5:1", "1/score=0:5:1"):
        with pytest.raises(InputError, match="0:3:1 of its own, but `scale` gives it 0:5:1"):
            merged(option, ["1"])
