"""A run that a script logs to."""

import os
import secrets
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, SupportsFloat
from uuid import uuid4

from rankwise.client.lines import Line, Opened
from rankwise.events import Ended, GroupFinished, Logged, Measured
from rankwise.records import Credit, Graded, Share

if TYPE_CHECKING:
    from rankwise.events import Use


class Run:
    def __init__(self, opened: Opened, folder: Path) -> None:
        self.id, self.dir, self.step = opened.run, folder, 0
        folder.mkdir(parents=True, exist_ok=True)
        self._spool = (folder / f"{opened.stream}.jsonl").open("ab", buffering=0)
        self._spool.write(opened.model_dump_json().encode() + b"\n")

    def log(self, data: Mapping[str, Any], step: int | None = None) -> None:
        self.step = self.step + 1 if step is None else step
        self._write(Measured(step=self.step, values=dict(data)))

    def log_group(
        self,
        ranked: Graded,
        task: str | None = None,
        step: int | None = None,
        *,
        source: str = "",
        use: "Use" = "trained",
        trained_on: Sequence[SupportsFloat] | None = None,
    ) -> None:
        """With `trained_on`, the trainer kept these advantages, and the ranked ones are what GAGAR would have given."""
        group = ranked.group.model_copy(update={"task": task or ranked.group.task, "source": source})
        credit, shadow = ranked.credit, None
        if trained_on is not None:
            shares = {
                one.id: Share(reward=one.reward, advantage_before=float(value), advantage=float(value))
                for one, value in zip(group.rollouts, trained_on, strict=True)
                if one.is_scored
            }
            credit, shadow = Credit(mode="binary", grading="skipped", shares=shares), ranked.credit
        step = self.step if step is None else step
        self._write(
            GroupFinished(step=step, use=use, group=group, verdict=ranked.verdict, credit=credit, shadow=shadow)
        )

    def log_text(self, message: str, level: Literal["info", "warning", "error"] = "info") -> None:
        """Adds a line to the run's log."""
        self._write(Logged(level=level, message=message))

    def finish(self, error: BaseException | None = None) -> None:
        if not self._spool.closed:
            self._write(Ended(status="failed" if error else "finished", step=self.step))
            self._spool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.finish(error)

    def _write(self, body: Measured | GroupFinished | Logged | Ended) -> None:
        self._spool.write(Line(time=time.time(), body=body).model_dump_json().encode() + b"\n")


def init(
    name: str | None = None,
    *,
    id: str | None = None,
    config: Mapping[str, Any] | None = None,
    tags: Sequence[str] = (),
    dir: str | os.PathLike[str] | None = None,
    trainer: str = "",
    steps: int = 0,
    from_step: int | None = None,
) -> Run:
    run = id or secrets.token_hex(6)
    opened = Opened(
        stream=uuid4(), run=run, time=time.time(), name=name or "", tags=tuple(tags), trainer=trainer, steps=steps
    ).model_copy(update={"from_step": from_step, "config": dict(config or {})})
    return Run(opened, Path(dir or os.environ.get("RANKWISE_DIR") or "rankwise-runs") / run)
