"""The light package grades without the application."""

import subprocess
import sys

from rankwise.records import Verdict
from tests.calc import calc_group

SCRIPT = """
import asyncio, sys

# A module that is None here cannot be imported.
sys.modules.update(dict.fromkeys(["trainer", "dashboard", "workers", "torch", "transformers", "django", "openai"]))

from rankwise.grading.evidence_grader import EvidenceGrader
from rankwise.records import Group
from rankwise.settings import GraderConfig

group = Group.model_validate_json(sys.stdin.read())
print(asyncio.run(EvidenceGrader(GraderConfig()).grade(group, None)).model_dump_json())
"""


def test_the_evidence_grader_ranks_a_group_where_the_trainer_torch_and_django_cannot_be_imported():
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], input=calc_group().model_dump_json(), text=True)
    verdict = Verdict.model_validate_json(printed)
    assert (verdict.error, verdict.ranking) == ("", (("tidy",), ("sloppy",)))
    assert "only static facts" in verdict.note
