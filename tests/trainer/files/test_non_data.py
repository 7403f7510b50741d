import pytest

from rankwise.errors import InputError
from tests.saving import as_parquet, parse_tasks
from trainer.files import Source, read_rows

HEADER, SUMS = "question,answer\n", "Twice 2?,4\nTwice 3?,6\nTwice 5?,10\n"


def read(text):
    task_set = parse_tasks(text.encode(), "sums.csv")
    return [task.answer for task in task_set.tasks], [problem.message for problem in task_set.problems]


def faulty_lines(text):
    return [row.line for row in read_rows(Source.of_bytes(text.encode(), "table.csv")) if row.fault]


@pytest.mark.parametrize(
    "row",
    [
        *("Total,20", "TOTAL:,3", "Grand Total,20.0", "Average,6.67", "Sum,=SUM(B2:B4)", "Total (3 rows),20"),
        *("Total,3 questions", "Total of all answers,20", "Summe,20", "合计,20"),
    ],
)
@pytest.mark.parametrize("after", ["", "Twice 7?,14\n"])
def test_a_totals_row_is_listed_and_is_no_task(row, after):
    answers, [problem] = read(f"{HEADER}{SUMS}{row}\n{after}")
    assert answers == ["4", "6", "10", *["14"] * bool(after)]
    assert problem.startswith("sums.csv, line 5: a totals row")


def test_each_block_may_have_its_total_in_any_column():
    assert faulty_lines("answer,question\n" + "4,Twice 2?\n6,Twice 3?\n10,Total\n" * 2) == [4, 7]


def test_a_totals_row_of_parquet_is_listed():
    rows = [{"question": "Twice 2?", "answer": 4}, {"question": "Total", "answer": 4}]
    [problem] = parse_tasks(as_parquet(rows), "sums.parquet").problems
    assert "line 2: a totals row" in problem.message


@pytest.mark.parametrize("row", ["Question text,Correct answer", "Frage,Antwort", "string,int", ",(units)", "---,---"])
def test_a_second_header_is_listed_and_is_no_task(row):
    answers, [problem] = read(f"{HEADER}{row}\n{SUMS}")
    assert (answers, problem[:37]) == (["4", "6", "10"], "sums.csv, line 2: a second header row")


def test_a_second_header_is_known_above_words_too():
    answers, [problem] = read(f"{HEADER}The question,Expected answer\nCapital of Peru?,Lima\n")
    assert (answers, "second header" in problem) == (["Lima"], True)


@pytest.mark.parametrize("groups", ["Details,Values\n", "Details,\n"])
def test_names_of_groups_above_the_header_are_a_title(groups):
    assert read(groups + HEADER + SUMS) == (["4", "6", "10"], [])


@pytest.mark.parametrize("second", ["\ufeffQuestion,Answer\nTwice 7?,14", "answer,question\n14,Twice 7?"])
def test_joined_files_are_each_read_by_their_own_header(second):
    assert read(HEADER + SUMS + second) == (["4", "6", "10", "14"], [])


def test_a_header_with_other_columns_ends_the_table():
    with pytest.raises(InputError, match="line 3: a second header, with other columns"):
        faulty_lines("key,step,value\nloss,1,2\nkey,step,time\nloss,2,1700000000\n")


@pytest.mark.parametrize(
    "table",
    [
        f"{HEADER}Capital of France,Paris\n{SUMS}",
        f"{HEADER}What type has 'a'?,str\n{SUMS}",
        f"{HEADER}{SUMS}Total of 12 and 8?,20\nSum: 9+11,40\nWhat is the total?,7\nA word for the whole,total\n",
        f"id,{HEADER}sum,Add 2 and 2.,4\nmean,Average 2 and 4.,3\n",
        "key,step,value\nloss,1,0.5\ntotal,1,0.5\nloss,2,0.25\ntotal,2,0.75\nmean,1,3\nmean,2,4\n",
        "step,key,value\n0,pg,1\n0,kl,2\n0,total,3\n1,pg,1\n1,kl,1\n1,total,2\n",
        "key,step,value\nloss,0,nan\nloss,1,2\nloss,2,3\n",
    ],
)
def test_data_that_only_resembles_them_is_kept(table):
    assert faulty_lines(table) == []
