"""Where Rankwise keeps its data. The servers live there, and the sandbox hides it."""

import os
from pathlib import Path

from platformdirs import user_data_path


def data_folder() -> Path:
    """The folder's absolute path. It may not exist yet."""
    chosen = os.environ.get("RANKWISE_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_data_path("rankwise")
