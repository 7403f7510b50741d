from hypothesis import given
from hypothesis import strategies as st

from trainer.files.spreadsheets import cell_of_text, text_of_cell


@given(st.text("'=+-@ \t\r\na1"))
def test_a_cell_is_no_formula_and_gives_its_text_back(text):
    cell = cell_of_text(text)
    assert not cell.lstrip(" \n").startswith(tuple("=+-@"))
    assert not cell.startswith(("\t", "\r"))
    assert text_of_cell(cell) == text
