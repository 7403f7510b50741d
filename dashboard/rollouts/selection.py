"""Which of a run's groups a list shows, and in what order. The group page steps through the same selection."""

from dataclasses import dataclass
from typing import Self
from urllib.parse import urlencode

from django.db.models import Count, Q, QuerySet
from django.http import QueryDict

from dashboard.rollouts.models import Group
from dashboard.runs.models import Run

CURRENT = Q(superseded=False)
USES = {
    "trained": CURRENT & Q(use="trained"),
    "dropped": CURRENT & Q(use="dropped"),
    "evaluation": CURRENT & Q(use="evaluation"),
    "all": CURRENT,
    "superseded": ~CURRENT,
}
ORDERS = {"newest": ("-number",), "moved": ("-moved", "-number")}


@dataclass(frozen=True)
class Selection:
    run: Run
    use: str
    step: int | None
    sort: str

    @classmethod
    def from_query(cls, run: Run, query: QueryDict, default_use: str = "trained") -> Self:
        use, step, sort = query.get("use", ""), query.get("step", "")[:18], query.get("sort", "")
        return cls(
            run,
            use if use in USES else default_use,
            int(step) if step.isdecimal() else None,
            sort if sort in ORDERS else "newest",
        )

    @property
    def query(self) -> str:
        step = {} if self.step is None else {"step": self.step}
        return urlencode({"use": self.use, **step, "sort": self.sort})

    def groups(self) -> QuerySet[Group]:
        return self._at_step().filter(USES[self.use]).order_by(*ORDERS[self.sort]).defer(*Group.LARGE_FIELDS)

    def counts(self) -> dict[str, int]:
        """How many groups each use would show."""
        counted = self._at_step().aggregate(**{f"{use}_count": Count("pk", filter=USES[use]) for use in USES})
        return {use: counted[f"{use}_count"] for use in USES}

    def _at_step(self) -> QuerySet[Group]:
        return self.run.group_set.all() if self.step is None else self.run.group_set.filter(step=self.step)
