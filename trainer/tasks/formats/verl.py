"""verl's parquet rows: a prompt as messages, and a ground truth that is an answer, tests or a repository task."""

import re

from rankwise.records import Task
from trainer.files import Row
from trainer.files.rows import unwrapped
from trainer.tasks.builders import id_of
from trainer.tasks.cases import decoded
from trainer.tasks.formats import mimo
from trainer.tasks.formats.problems import are_tests, code_task
from trainer.tasks.formats.questions import question

FORMAT = "verl"
KEYS = frozenset({"prompt", "reward_model", "data_source", "ability", "extra_info"})

_CODE_ABILITIES = ("code", "coding", "codegen", "programming")
_CODE_SOURCES = re.compile(
    r"(?<![a-z])(code|apps|taco|mbpp|humaneval|kodcode|leetcode|livecodebench|codeforces|codecontests)(plus)?(?![a-z])"
)


def read_task(row: Row) -> Task:
    extra = Row.of(row.line, row.parsed("extra_info") or {})
    if instance := extra.fields.get("instance_json"):
        with (inner := Row.of(row.line, unwrapped(instance))).reading():
            return mimo.read_task(inner)
    row.require("prompt")
    row.require("reward_model")
    prompt, truth = row.parsed("prompt"), row.parsed("reward_model")["ground_truth"]
    statement = prompt if isinstance(prompt, str) else "\n\n".join(message["content"] for message in prompt)
    if are_tests(tests := decoded(truth)) or _asks_for_code(row):
        return code_task(id_of(row, statement), statement, tests, extra)
    return question(id_of(row, statement), statement, truth)


def _asks_for_code(row: Row) -> bool:
    if ability := row.text("ability", "").strip().lower():
        return ability in _CODE_ABILITIES
    return bool(_CODE_SOURCES.search(row.text("data_source", "").lower()))
