"""What `init` finds out: whether this process logs, where its stream goes, and which step the run has reached."""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from rankwise.client.lines import Opened
from rankwise.client.link import Link
from rankwise.client.spool import folder_name, highest_step_in
from rankwise.client.voice import Voice
from rankwise.client.writer import Writer
from rankwise.endpoints import is_http_url
from rankwise.errors import ConfigError

RESUME_SECONDS = 10  # How long a run with a given id waits for a silent server to say which step it has.
# The first that is set counts: under srun, torchrun's processes share one SLURM_PROCID.
RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "LOCAL_RANK")


def rank() -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    return next((int(value) for name in RANK_VARIABLES if (value := os.environ.get(name, "")).isdecimal()), 0)


def url_from_environment() -> str:
    """Empty if there is none."""
    url = os.environ.get("RANKWISE_URL", "").strip().rstrip("/")
    if url and (not is_http_url(url) or not url.isascii() or set(url) & set("@?# ")):
        raise ConfigError("RANKWISE_URL must be a plain address, such as https://rankwise.example.org.")
    return url


def open_stream(root: Path, opened: Opened, url: str, voice: Voice) -> Writer | None:
    name = folder_name(opened.run)
    try:
        root = root.expanduser().absolute()
        with suppress(FileExistsError):
            root.mkdir(parents=True)
            (root / ".gitignore").write_text("*\n")
        return Writer(root / name, opened, url)
    except OSError as error:
        fault = f"{root} cannot be written ({error.strerror})."
    try:
        writer = Writer(Path(tempfile.mkdtemp(prefix="rankwise-runs-")) / name, opened, url)
    except OSError:
        voice.say(f"{fault} Nothing is logged. Set RANKWISE_DIR to a folder with room.")
        return None
    voice.say(f"{fault} The run is kept in {writer.path.parent}. RANKWISE_DIR names another place.")
    return writer


def step_reached(folder: Path, link: Link | None) -> int | None:
    steps = [highest_step_in(folder)]
    if link:
        link.wait_for_answer(RESUME_SECONDS)
        steps.append(link.step)
    return max((step for step in steps if step is not None), default=None)
