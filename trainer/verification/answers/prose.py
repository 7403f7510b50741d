"""Picks an answer out of sentences. In each function, `right` is normalised, and says only what to look for."""

import re
from dataclasses import dataclass
from itertools import pairwise

from trainer.verification.answers.notation import COUNTS, DECIMAL, FUNCTIONS, TENS, normalised
from trainer.verification.answers.units import ARITHMETIC, is_measure, value_and_unit

# A dollar sign opens a formula, unless it is money, as in "$5 now and $20 later".
_FORMULA = r"""\$\$[^$]+\$\$ | \\\[(?s:.*?)\\\] | \\\(.*?\\\)
    | (?<!\\)\$ (?![\d,.]+\ [a-zA-Z]{2,}\ ) (?:\\\$|[^$\n])++ (?<![\\=+*/(])\$(?!\d)"""
_SENTENCE = re.compile(
    rf"(?: {_FORMULA} | \b[apAP]\.[mM] | [^.!?\n] | [.!?](?![\s*]|$) | (?<=\d)!(?=\ ?[=.]) )*+", re.VERBOSE
)
_MATHEMATICS = re.compile(
    rf"""(?: {_FORMULA}
           | \\(?:text\w*|mathrm|mbox)\{{[^{{}}]*\}} | \\[a-zA-Z]+ | \b(?:{FUNCTIONS})(?![a-z])
           | (?<=\d)(?:st|nd|rd|th)\b | \b(?i:negative|minus)\ (?=\$?\d)
           # A letter that stands alone, unless it is English.
           | (?<![^\W\d_]) (?<!') (?<![apAP]\.) (?![aAI]\ [a-z$\d]|[apAP]\.[mM]) [a-zA-Z] (?![a-zA-Z]|-[a-z]{{2}})
           # Digits and signs, but not the punctuation of a sentence.
           | \.(?=\d) | (?<=\d)[:!](?=\S) | (?<=\d)!(?=\ =) | (?![.!?:\n"])[\W\d_πθ¼-¾⅐-⅞²³¹⁰-⁹]
        )++""",
    re.VERBOSE,
)
_WORDS_AFTER = re.compile(r" ?(?:[apAP]\.[mM]\.?|[a-zA-Z]++(?:/[a-z]+|\^\d|[²³])?)(?: [a-zA-Z]++){0,2}")
_QUALIFIER = re.compile(
    r"(?:\b(?:not|never|twice|(?<!no )(?:more|less|fewer|greater) than|(?:root|half|third|square|cube|factorial) of)"
    r"|n't(?: be)?) $"
)
_CIRCUMSTANCE = re.compile(
    r"\b(after|in|for|over|during|within|on|from|of|at|with|across|among|than|per|to (make|fill|complete|buy))"
    r" (the |all |those |these )?$"
)
_HEDGE = re.compile(r"\b(or|maybe|perhaps|possibly|alternatively|(could|might|may)( also)? be)\b", re.IGNORECASE)
_CORRECTION = re.compile(r"\b(no|not|wait|actually|wrong|mistake|sorry|rather)\b", re.IGNORECASE)
_OPERATOR = re.compile(r"\s*(times|plus|over|divided by|multiplied by|choose|to the power of)\s*")
_INFERENCE = re.compile(r"\b(so|thus|therefore|is|are|leav\w+|giv\w+)\b")
_CHECK = re.compile(r"\b(?:I|we) (?:have )?(?:double-)?(?:checked|verified)\b[^.\n]*", re.IGNORECASE)
_COUNT = rf"(?:{'|'.join(COUNTS + TENS)}|hundred|thousand|million)"
_SPELT_NUMBER = re.compile(rf"\b{_COUNT}(?:(?:[ -]|,? (?:or|and) |, ){_COUNT})*\b", re.IGNORECASE)


@dataclass(frozen=True)
class _Value:
    start: int
    end: int
    text: str


def first_answer(passage: str, right: str) -> str:
    """The answer in what follows "the answer is". Empty if its first sentence holds none."""
    sentence = match[0].strip() if (match := _SENTENCE.match(passage)) else ""
    if _is_words(right):
        return _without_reason(sentence)
    values = _offered_together(passage, _values_in(passage, right))
    if values and values[0].start < len(sentence):
        return _result(values[0], right)
    return spelt[0] if (spelt := _SPELT_NUMBER.match(sentence)) else ""


def last_answer(passage: str, right: str) -> str:
    if _is_words(right):
        line = _without_reason(passage.rpartition("\n")[2])
        return line if _HEDGE.search(line) else re.split(r"\b(?:is|are|was|be) ", line)[-1]
    passage = _CHECK.sub("", passage)
    if values := _offered_together(passage, _values_in(passage, right)):
        return _result(_conclusion(passage, values), right)
    return next(reversed(_SPELT_NUMBER.findall(passage)), "")


def is_hedge(gap: str) -> bool:
    """Whether the text between two answers offers both, as "or perhaps" does and "or rather" does not."""
    return len(gap.split()) <= 8 and bool(_HEDGE.search(gap)) and not _CORRECTION.search(gap)


def _is_words(right: str) -> bool:
    return bool(re.fullmatch(r"\(? ?[A-Z] ?\)?|\(? ?`.*", right))


def _without_reason(sentence: str) -> str:
    if (verdict := re.match(r"(?i)\W*(yes|no)[,.!] (?!.*\b(yes|no)\b)", sentence)) and not _HEDGE.search(sentence):
        return verdict[1]
    return re.split(r",? (?:because|since|as)\b", sentence)[0]


def _values_in(passage: str, right: str) -> list[_Value]:
    """Each with the words around it that belong to it, as in "not 5", "5 cm" and "5 million"."""
    wants_number = re.fullmatch(rf"-?{DECIMAL}", value_and_unit(right)[0])
    values = []
    for stretch in _MATHEMATICS.finditer(passage):
        text = stretch[0].lstrip(" \t,;*=)#>").rstrip(" \t,;*(</-")
        if text.count("(") + text.count("[") != text.count(")") + text.count("]"):
            text = text.strip("()")
        if not re.search(r"[\d¼-¾⅐-⅞π∞]|pi\b|\\infty" if wants_number else r"[\w∞]", text):
            continue
        start = stretch.start() + stretch[0].find(text)
        end = start + len(text)
        if words := _WORDS_AFTER.match(passage, end + 2 * passage.startswith("**", end)):
            text += _known_words(words[0])
        if qualifier := _QUALIFIER.search(passage, max(start - 20, 0), start):
            text = qualifier[0] + text
        values.append(_Value(start, end, text))
    return values


def _known_words(words: str) -> str:
    if re.match(r" (and a half|or (more|less|fewer)|(degrees )?below zero)", words):
        return words
    known = ""
    for word in words.split():
        if word in ("in", "a") or not (is_measure(word) or ARITHMETIC.match(word)):
            break
        known += f" {word}"
    return known.removesuffix(" per")


def _offered_together(passage: str, values: list[_Value]) -> list[_Value]:
    joined = values[:1]
    for before, value in pairwise(values):
        if link := _link(before.text, passage[before.end : value.start], value.text):
            joined[-1] = _Value(joined[-1].start, value.end, f"{joined[-1].text} {link} {value.text}")
        else:
            joined.append(value)
    return joined


def _link(before: str, gap: str, after: str) -> str:
    """The word that makes one answer of two values. Empty if they are apart."""
    is_calculation = "=" in before + after and not re.match(r"\W*[a-z] ?=", after)
    is_column = bool(re.fullmatch(r"[-\d.]+", before + after))
    if re.fullmatch(r"[\s*,?]*+(and|to)?[\s*]*", gap) and not is_calculation and (is_column or "\n" not in gap):
        return "and"
    if is_hedge(gap):  # But "120 minutes, or 2 hours" is one answer given twice.
        units = {value_and_unit(normalised(text))[1] for text in (before, after)}
        return "" if len(units) > 1 and all(units) else "or"
    return gap.strip() if _OPERATOR.fullmatch(gap) and "=" not in after else ""


def _conclusion(passage: str, values: list[_Value]) -> _Value:
    """The last sentence's value in bold, or its result, or its last value that does not just say when or where."""
    start = max((end.end() for end in re.finditer(r"[.!?]\s|\n", passage[: values[-1].start])), default=0)
    values = [value for value in values if value.end > start]
    if stressed := [value for value in values if passage.endswith("**", 0, value.start)]:
        return stressed[-1]
    results = [value for value in values if "=" in value.text]
    if results and not _INFERENCE.search(passage[results[-1].end : values[-1].start]):
        return results[-1]
    for value in reversed(values):
        is_aside = value.text.startswith("not ") or _CIRCUMSTANCE.search(passage, max(value.start - 20, 0), value.start)
        if value in results or not is_aside:
            return value
    return values[-1]


def _result(value: _Value, right: str) -> str:
    """Of a calculation, what follows its last equals sign."""
    is_calculation = "=" not in right and not re.search(r" (and|or) |, ", value.text)
    return value.text.rpartition("=")[2].strip() if is_calculation else value.text
