"""Finds a reply's one final answer: in its last box, or else where it says "the answer is", or else at its end.

Answers that are offered together are found together, so a hedge gains nothing.
"""

import re

from trainer.tasks.boxed import Box, boxes_in, is_link
from trainer.verification.answers import prose
from trainer.verification.answers.notation import normalised, split

# These bound the time that a reply can take.
MAX_REPLY_CHARS = 50_000  # Of a longer reply, only the end is read.
MAX_PASSAGE_CHARS = 2_000  # Of prose that is searched for values.
MAX_MARKERS = 10

_RETRACTION = re.compile(
    r"\b(?:that|this|which)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct))|\bI made an? (?:mistake|error)",
    re.IGNORECASE,
)
_NEW_ANSWER = re.compile(r"(?=\b(?:final|correct) answer(?: is|:)[\s:*$]{1,9}-?\d)", re.IGNORECASE)
_ALTERNATIVE = re.compile(
    r"[\s$*,(\\)]{0,9}or(?: maybe| perhaps| possibly)? \$?(-?[\d./]*\d)\$?\)?(?:[.,!](?!\d)|\s*$)"
)
_CLOCK = re.compile(r"[\s$]{0,3}([ap]\.?m)\b", re.IGNORECASE)
_MARKER = re.compile(
    r"""(?: \banswer (?:\ to\ [^.\n:]{1,40}?)? [* ]{1,4} (?:is|(?:would|should|must|will)\ be)\b
                (?!\ (?:right|correct|consistent|reasonable)\b)
          | \bfinal\ answer [* ]{0,3} [:=\n]
          | (?:^|(?<=[.!?]\ )) [#*> ]{0,9} (?:the\ |my\ )? (?:answer|ans|result) [* ]{0,3} (?:[:=]|$)
          | <answer> | (?<!\#)\#{4}(?!\#) | 答案[是为:\uff1a]
        ) (?:\s|:|\*\*)*+""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
# GSM8K's "#### 24 eggs" is an answer, though Markdown would make it a heading.
_HEADING = re.compile(
    r"""^\ *+\#++\ *+ (?![* ]*+(?i:answer|final\ answer|result:)) \**+
        (?: \d+[.):]\ +\S.*                                  # 2. Result
          | (?i:step|part|case|method)\ \d.*                 # Step 1
          | (?:[\d.]+\ )? [A-Z][a-z].*+ (?=\n\s*+\S)         # Solution, with text below it
          | \d+\ [a-z]+\ [a-z].*+ (?=\n\D*+\d)               # 3 ways to count, with a number below it
        )$""",
    re.MULTILINE | re.VERBOSE,
)
# GSM8K's notes for a calculator, the marks of a list, and remarks in brackets.
_ASIDE = re.compile(r"<<[^<>\n]*>>|^ *+(?:\d{1,2}[.)]|[-*•]) +(?=\S)|\((?!maybe)[a-z]{3,} [^()\n]*\)", re.MULTILINE)


def final_answer(reply: str, right: str) -> str:
    """Empty if there is none. The right answer says only what to look for: words or mathematics, one part or more."""
    reply, right = reply[-MAX_REPLY_CHARS:].replace("\r\n", "\n"), normalised(right)
    boxes = boxes_in(reply)
    if any(box.content for box in boxes):
        change = _RETRACTION.search(reply, boxes[-1].end) or _NEW_ANSWER.search(reply, boxes[-1].end)
        return _unboxed_answer(reply[change.end() :], right) if change else _boxed_answer(reply, boxes, right)
    reply = reply.replace(r"\boxed{}", "")  # It only repeats the instruction.
    return "" if boxes_in(reply) else _unboxed_answer(reply, right)


def _boxed_answer(reply: str, boxes: list[Box], right: str) -> str:
    last = boxes[-1]
    if not last.content:
        return ""
    distinct = {box.content: box for box in boxes}.values()
    if 1 < len(distinct) == len(split(right, r",|`and\b")) and "," not in last.content:  # A box for each part.
        return ", ".join(_with_name(reply, box) for box in distinct)
    listed = [last]
    for box in reversed(boxes[:-1]):
        gap = reply[box.end : listed[-1].start]
        if not is_link(gap) and not prose.is_hedge(gap):
            break
        listed.append(box)
    answer = ", ".join(dict.fromkeys(box.content for box in reversed(listed)))
    if alternative := _ALTERNATIVE.match(reply, last.end):
        return f"{answer} or {alternative[1]}"
    return f"{answer} {clock[1]}" if (clock := _CLOCK.match(reply, last.end)) else answer


def _with_name(reply: str, box: Box) -> str:
    """Keeps the x of an "x =" before the box."""
    name = re.search(r"(?<![\w+\-^{}\\])([a-zA-Z]) ?= ?$", reply[max(box.start - 9, 0) : box.start])
    return f"{name[1]} = {box.content}" if name and "=" not in box.content else box.content


def _unboxed_answer(reply: str, right: str) -> str:
    reply = _ASIDE.sub("", _HEADING.sub("", reply)).strip()
    for marker in reversed(list(_MARKER.finditer(reply))[-MAX_MARKERS:]):
        passage = reply[marker.end() :][:MAX_PASSAGE_CHARS].partition("</answer>")[0]
        if retraction := _RETRACTION.search(passage):
            return prose.last_answer(passage[retraction.end() :], right)
        if answer := prose.first_answer(passage, right):
            return answer
    return prose.last_answer(reply[-MAX_PASSAGE_CHARS:], right)
