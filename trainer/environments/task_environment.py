"""Where a task runs on this machine, and with which files."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from rankwise.errors import NotRunnableError, RankwiseError
from rankwise.records import ANSWER_FILE, Files, Repo, Task
from trainer import plugins
from trainer.environments.builds import Source, build
from trainer.environments.checkouts import Checkout, check_out, export_commit, git
from trainer.environments.packages import environment_with, repository_requirements, requirements_of
from trainer.environments.sandbox import Sandbox
from trainer.environments.sandbox.containers import Engine, ImageSandbox, find_engine
from trainer.environments.workspace import Workspace
from trainer.files.disk import data_folder

REPOSITORIES_VARIABLE, ENVIRONMENTS_VARIABLE = "RANKWISE_REPOSITORIES", "RANKWISE_ENVIRONMENTS"


@dataclass(frozen=True)
class TaskEnvironment:
    task: Task  # With its files and its reference, also where they come from a repository.
    sandbox: Sandbox
    checkout: Checkout | None = None
    pins: tuple[str, ...] = ()  # Of a build. As the task's `packages`, they give the same versions on another machine.

    @property
    def solved(self) -> Files | None:
        """The whole repository after the reference solution."""
        if self.task.reference is None:
            return None
        removed = self.checkout.removed if self.checkout else ()
        return {
            path: text for path, text in (self.task.repository | self.task.reference).items() if path not in removed
        }

    def workspace(self, files: Files) -> Workspace:
        return Workspace(files, self.sandbox, self.checkout)


def open_environment(task: Task, sandbox: Sandbox) -> TaskEnvironment:
    """Raises NotRunnableError. The first time, it takes as long as copying a repository and installing packages."""
    if task.answer is not None:
        return TaskEnvironment(task.model_copy(update={"files": {ANSWER_FILE: ""}, "target": ANSWER_FILE}), sandbox)
    if not task.repo:
        requirements = requirements_of(task) | ({"pytest"} if task.hidden_tests or task.visible_tests else set())
        if requirements:
            sandbox = _with_python(sandbox, environment_with(requirements), imports_repository=False)
        return TaskEnvironment(task, sandbox)
    task_sandbox, origin, fill = _locate(task.repo, sandbox)
    generated: Path | None = None
    pins: tuple[str, ...] = ()
    if task_sandbox is None and task.repo.build:
        at_build = task.repo.model_copy(update={"commit": task.repo.build.commit or task.repo.commit})
        built = build(task.repo.build.tool, Source(*_commit(at_build), task.packages), sandbox)
        task_sandbox, generated, pins = built.sandbox, built.generated, built.pins
    checkout = check_out(task.repo, origin, fill, generated)
    if task_sandbox is None:
        requirements = repository_requirements(task, checkout.files | (checkout.solution or {}) | checkout.tests)
        task_sandbox = _with_python(sandbox, environment_with(requirements) if requirements else None)
    filled = task.model_copy(update={"files": checkout.files, "reference": checkout.solution})
    return TaskEnvironment(filled, task_sandbox, checkout, pins)


def why_not_runnable(task: Task, sandbox: Sandbox) -> str:
    """What is missing, or "". It copies nothing, and so does not find a patch that will not apply."""
    try:
        if task.verifier:
            plugins.load(plugins.VERIFIERS, task.verifier)
        if task.repo:
            _locate(task.repo, sandbox)
    except RankwiseError as error:
        return str(error)
    return ""


def _locate(repo: Repo, sandbox: Sandbox) -> tuple[Sandbox | None, str, Callable[[Path], None]]:
    """The task's sandbox, and the `origin` and `fill` that `check_out` needs.

    The image is preferred to the named environment. With neither, the sandbox is None: packages are still to be built.
    """
    engine = find_engine() if repo.image else None
    if engine and (image := _image_id(engine, repo.image, sandbox)):

        def fill(folder: Path) -> None:
            if not engine.copy_out(image, repo.cwd, folder) or not any(folder.iterdir()):
                export_commit(*_commit(repo), folder)

        origin = f"{image} {repo.cwd} {repo.git} {repo.commit}"
        return ImageSandbox(engine, image, repo.cwd, sandbox.config), origin, fill
    if repo.image and not repo.environment:
        fix = f"Run: {engine.name} pull {repo.image}" if engine else "Neither Podman nor Docker runs here."
        raise NotRunnableError(f"The image {repo.image} is missing. {fix}")
    environment = _folder(ENVIRONMENTS_VARIABLE, "environments") / repo.environment if repo.environment else None
    if environment and not (environment / "bin" / "python").exists():
        raise NotRunnableError(f"The environment {repo.environment} is missing. Make it: python -m venv {environment}")
    repository, commit = _commit(repo)
    task_sandbox = _with_python(sandbox, environment.resolve()) if environment else None
    return task_sandbox, commit, partial(export_commit, repository, commit)


@lru_cache(maxsize=256)
def _with_python(sandbox: Sandbox, environment: Path | None, imports_repository: bool = True) -> Sandbox:
    return sandbox.with_python(environment, imports_repository)


@lru_cache(maxsize=2**14)
def _image_id(engine: Engine, image: str, _: Sandbox) -> str:
    """Asked once for each image in a run or a check, since each of those opens a sandbox of its own."""
    return engine.image_id(image)


def _commit(repo: Repo) -> tuple[Path, str]:
    repository = _folder(REPOSITORIES_VARIABLE, "repositories") / repo.folder
    if not repo.git or not ((repository / ".git").exists() or (repository / "HEAD").exists()):
        raise NotRunnableError(f"The repository {repo.git or 'of this task'} is missing. Clone it into {repository}.")
    try:
        return repository, git(repository, "rev-parse", "--verify", f"{repo.commit}^{{commit}}").strip()
    except NotRunnableError:
        raise NotRunnableError(f"{repository} has no commit {repo.commit!r}. Fetch it.") from None


def _folder(variable: str, name: str) -> Path:
    return Path(os.environ.get(variable) or data_folder() / name).expanduser()
