"""Opens the grader that a run's settings name. Torch and OpenAI's SDK are slow to import, so they wait until used."""

from rankwise.endpoints import Address
from rankwise.grading.agentic.grader import AgenticGrader
from rankwise.grading.agentic.session import GraderModel
from rankwise.grading.evidence_grader import EvidenceGrader
from rankwise.grading.protocol import Grader
from trainer.config import RunConfig


def open_grader(config: RunConfig) -> Grader:
    grader = config.grader
    if grader.kind == "evidence":
        return EvidenceGrader(grader)
    model: GraderModel
    if grader.endpoint:
        from rankwise.grading.agentic.hosted import HostedModel

        model = HostedModel(Address.from_environment(grader.endpoint), grader, config.grading)
    else:
        from trainer.grading.local import LocalModel, check_template
        from trainer.model.policy import load_frozen

        check_template(grader.model, grader, "grader.model")
        model = LocalModel.of(load_frozen(grader.model, config.model), grader)
    return AgenticGrader(model, grader, config.seed, config.grading.concurrency)
