"""The options of every adapter."""

from pydantic import Field

from rankwise.ranking import Ranker
from rankwise.settings import PASS_REWARD, CreditConfig, GraderConfig, GradingConfig, Section


class Options(Section):
    shadow: bool = False
    """Grade and log, but train on the trainer's own advantages."""
    pass_reward: float = PASS_REWARD
    """A rollout has passed if its reward is at least this."""
    grader: str | GraderConfig = "evidence"
    """The evidence grader, or the name of a model at `base_url`. Its key is read from OPENAI_API_KEY."""
    base_url: str | None = Field(None, repr=False, exclude=True)
    """The address of the grader's server. It defaults to OPENAI_BASE_URL."""
    credit: CreditConfig = CreditConfig()
    grading: GradingConfig = GradingConfig()
    name: str | None = None
    """The run's name in the dashboard."""
    id: str | None = None
    """The id of the run to go on with."""

    def open_ranker(self) -> Ranker:
        return Ranker(self.grader, base_url=self.base_url, credit=self.credit, grading=self.grading)
