"""What cloning a repository and pulling an image share: a cap on disk, a watch on the transfer, and who may ask.

Nothing is deleted to make room. What the user cloned or pulled is neither counted nor touched.
"""

import hashlib
import json
import math
import os
import re
import select
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from rankwise.errors import NotRunnableError, SandboxError
from trainer.files.disk import data_folder
from trainer.tasks.origins import DOCKER_HUB, address_of, full_image_name, is_name, registry_of

CAP_VARIABLE, SHARED_VARIABLE = "RANKWISE_DOWNLOADS_GB", "RANKWISE_SERVES_MEMBERS"
DEFAULT_CAP_GB = 100
SPARE_BYTES = 2 * 10**9  # What a download leaves free on a disk.
RETRY_SECONDS = 600

# Gets a line such as "Cloning django/django: 45% (120 MB)", in the caller's thread. What it raises cancels.
Progress = Callable[[str], None]

_TICK_SECONDS, _STOP_SECONDS, _KEPT_OUTPUT = 0.25, 3, 4096
_UNREACHABLE = re.compile(
    r"resolve (host|proxy)|no such host|name resolution|(failed to|couldn't|unable to) connect|connection refused"
    r"|timed out|i/o timeout|is unreachable|toomanyrequests",
    re.IGNORECASE,
)
_stopping = threading.Event()
_failures: dict[str, tuple[float, str]] = {}  # Until when a download, or a host, is not tried, and why.


class DownloadError(NotRunnableError):
    """Its message is the cause alone."""


class HostError(DownloadError):
    """Other downloads from the same host would fail alike."""


def downloads_folder() -> Path:
    return data_folder() / "downloads"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def serve_members() -> None:
    """From now on, this process and its children download only what a member may name, or an admin has vouched for."""
    os.environ[SHARED_VARIABLE] = "1"


def serves_members() -> bool:
    return bool(os.environ.get(SHARED_VARIABLE))


def vouch_for(names: Iterable[str]) -> None:
    """Records that an admin has used these repositories and images, which also opens their sites and registries."""
    vouched = set()
    for name in names:
        if address := address_of(name):
            vouched.add(address.site if address.is_http else str(address))
        if name.startswith("file:"):
            vouched.add(name)
        elif not (is_name(name) and registry_of(name) == DOCKER_HUB):  # Which may be a repository on GitHub.
            vouched |= {full_image_name(name), registry_of(name)}
    for name in vouched - {""}:
        _voucher(name).parent.mkdir(parents=True, exist_ok=True)
        _voucher(name).touch()


def is_vouched_for(name: str) -> bool:
    return _voucher(name).exists()


def _voucher(name: str) -> Path:
    return downloads_folder() / "vouched" / digest(name)


def stop_downloads() -> None:
    """For a process that is about to exit, which would wait for the threads that download."""
    _stopping.set()


def _report(line: str, progress: Progress | None) -> None:
    if _stopping.is_set():
        raise SandboxError("The download was stopped.")
    if progress:
        progress(line)


def forget_failures() -> None:
    """Lets the next call try again at once. Otherwise a failure stands for `RETRY_SECONDS`."""
    _failures.clear()


@contextmanager
def remembering_failure(what: str, host: str) -> Iterator[None]:
    for key in (what, host):
        until, cause = _failures.get(key, (0.0, ""))
        if time.monotonic() < until:
            raise DownloadError(cause)
    try:
        yield
    except DownloadError as error:
        _failures[host if isinstance(error, HostError) else what] = (time.monotonic() + RETRY_SECONDS, str(error))
        raise


@contextmanager
def only_download_of(name: str, title: str, progress: Progress | None) -> Iterator[Path]:
    """Waits until no other thread or process downloads `name`. Gives a scratch folder that counts against the cap."""
    drafts = downloads_folder() / "partial"
    try:
        drafts.mkdir(parents=True, exist_ok=True)
        _clear_abandoned(drafts)
        lock = FileLock(drafts / f"{digest(name)}.lock")
        while not _acquired(lock, _TICK_SECONDS):
            _report(f"{title}: waiting for the download that is under way", progress)
        draft = drafts / digest(name)
        try:
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            lock.release()
    except OSError as error:
        raise DownloadError(f"{error}. Is {downloads_folder()} full or read-only?") from None


def _acquired(lock: FileLock, seconds: float) -> bool:
    with suppress(Timeout):
        lock.acquire(seconds)
        return True
    return False


def _clear_abandoned(drafts: Path) -> None:
    for draft in [path for path in drafts.iterdir() if path.is_dir()]:
        with suppress(Timeout), FileLock(f"{draft}.lock", timeout=0):
            shutil.rmtree(draft, ignore_errors=True)


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(f"{parent}/{name}").st_size
    return total


def pulled_images() -> Path:
    """Has a file for each image that was pulled, named by its id, with the bytes of each of its layers."""
    return downloads_folder() / "images"


def settled_bytes() -> int:
    """Of the finished downloads. A layer that images share counts once."""
    layers: dict[str, int] = {}
    for record in pulled_images().glob("*.json"):
        with suppress(FileNotFoundError):
            layers |= json.loads(record.read_text())
    return sum(layers.values()) + size_of(downloads_folder() / "repositories")


def cap_bytes() -> float:
    text = os.environ.get(CAP_VARIABLE, "").strip() or str(DEFAULT_CAP_GB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 10**9
    raise DownloadError(f'{CAP_VARIABLE} is "{text}". Set it to a number of gigabytes, such as {DEFAULT_CAP_GB}.')


def check_room(used: int, *disks: Path) -> None:
    if used >= cap_bytes():
        raise DownloadError(
            f"Downloads may take {cap_bytes() / 10**9:g} GB, and this one does not fit. Raise {CAP_VARIABLE}, or "
            f"remove images, or clones in {downloads_folder() / 'repositories'}, that you no longer need."
        )
    for disk in (downloads_folder(), *disks):
        if shutil.disk_usage(disk).free < SPARE_BYTES:
            raise DownloadError(f"The disk of {disk} has less than {SPARE_BYTES / 10**9:g} GB free. Make room there.")


@dataclass(frozen=True)
class Transfer:
    """A command that downloads. It has no terminal, so it cannot prompt."""

    title: str
    command: Sequence[str]
    variables: Mapping[str, str] = field(repr=False)
    draft: Path
    stall_seconds: float
    elsewhere: Callable[[], int] = int  # The bytes that it has put outside the draft so far.
    disks: tuple[Path, ...] = ()  # Where it writes, besides the downloads.
    secret: str = field(default="", repr=False)

    def run(self, progress: Progress | None) -> None:
        """Raises DownloadError. No process of it is left when this returns."""
        check_room(settled_bytes() + size_of(self.draft.parent), *self.disks)
        if not shutil.which(self.command[0]):
            raise DownloadError(f"{self.command[0]} cannot be run. Install it.")
        # If this process is killed, nothing would hold the command to the cap.
        tether = ["setpriv", "--pdeathsig=TERM"] if shutil.which("setpriv") else []
        with subprocess.Popen(
            [*tether, *self.command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self.draft,
            env=self.variables,
            start_new_session=True,
        ) as process:
            try:
                output = self._watch(process, progress)
            finally:
                _end(process)
        if process.returncode:
            cause = _cause(output.replace(self.secret, "***") if self.secret else output)
            raise (HostError if _UNREACHABLE.search(cause) else DownloadError)(cause)

    def _watch(self, process: "subprocess.Popen[bytes]", progress: Progress | None) -> str:
        assert process.stdout
        output, state, moved = b"", (b"", 0), time.monotonic()
        while True:
            tick = time.monotonic() + _TICK_SECONDS
            output, is_over = _read_until(process.stdout.fileno(), tick, output)
            elsewhere = self.elsewhere()
            size = size_of(self.draft) + elsewhere
            check_room(settled_bytes() + size_of(self.draft.parent) + elsewhere, *self.disks)
            shares, amount = re.findall(rb"Receiving objects: +(\d+%)", output), f"{size / 10**6:,.0f} MB"
            _report(f"{self.title}: " + (f"{shares[-1].decode()} ({amount})" if shares else amount), progress)
            if is_over:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_TICK_SECONDS)
            if process.poll() is not None:  # A helper that outlives it, such as ssh's master, may hold the pipe open.
                output, _ = _read_until(process.stdout.fileno(), time.monotonic() + _TICK_SECONDS, output)
                return output.decode(errors="replace")
            if (output, size) != state:
                state, moved = (output, size), time.monotonic()
            elif time.monotonic() - moved > self.stall_seconds:
                raise HostError(f"Nothing arrived for {self.stall_seconds:g} seconds. Check the network.")


def _read_until(pipe: int, deadline: float, output: bytes) -> tuple[bytes, bool]:
    """The end of the output, and whether there will be no more."""
    while (left := deadline - time.monotonic()) > 0 and select.select([pipe], [], [], left)[0]:
        if not (more := os.read(pipe, 2**16)):
            return output, True
        output = (output + more)[-_KEPT_OUTPUT:]
    return output, False


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Gently first, so that git removes its lock files."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _cause(output: str) -> str:
    """The program's own words, without its progress and what the server had it print."""
    noise = re.compile(r"remote:|Cloning into|Trying to pull|Copying |Getting image|time=|Please make|and the repo|.*%")
    lines = [line for line in map(str.strip, output.splitlines()) if line and not noise.match(line)]
    cause = " ".join(re.sub(r"^(fatal|[Ee]rror): ", "", line).rstrip(".") + "." for line in lines[-3:])
    cause = re.sub(r"://[^/\s]*@", "://", cause)[-500:]
    return re.sub(r"^[a-z]+ ", lambda word: word[0].capitalize(), cause) or "It ended without a reason."
