"""A data folder of the benchmark's own, so that it never touches the user's runs."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import django

from rankwise.errors import RankwiseError
from workers.cli import complete_environment
from workers.stack.instance import SECRETS
from workers.stack.layout import Layout, current_layout


@contextmanager
def temporary_home() -> Iterator[Layout]:
    """Sets Django up for it. A RankwiseError ends the program with its message."""
    (tools := current_layout().tools).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="rankwise-benchmark-") as folder:
        (layout := Layout(Path(folder).resolve())).tools.symlink_to(tools)
        for name in (*SECRETS, "RANKWISE_URL"):
            os.environ.pop(name, None)
        os.environ.update(RANKWISE_HOME=str(layout.root), DJANGO_SETTINGS_MODULE="dashboard.settings")
        try:
            complete_environment(layout)
            django.setup()
            yield layout
        except RankwiseError as error:
            sys.exit(str(error))
