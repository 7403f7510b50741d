"""A container whose whole file system can be changed. Its changes can be taken out, and put into another."""

import re
import subprocess
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from rankwise.errors import SandboxError, WorkspaceError
from trainer.config import SandboxConfig
from trainer.environments.harbor.changes import Changes, packed, unpacked
from trainer.environments.sandbox import Command, CommandResult
from trainer.environments.sandbox.containers import Container, Engine
from trainer.environments.sandbox.watchdog import watch
from trainer.files.disk import scratch_folder
from trainer.files.limits import MIB
from trainer.tasks.paths import is_safe_path

# What root needs to handle other users' files and processes. Commands of other users get none of them.
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "NET_BIND_SERVICE")
_AS_ROOT = ("--user=0:0", "--workdir=/")
_OF_THE_ENGINE = re.compile(r"/(dev|proc|sys)(/.*)?|/etc/(hosts|hostname|resolv\.conf|mtab)|/run/\.containerenv")
_SHELL_IS_BROKEN = re.compile(r"(?i)/bin/sh.*(no such file|permission denied|exec format|shared libraries)|no message")
_COPY_SECONDS = 600
_REMOVE = 'while IFS= read -r path; do rm -rf "$path"; done'


class WritableContainer(Container):
    """For one thread at a time. WorkspaceError means that what was done inside it has spoilt it."""

    def run(self, command: Command, options: Sequence[str] = _AS_ROOT, limits_files: bool = False) -> CommandResult:
        """No process of the command is left when this returns."""
        try:
            with ExitStack() as stack:
                try:
                    process = stack.enter_context(self._exec(command, options, has_ulimits=limits_files))
                except SandboxError as error:
                    if self._init and self._init.poll() is None and _SHELL_IS_BROKEN.search(str(error)):
                        raise WorkspaceError("the container's shell no longer starts") from None
                    raise
                result = watch(process, command, lambda: None, process.kill)
        finally:
            self._kill_processes()
        if not self._init:
            raise SandboxError("The task's container has stopped, and its files are lost.")
        return result

    def apply(self, changes: Changes) -> None:
        """Only in a fresh container, whose programs are still those of its image."""
        steps = {("/bin/sh", "-c", _REMOVE): _lines(changes.removed)} if changes.removed else {}
        for argv, stdin in (*steps.items(), (("tar", "-xpf", "-", "--numeric-owner"), packed(changes.entries))):
            result = self.run(Command(argv, _COPY_SECONDS, stdin, MIB, threading.Event()))
            if result.exit_code or result.limit:
                is_ours = result.limit == "time" or "No space left" in result.output
                fault = f"files cannot be put into the container: {result.shown[-300:]}"
                raise SandboxError(f"The {fault}") if is_ours else WorkspaceError(fault)

    def changes(self, is_wanted: Callable[[str], object], max_bytes: int) -> Changes:
        """The container's own tar reads them, so they are only what a command could have made."""
        listed = self._engine.ask("diff", self._name, seconds=_COPY_SECONDS)
        if listed.returncode:
            raise SandboxError(f"{self._engine.name} cannot list a container's changes: {listed.stderr.strip()[:300]}")
        marks = [
            (line[0], path)
            for line in listed.stdout.split("\n")
            if is_safe_path((path := line[2:])[1:]) and is_wanted(path) and not _OF_THE_ENGINE.fullmatch(path)
        ]
        if not (paths := {path for _, path in marks}):
            return Changes()
        # A folder that was removed and made anew is listed as removed, so those are asked for too.
        tar = ("tar", "-cf", "-", "--numeric-owner", "--no-recursion", "-T", "-")
        archive = self._output(("exec", "--interactive", *_AS_ROOT, self._name, *tar), _lines(sorted(paths)), max_bytes)
        if len(archive) > max_bytes:
            raise WorkspaceError(f"the changed files take more than {max_bytes // MIB:,} MiB")
        try:
            entries = {path: entry for path, entry in unpacked(archive).items() if path in paths}
        except tarfile.TarError:
            trial = self.run(Command(("tar", "-cf", "-", "/dev/null"), _COPY_SECONDS, b"", MIB, threading.Event()))
            if "ustar" in trial.output:
                raise SandboxError(f"{self._engine.name} cannot read a container's files.") from None
            raise WorkspaceError("the container's tar does not work") from None
        return Changes(removed=tuple(sorted(path for mark, path in marks if mark == "D")), entries=entries)

    def fetch(self, path: str) -> bytes | None:
        """A small file, read by the engine and by no program of the container."""
        with suppress(tarfile.TarError):
            for entry in unpacked(self._output(("cp", f"{self._name}:{path}", "-"), b"", MIB)).values():
                return entry.data if entry.kind == "file" else None
        return None

    def commit(self, tag: str) -> None:
        done = self._engine.ask("commit", "--pause=false", self._name, tag, seconds=_COPY_SECONDS)
        if done.returncode:
            raise SandboxError(f"{self._engine.name} cannot save an image: {done.stderr.strip()[-300:]}")

    def _output(self, arguments: Sequence[str], stdin: bytes, max_bytes: int) -> bytes:
        """One byte more than `max_bytes` shows that it was cut."""
        with tempfile.TemporaryFile() as source:
            source.write(stdin)
            source.seek(0)
            argv = [*self._engine.command, *arguments]
            with subprocess.Popen(argv, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
                assert process.stdout
                (timer := threading.Timer(_COPY_SECONDS, process.kill)).start()
                try:
                    output: bytes = process.stdout.read(max_bytes + 1)
                    if len(output) > max_bytes:
                        process.kill()
                    process.wait()
                finally:
                    timer.cancel()
        return output


@contextmanager
def open_container(
    engine: Engine, image: str, config: SandboxConfig, options: Sequence[str] = (), has_network: bool = False
) -> Iterator[WritableContainer]:
    """Process 1 is in a group of its own, so the kernel lets no ordinary command trace it or open its pipes."""
    own = [*(f"--cap-add={name}" for name in _CAPABILITIES), "--user=0:1", "--workdir=/", *options]
    if engine.name == "podman":
        own.append("--image-volume=ignore")  # Changes inside a VOLUME would not be listed.
    own += () if has_network else engine.offline
    with scratch_folder() as scratch, closing(WritableContainer(engine, image, config, own, scratch)) as container:
        container.start()
        yield container


def _lines(paths: Sequence[str]) -> bytes:
    return "".join(f"{path}\n" for path in paths).encode()
