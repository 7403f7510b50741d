"""Harbor's trials. Each is a folder with a result.json, and with its trajectory under agent/."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from rankwise.records import StopReason
from rankwise.transcripts import Dialogue
from trainer.files import Row, Source
from trainer.imports.records import Fault, Imported, Sample, Trial, fingerprint, sample_of

FORMAT = "harbor"

_TRAJECTORY = "trajectory.json"
_LOG_FOLDER = re.compile(r"(?<=/)(agent|user-agent|artifacts|verifier|steps)(?=/)")
_TRIAL_NAME = re.compile(r"__[A-Za-z0-9]+/$")


def fits(row: Row) -> bool:
    return {"task_name", "trial_name"} <= row.fields.keys()


def trial_folders(file: str) -> list[str]:
    """The folders, each with its last slash, in which a trial's result would make this file one of its logs."""
    return [file[: found.start()] for found in _LOG_FOLDER.finditer(file)]


def is_log(file: str) -> bool:
    """By its path alone, since a trial's result is written last. Harbor names a trial's folder TASK__ID."""
    return any(_TRIAL_NAME.search(folder) for folder in trial_folders(file))


def own_trajectories(files: Sequence[str], folder: PurePosixPath, steps: Sequence[str]) -> list[str]:
    """Of a trial's files of rollouts, one for each of its steps. The others are subagents' or in the agent's format."""
    places = {file: PurePosixPath(file).relative_to(folder) for file in files}
    agents = [file for file, place in places.items() if place.parent.name == "agent" and place.parts[0] != "artifacts"]
    order = {step: number for number, step in enumerate(steps)}
    agents.sort(key=lambda file: order.get(places[file].parent.parent.name, 0))
    return [file for file in agents if places[file].name.removesuffix(".gz") == _TRAJECTORY] or agents[:1]


def sample_of_trial(trial: Trial, parts: Sequence[Sample]) -> Sample:
    """An agent that writes no trajectory still has its result."""
    turns = tuple(turn for part in parts for turn in part.rollout.turns)
    whole = "".join([trial.fingerprint, *(part.fingerprint for part in parts)])
    return sample_of(
        Dialogue(parts[0].rollout.prompt if parts else (), turns),
        trial.task,
        name=trial.name,
        score=trial.score,
        patch=parts[-1].rollout.patch if parts else None,
        stop_reason=trial.stop_reason,
        fault=trial.fault,
    ).model_copy(update={"fingerprint": whole, "has_uuid": True})  # Harbor names each trial at random.


def read(row: Row, source: Source) -> Iterator[Imported]:
    """A trial that ran out of time is still verified, and then its reward counts."""
    rewards, error = (row.parsed("verifier_result") or {}).get("rewards") or {}, row.parsed("exception_info") or {}
    kind = str(error.get("exception_type", ""))
    is_broken = error and (not rewards or row.fields.get("reward_valid") is False)
    scores = {float(rewards["reward"])} if "reward" in rewards else set(map(float, rewards.values()))
    if len(scores) > 1:
        names = ", ".join(rewards)
        yield Fault(f'{source.name}: left unlabelled, since its rewards {names} differ and none is named "reward".')
    yield Trial(
        task=row.identifier("task_name"),
        name=row.identifier("trial_name"),
        score=scores.pop() if len(scores) == 1 else None,
        stop_reason=_stop_reason(kind) if error else "submitted",
        fault=f"{kind}: {error.get('exception_message', '')}" if is_broken else "",
        steps=tuple(step["step_name"] for step in row.parsed("step_results") or ()),
        fingerprint=fingerprint(row),
    )


def _stop_reason(exception: str) -> StopReason:
    if exception == "AgentTimeoutError":
        return "time_limit"
    return "token_limit" if exception.startswith(("Context", "Output")) else "error"
