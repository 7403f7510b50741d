"""The reward that a rubric gives, and the rubric as text, which a grader writes and a person edits:

solution:
- 2 Changes only the faulty comparison.
- 1 [stray_file] Leaves no notes behind.
behaviour:
- 1 Runs the tests before it submits.
"""

import difflib
import re
from collections.abc import Collection
from typing import get_args

from rankwise.errors import AnswerError
from rankwise.records import Criterion, Habit, Rubric

MAX_CRITERIA = 40

_HEADING = re.compile(r"[#*\s]*(solution|behaviou?r)[:*\s]*", re.IGNORECASE)
_CRITERION = re.compile(
    r"[-*]\s+(?:(?P<weight>-?\d{1,6}(?:\.\d{1,9})?(?:e[-+]\d\d)?)\s+)?(?:\[(?P<habit>\w+)\]\s*)?(?P<text>\S.*)"
)


def rubric_reward(rubric: Rubric, unmet: Collection[str]) -> float:
    """The solution's score times the behaviour's. Each is the weighted share of its criteria met, or 1 with none."""
    reward = 1.0
    for letter in "SB":
        weights = {name: criterion.weight for name, criterion in rubric.criteria.items() if name[0] == letter}
        if weights:
            reward *= sum(weight for name, weight in weights.items() if name not in unmet) / sum(weights.values())
    return reward


def format_rubric(rubric: Rubric) -> str:
    return "\n".join(f"{part}:\n" + "".join(map(_format_criterion, criteria)) for part, criteria in rubric)


def parse_rubric(text: str) -> Rubric:
    parts: dict[str, list[Criterion]] = {"solution": [], "behaviour": []}
    part = None
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if heading := _HEADING.fullmatch(line):
            part = parts["solution" if heading[1].lower() == "solution" else "behaviour"]
        elif line:
            if part is None:
                raise AnswerError(f'Line {number}: start with "solution:" or "behaviour:" on a line of its own.')
            part.append(_parse_criterion(line, number))
    if not 0 < sum(map(len, parts.values())) <= MAX_CRITERIA:
        raise AnswerError(f"A rubric needs from 1 to {MAX_CRITERIA} criteria.")
    return Rubric.model_validate(parts)


def _format_criterion(criterion: Criterion) -> str:
    habit = f"[{criterion.habit}] " if criterion.habit else ""
    return f"- {criterion.weight:g} {habit}{' '.join(criterion.text.split())}\n"


def _parse_criterion(line: str, number: int) -> Criterion:
    if not (found := _CRITERION.fullmatch(line)):
        raise AnswerError(f'Line {number}: write a criterion as "- WEIGHT what a good rollout does".')
    weight, habit = float(found["weight"] or 1), found["habit"]
    if weight <= 0:
        raise AnswerError(f"Line {number}: a weight must be above 0.")
    if habit and habit not in get_args(Habit):
        (guess,) = difflib.get_close_matches(habit, get_args(Habit), n=1, cutoff=0)
        raise AnswerError(f"Line {number}: [{habit}] is no habit that can be checked. Did you mean [{guess}]?")
    return Criterion.model_validate({"text": found["text"], "weight": weight, "habit": habit})
