"""Where a Harbor task runs: its image, the image that its tests get, and what its reference solution changes."""

import hashlib
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rankwise.errors import NotRunnableError, WorkspaceError
from rankwise.records import Files
from rankwise.records.harbor import SOLVE_SCRIPT, HarborTask
from trainer.environments import made_once
from trainer.environments.harbor import tools
from trainer.environments.harbor.building import cache_folder, image_for
from trainer.environments.harbor.changes import Changes
from trainer.environments.harbor.contents import Contents, contents_of
from trainer.environments.harbor.snapshots import files_of
from trainer.environments.harbor.task_image import TaskImage
from trainer.environments.sandbox import CommandResult, Sandbox
from trainer.environments.sandbox.containers import Engine, find_engine


@dataclass(frozen=True, eq=False)
class HarborEnvironment:
    image: TaskImage
    test_image: str
    solved: Files | None
    solving_fault: str  # What went wrong in the reference's script, which may not have mattered.
    folder: Path

    @property
    def reference(self) -> Files | None:
        start = self.image.contents.files
        return None if self.solved is None else dict(sorted(self.solved.items() - start.items()))

    def forget(self) -> None:
        """Has the next opening prepare it anew, in case a download or the reference failed only this time."""
        shutil.rmtree(self.folder, ignore_errors=True)


def require_engine() -> Engine:
    if not (engine := find_engine()):
        raise NotRunnableError("A Harbor task needs Podman or Docker, and neither runs here. Install one.")
    return engine


def open_harbor(harbor: HarborTask, sandbox: Sandbox) -> HarborEnvironment:
    """Raises NotRunnableError. The first time, it builds the image, installs tools and runs the reference."""
    engine = require_engine()
    image = image_for(harbor, engine, sandbox)
    config = sandbox.config.model_copy(update={"memory_mb": harbor.memory_mb or sandbox.config.memory_mb})
    key = hashlib.sha256((image + harbor.model_dump_json(exclude={"test_seconds"})).encode()).hexdigest()[:24]
    has_tools = harbor.verifier_installs and tools.installs_tools(harbor.tests)
    test_image, folder = f"localhost/rankwise-tests:{key}" if has_tools else image, cache_folder() / "tasks" / key
    task_image = partial(TaskImage, harbor, engine, image, config=config)

    def prepare(draft: Path) -> None:
        contents = contents_of(engine, image, harbor)
        (draft / "contents.json").write_text(contents.model_dump_json(), "utf-8")
        if has_tools:
            task_image(contents).save_tools(test_image)
        changes, result = task_image(contents).solve() if harbor.solution else (Changes(), CommandResult("", 0))
        (draft / "reference.json").write_text(changes.model_dump_json(), "utf-8")
        (draft / "fault.txt").write_text(_solving_fault(result), "utf-8")

    if has_tools and folder.exists() and not engine.image_id(test_image):  # Someone has removed the image.
        shutil.rmtree(folder, ignore_errors=True)
    try:
        made_once(folder, prepare)
    except WorkspaceError as error:
        raise NotRunnableError(f"After its own scripts, {error}.") from None
    contents = Contents.model_validate_json((folder / "contents.json").read_bytes())
    reference = Changes.model_validate_json((folder / "reference.json").read_bytes())
    solved = files_of(reference, contents) if harbor.solution else None
    return HarborEnvironment(
        task_image(contents), test_image, solved, (folder / "fault.txt").read_text("utf-8"), folder
    )


def _solving_fault(result: CommandResult) -> str:
    if found := tools.NETWORK_FAULT.search(result.output):
        return f'{SOLVE_SCRIPT} needs a network, which no rollout has ("{found[0]}").'
    ending = " ".join(result.shown[-300:].split())
    return f"{SOLVE_SCRIPT} ended with: {ending}" if result.exit_code or result.limit else ""
