"""Separates a value from the unit or the words after it, and says when two units agree. No unit is converted."""

import re

Unit = frozenset[str]

# Between bars stand the spellings of one measure. A plural's -s and the British -re need no mention.
_SPELLINGS = """
mm millimeter|cm cms centimeter|m meter|km kms kilometer|nm nanometer|in inch inches|ft foot feet|yd yds yard|mi mile
mg milligram|g gm gram|kg kgs kilogram|lb lbs pound £|oz ounce|ton tonne|mL ml milliliter|L l liter|gal gallon
ms millisecond|s sec second|min mins minute|h hr hrs hour|day|week|month|yr yrs year|am|pm
° deg degree|rad radian|% percent percentage|¤ dollar usd|¢ cent|€ euro|¥ yen yuan|₹ rupee
N newton|J joule|kJ kilojoule|W watt|kW kilowatt|V volt|A amp ampere|K kelvin|C celsius|F fahrenheit|Hz hertz|Pa pascal
eV|mol mole|^2 sq square squared|^3 cu cubic cubed|/ per
"""
MEASURES = {
    spelling: measure.split()[0] for measure in re.split(r"[|\n]", _SPELLINGS.strip()) for spelling in measure.split()
}
_COMPOUNDS = {"mph": "mi / h", "kph": "km / h", "kmph": "km / h", "bce": "bc", "ce": "ad", "the": "", "of": ""}
_CURRENCIES = {"¤", "€", "¥", "₹"}
_NEVER_IMPLIED = {"am", "pm", "bc"}  # A reply that leaves one of these out has not given the answer.

# After a number, these words change its value or take it back.
ARITHMETIC = re.compile(
    r"(?i)(factorial|squared|cubed|halves|half|thirds?|fourths?|(fif|six|seven|eigh|nin|ten|twelf)ths?|root|choose"
    r"|(hundred|thousand|\w+illion)(th)?s?|dozens?|lakhs?|crores?|doubled|tripled|halved|negated|inverse|reciprocal"
    r"|plus|divided|multiplied|raised|repeating|recurring|mod|modulo|tau|bn|to `?the|[万亿千百])\b"
)
_DOUBT = re.compile(r"(?i)\b(not|wrong|incorrect|maybe|perhaps|possibly|below `zero|below 0|least|most|negative)\b")
_WORD = r"(?:`[^\W\d_]+|[°%¤€£¥₹¢]|\\(?:mu|Omega|AA)\b ?(?=`|$))"
_TAIL = re.compile(
    rf"(?<=[\d)}}\]a-zA-Z!]) *(\(? *{_WORD}(?:{_WORD}|\^\{{-?\d\}}|\\cdot|(?<![a-zA-Z])[a-zA-Z]\b|[ /.'()-])*+)$"
)
_BASE = re.compile(r"(-?\d[\dA-Z.]*)_\{ *(\d+) *\}")
_LETTER_UNIT = re.compile(
    r"(-?[\d.]+(?:e-?\d+| ?\\cdot 10\^\{-?\d+\})?) ((?:[mgshLNJWVK])(?:\^\{[23]\}|/`?[a-z]+(?:\^\{2\})?)?)"
)


def value_and_unit(text: str) -> tuple[str, Unit]:
    """Takes normalised text. Words that are arithmetic, as in "6 factorial", stay with the value."""
    if match := _BASE.fullmatch(text):
        return match[1], frozenset({f"base {match[2]}"})
    if match := _LETTER_UNIT.fullmatch(text):
        return match[1], _unit(match[2])
    if not (match := _TAIL.search(text)):
        return text, frozenset()
    value, words = text[: match.start()].strip(), match[1].lstrip("( `")
    is_angle = words.startswith("°") and re.search(r"\\(sin|cos|tan|cot|sec|csc)", value)
    if is_angle or ARITHMETIC.match(words) or _DOUBT.search(words):
        return text, frozenset()
    return value, _unit(words)


def is_measure(word: str) -> bool:
    """Whether a word of prose is a unit, such as "Metres", "km/h" or "p.m."."""
    return bool(unit := _unit(word)) and all(part in MEASURES.values() for part in unit)


def agree(given: Unit, right: Unit) -> bool:
    """Either may say less than the other, as "5" and "5 apples" do, but they may not name different things."""
    if (right - given) & _NEVER_IMPLIED or "bc" in given - right:
        return False
    if not (given <= right or right <= given):
        return False
    measures = [{word for word in unit if word in MEASURES.values()} for unit in (given, right)]
    return measures[0] == measures[1] or not all(measures) or bool(given & right & _CURRENCIES)


def _unit(text: str) -> Unit:
    text = re.sub(r"\^\{-(\d)\}", r"/^\1", text).replace("^1", "").replace(r"\cdot", " ").replace("{", "")
    text = re.sub(r"(?i)\b([abp])\. ?`?([cdm])\b", r"\1\2", text)
    words = re.findall(r"\^\d|[^\W\d_]+|[°%¤€£¥₹¢/]", text)
    return frozenset(_stem(part) for word in words for part in _COMPOUNDS.get(word.lower(), word).split())


def _stem(word: str) -> str:
    singular = re.sub(r"(?<=..)s$", "", word.lower()).replace("metre", "meter").replace("litre", "liter")
    return MEASURES.get(word) or (
        word if len(word) == 1 else MEASURES.get(word.lower()) or MEASURES.get(singular, singular)
    )
