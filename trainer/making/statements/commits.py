"""What a commit's message says of the symptom or of the wanted behaviour, without the fix and without people."""

import re

from trainer.making.statements.fixes import Fix

_MAX_LENGTH = 700
_REFERENCE = (
    r"(?:[\w./-]*#|gh-|(?:issue|bug|ticket|pr|bpo)[ -]?#?)\d+|https?://\S+|\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,40}\b"
)
_REFERRING = r"(?:re|see|refs?|fix(?:e[sd])?|close[sd]?|resolve[sd]?|related to|for|in|from|per|of)"
_REMOVED = [
    r"(?ms)^```.*?(^```|\Z)",
    r"(?m)^( {4}|\t|>|[+-]{3} |@@ ).*",
    r"(?mi)^[* ]*([\w-]+-(by|id|on|to)|cc|fixes|closes|refs?|see|author|link|pr-url|git-svn-id):.*",
    r"(?mi)^[* ]*(\[[\w ./-]+\] *|(fix|feat|chore|bug|bugfix|perf|refactor|tests?|enh)(\(.*?\))?!?: *)+",
    rf"(?i)[,:]? *[(\[](?:{_REFERRING}:? )?(?:(?:{_REFERENCE})[, ]*)+[)\]]",
    rf"(?i)[,;]? *(?:\b{_REFERRING}:? )?(?:{_REFERENCE})(?:(?:,| and) (?:{_REFERENCE}))*:?",
    r"(?i)\[(ci skip|skip ci)\]",
]
_PEOPLE = re.compile(
    r"(?i:\b(thank|thx|kudos|courtesy|credit|h/t))|(?<![\w`])@\w|\w@\w+\.\w|\b(by|from|per) [A-Z][a-z]+"
)
_HOUSEKEEPING = re.compile(
    r"(?i)\b(tests?|testing|testcases?|changelog|readme|docs|documentation|docstrings?|lint\w*|typos?|review\w*|coverage"
    r"|pre-commit|flake8|mypy|black|merge|revert\w*|cherry|bump|release|commit|patch|clean ?up|wip|feedback|comments)\b"
)
# A sentence that tells how, or why it went wrong, is about the fix. So is such a clause at a sentence's end.
_HOW = re.compile(
    r"""(?ix) ^(use[sd]?|using|replac|switch|chang|mov|renam|refactor|rewr|simplif|call|wrap|swap|check|pass|cast|extract
    |inline|introduc|initiali[sz]|updat|instead|so\b|to\ fix|we\b|i\b)\w*\b
    | \b(the\ (fix|solution|cause|problem|bug|issue|reason)|(fix|solve|address)\w*\ (this|it|that)|this\ (change|is\ (done|because))
    |root\ cause|regexp?|off.by.one|line\ \d+)\b"""
)
_CLAUSE = re.compile(r"(?i),? \(?(by (not |also |always )?\w+ing|because|due to|caused by|since|via|using)\b.*")
_CODE = re.compile(r"`[^`]+`|\b\w+[_.(]\w*|\b_\w+|\b[a-z]+[A-Z]\w*")


def request_in(message: str, fix: Fix) -> str:
    """It is empty if nothing of the message is left."""
    subject, _, body = message.replace("\r\n", "\n").partition("\n")
    text = f"{subject}\n\n{body}"
    for pattern in _REMOVED:
        text = re.sub(pattern, "", text)
    kept: list[str] = []
    for sentence in re.split(r"\n\s*\n[*\s-]*|\n\s*[*-] +|(?<!e\.g\.)(?<!i\.e\.)(?<=[.!?])\s+", text):
        sentence = _CLAUSE.sub("", " ".join(sentence.split())).strip(" ,;:-*.")
        if _tells_symptom(sentence, fix) and sum(map(len, [*kept, sentence])) <= _MAX_LENGTH:
            is_code = _CODE.match(sentence)
            kept.append(
                (sentence if is_code else sentence[0].upper() + sentence[1:]) + "." * (sentence[-1] not in "?!")
            )
    return " ".join(dict.fromkeys(kept))


def _tells_symptom(sentence: str, fix: Fix) -> bool:
    names = {name for code in _CODE.findall(sentence) for name in re.findall(r"\w+", code)}
    is_about_fix = _HOW.search(sentence) or names & fix.inner_names or fix.is_shown_in(sentence)
    return len(sentence.split()) > 2 and not (
        is_about_fix or _PEOPLE.search(sentence) or _HOUSEKEEPING.search(sentence)
    )
