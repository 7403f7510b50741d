from trainer.patches import Hunk
from trainer.records import Finding


def cite(kind: str, message: str, hunk: Hunk, added_line: int = 0) -> Finding:
    """A finding on one of a hunk's added lines, or on its first removed line if it adds none."""
    if hunk.added:
        return Finding(kind=kind, message=message, path=hunk.path, line=hunk.new_start + added_line)
    return Finding(
        kind=kind, message=message, path=hunk.path, line=hunk.old_start if hunk.removed else None, side="old"
    )
