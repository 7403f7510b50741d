import pytest

from trainer.records.wording import counted, ending


def test_one_of_a_thing_is_singular():
    assert [counted(count, "task") for count in (0, 1, 2)] == ["0 tasks", "1 task", "2 tasks"]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("it fails", "it fails"),
        ("expected four\ngot 5", "got 5"),
        ("expected four items", "…items"),
        ("expected 4 of them", "…4 of them"),
        ("abcdefghijklmno", "…ghijklmno"),
    ],
)
def test_the_end_of_a_text_starts_at_a_line_or_a_word(text, wanted):
    assert ending(text, 10) == wanted
