"""Lists the checkpoints that a run still has, and sends one as a download."""

import tarfile
from collections.abc import Iterator
from pathlib import Path

from django.http import Http404, StreamingHttpResponse

from dashboard.pages.downloads import streamed_download
from dashboard.runs.models import Checkpoint, Run
from rankwise.errors import InputError

CHUNK_BYTES = 2**20


def kept(run: Run) -> list[Checkpoint]:
    """The final model, then the checkpoints that the trainer has not deleted."""
    saved, settings = run.checkpoint_set.order_by("-step", "-number").distinct("step"), run.run_config.checkpoints
    newest_first = enumerate(() if run.pruned else saved.filter(kind="checkpoint"))
    staying = (one for place, one in newest_first if place < settings.keep or settings.keeps_for_good(one.step))
    return [*saved.filter(kind="final")[:1], *staying]


def forkable_or_404(checkpoint_id: int) -> Checkpoint:
    if found := Checkpoint.objects.filter(pk=checkpoint_id, kind="checkpoint", run__job="train").first():
        return found
    raise Http404("No training checkpoint has this id. A final model is none: use the checkpoint of its step.")


def folder_here(checkpoint: Checkpoint) -> Path | None:
    """The checkpoint's folder, if this machine shares the worker's storage."""
    folder = Path(checkpoint.path)
    return folder if str(checkpoint.run.uuid) in folder.parts and folder.is_dir() else None


def download(checkpoint: Checkpoint) -> StreamingHttpResponse:
    if (folder := folder_here(checkpoint)) is None:
        raise InputError(f"The server has no {checkpoint.path}. It is on worker {checkpoint.worker}, or was deleted.")
    return streamed_download(_tar(folder), f"{checkpoint.run.name[:60]}-{folder.name}", "tar")


def _tar(folder: Path) -> Iterator[bytes]:
    """tarfile would hold a whole file in memory here, and a model may be larger than that."""
    for file in sorted(path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()):
        header = tarfile.TarInfo(str(file.relative_to(folder.parent)))
        header.size, header.mtime = file.stat().st_size, int(file.stat().st_mtime)
        yield header.tobuf()
        with file.open("rb") as data:
            yield from iter(lambda: data.read(CHUNK_BYTES), b"")
        yield bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
