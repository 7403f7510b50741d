"""What a commit's message says of the symptom or of the wanted behaviour, without the fix and without people.

A subject mostly says what is wanted, so it stays unless it says how. A body mostly explains the fix, so only those
sentences stay that tell what a user would see.
"""

import re

from trainer.making.statements.fixes import Fix

_MAX_SENTENCES, _MAX_LENGTH = 3, 300
_HASH = r"\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,40}\b"
_REFERENCE = rf"(?:[\w./-]*#|gh-|\b(?:issue|bug|ticket|pr|pull request|bpo)[ -]?#?)\d+|https?://[^\s)\]]+|{_HASH}"
_REFERRING = r"(?:re|see|refs?|fix(?:e[sd])?|close[sd]?|resolve[sd]?|related to|for|in|from|per|of)"
_REMOVED = [
    r"(?ms)^```.*?(^```|\Z)",
    r"(?m)^( {4}|\t|>|[+-]{3} |@@ ).*",
    r"(?mi)^[* ]*([\w-]+-(by|id|on|to)|cc|fixes|closes|refs?|see|author|link|pr-url):.*",
    r"(?i)\A(\[[\w ./-]+\] *|(fix|feat|chore|bug|bugfix|perf|refactor|tests?|enh)(\(.*?\))?!?: *)+",
    rf"(?i)[,:]? *[(\[](?:{_REFERRING}:? )?(?:(?:{_REFERENCE})[, ]*)+[)\]]",
    rf"(?i)[,;]? *(?:\b{_REFERRING}:? )?(?:{_REFERENCE})(?:(?:,| and) (?:{_REFERENCE}))*:?",
    r"(?i)\[(ci skip|skip ci)\]",
]
_SENTENCE_END = re.compile(r"\n\s*\n[*\s-]*|\n\s*[*-] +|(?<!e\.g\.)(?<!i\.e\.)(?<!incl\.)(?<!etc\.)(?<=[.!?])\s+")
_PEOPLE = re.compile(
    r"(?i:\b(thank|thx|kudos|courtesy|credit|h/t))|(?<![\w`])@\w|\w@\w+\.\w|\b(by|from|per) [A-Z][a-z]+"
)
_HOUSEKEEPING = re.compile(
    r"""(?ix) \b(tests?(_\w+)? | testing | changelog | readme | docs | document\w* | docstrings? | (es)?lint\w* | typos?
    | review\w* | coverage | flake8 | ruff | mypy | revert\w* | bump | commit | clean\ ?up | wip | feedback)\b"""
)
_HOW = re.compile(
    r"""(?ix) ^(\w+:\ )?(us(e|es|ed|ing)\b | replac | switch | chang | mov | renam | refactor | rewr | rework | simplif
        | call | wrap | swap | check | pass | cast | extract | inline | initiali[sz] | optimi[sz] | to\ fix)
    | \b(the\ (fix|solution|cause|problem|bug|reason) | (fix|solve|address)\w*\ (this|it|that) | root\ cause | regexp?
        | off.by.one | line\ \d+ | correct\ \w+\ is | _[a-z]\w*)\b"""
)
_CAUSE = re.compile(r"(?i),? \(?\b(by (not |also |always )?\w+ing|because|due to|caused by|since|via|using)\b.*")
_EFFECT = re.compile(r"(?is).*, (?:so(?: that)?|and so|which meant(?: that)?) ")
_SYMPTOM = re.compile(
    r"""(?x) [a-z]Error\b | \b(raise[sd] | thr[eo]w[sn]? | crash\w* | fail(s|ed) | h[au]ngs? | return(s|ed) | wrong(ly)?
    | incorrect(ly)? | (un)?expected(ly)? | should | ignored | lost | rejected | accepted)\b"""
)
_CODE = re.compile(r"`[^`]+`|\b\w+[_.(]\w+|\w+(?=\()|\b_\w+|\b[a-z]+[A-Z]\w*")
_FORMULA = re.compile(r"\w ([-+*/<>]|[=!<>]=+) \w")


def request_in(message: str, fix: Fix) -> str:
    """It is empty if nothing of the message is left."""
    subject, _, body = message.replace("\r\n", "\n").partition("\n")
    scope = re.match(r"(?i)(?:fix|feat)\(([\w., ]+)\)", subject)
    wanted = [one for one in _sentences(subject) if _may_show(one, fix) and not _names_in(one) & fix.names - fix.tested]
    if scope and wanted:
        wanted[0] = f"{scope[1]}: {wanted[0]}"
    effects = (_EFFECT.sub("", sentence) for sentence in _sentences(body))
    seen = [one for one in effects if _SYMPTOM.search(one) and _may_show(one, fix) and _names_in(one) <= fix.tested]
    return " ".join(map(_as_sentence, list(dict.fromkeys(wanted + seen))[:_MAX_SENTENCES]))


def _sentences(text: str) -> list[str]:
    for pattern in _REMOVED:
        text = re.sub(pattern, "", text)
    return [_CAUSE.sub("", " ".join(one.split())).strip(" ,;:-*.") for one in _SENTENCE_END.split(text)]


def _may_show(sentence: str, fix: Fix) -> bool:
    is_whole = len(sentence.split()) > 2 and len(sentence) <= _MAX_LENGTH and sentence.count("(") == sentence.count(")")
    is_unfit = any(pattern.search(sentence) for pattern in (_HOW, _FORMULA, _PEOPLE, _HOUSEKEEPING))
    return is_whole and not is_unfit and not fix.is_shown_in(sentence)


def _names_in(sentence: str) -> set[str]:
    return {name for code in _CODE.findall(sentence) for name in re.findall(r"\w\w+", code)}


def _as_sentence(words: str) -> str:
    starts_with_name = _CODE.match(words) or re.match(r"[\w, ]+:", words)
    return (words if starts_with_name else words[0].upper() + words[1:]) + "." * (words[-1] not in "?!")
