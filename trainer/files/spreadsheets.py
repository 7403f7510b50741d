"""Keeps text from being taken for a formula when a spreadsheet opens it."""

import re

_FORMULA = r"(?='*(\s*[=+\-@]|[\t\r]))"  # Apostrophes count too, so that every text can be had back.


def cell_of_text(text: str) -> str:
    return f"'{text}" if re.match(_FORMULA, text) else text


def text_of_cell(cell: str) -> str:
    return cell[1:] if re.match(f"'{_FORMULA}", cell) else cell
