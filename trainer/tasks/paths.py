"""Which paths a repository may hold."""

from collections.abc import Iterable
from pathlib import PurePosixPath

_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 1024


def is_safe_path(path: str) -> bool:
    """Whether a path is relative, spelled in the one plain way, and fit for any file system and any diff."""
    return (
        path.isprintable()
        and "\\" not in path
        and len(path.encode()) <= _MAX_PATH_BYTES
        and all(name not in ("", ".", "..") and len(name.encode()) <= _MAX_NAME_BYTES for name in path.split("/"))
    )


def folders_of(paths: Iterable[str]) -> set[str]:
    parents = map(PurePosixPath, {path.rpartition("/")[0] for path in paths} - {""})
    return {str(folder) for parent in parents for folder in (parent, *parent.parents[:-1])}
