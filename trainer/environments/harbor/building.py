"""A Harbor task's image: the one that it names, or else the one that its Dockerfile builds, cached by content."""

import hashlib
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from string import Template

from filelock import FileLock

from rankwise.errors import NotRunnableError, SandboxError
from rankwise.records.harbor import DOCKERFILE, HarborTask
from trainer.environments.downloads import Progress
from trainer.environments.downloads.images import image_of
from trainer.environments.sandbox import Sandbox
from trainer.environments.sandbox.containers import Engine
from trainer.files.disk import data_folder, scratch_folder

_ARGUMENT = re.compile(r"""(?im)^\s*ARG\s+(\w+)=["']?([^\s"']*)""")
_FROM = re.compile(r"(?im)^\s*FROM\s+(?:--\S+\s+)*(\S+)(?:\s+AS\s+(\S+))?\s*$")
_COPY_FROM = re.compile(r"(?im)^\s*COPY\s.*--from=(\S+)")


def cache_folder() -> Path:
    (folder := data_folder() / "harbor").mkdir(parents=True, exist_ok=True)
    return folder


def image_for(harbor: HarborTask, engine: Engine, sandbox: Sandbox) -> str:
    """Its id. Raises NotRunnableError."""
    if found := pull_for(harbor, engine, sandbox):
        return found
    tag = _tag(harbor)
    with FileLock(cache_folder() / f"{tag.partition(':')[2]}.lock"):
        if not engine.image_id(tag):
            _build(harbor, engine, tag)
        return engine.image_id(tag)


def pull_for(harbor: HarborTask, engine: Engine, sandbox: Sandbox, progress: Progress | None = None) -> str:
    """The image's id, or "" if it is still to be built from the images that this has pulled."""
    if harbor.image:
        try:
            return image_of(engine, harbor.image, sandbox, progress)
        except NotRunnableError:
            if DOCKERFILE not in harbor.environment:
                raise
    if not (found := engine.image_id(_tag(harbor))):
        for base in bases_of(harbor.environment[DOCKERFILE].text):
            image_of(engine, base, sandbox, progress)
    return found


def _tag(harbor: HarborTask) -> str:
    digest = hashlib.sha256(harbor.model_dump_json(include={"environment"}).encode()).hexdigest()
    return f"localhost/rankwise-task:{digest[:24]}"


def bases_of(dockerfile: str) -> Iterator[str]:
    """The images that a build needs. They are pulled beforehand, so that the cap on downloads holds."""
    arguments, starts = dict(_ARGUMENT.findall(dockerfile)), _FROM.findall(dockerfile)
    stages = {"scratch", *(stage.lower() for _, stage in starts)}
    for name in [*(image for image, _ in starts), *_COPY_FROM.findall(dockerfile)]:
        if (image := Template(name).safe_substitute(arguments)).lower() not in stages and not image.isdigit():
            yield image


def _build(harbor: HarborTask, engine: Engine, tag: str) -> None:
    options = ("--pull=never", "--format=docker") if engine.name == "podman" else ()
    with scratch_folder() as scratch:
        for path, file in harbor.environment.items():
            (place := scratch / "context" / path).parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(file.data)
            place.chmod(0o755 if file.executable else 0o644)
        argv = [*engine.command, "build", *options, "--force-rm", f"--file={DOCKERFILE}", f"--tag={tag}", "."]
        with (log := scratch / "log").open("wb") as output:
            try:
                build = subprocess.Popen(
                    argv, cwd=scratch / "context", stdin=subprocess.DEVNULL, stdout=output, stderr=output
                )
            except OSError as error:
                raise SandboxError(f"{engine.name} cannot be started: {error}.") from None
        try:
            status = build.wait(harbor.build_seconds)
        except subprocess.TimeoutExpired:
            raise NotRunnableError(
                f"Its Dockerfile was not built in {harbor.build_seconds:g} seconds. Raise build_timeout_sec."
            ) from None
        finally:
            build.terminate()  # Unlike a kill, this lets the engine end the step that it is running.
            build.wait()
        if status:
            ending = " | ".join(log.read_bytes()[-2000:].decode(errors="replace").strip().splitlines()[-4:])
            raise NotRunnableError(f"Its Dockerfile cannot be built: {ending[-600:]}")
