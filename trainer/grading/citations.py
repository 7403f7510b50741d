from trainer.patches import Hunk
from trainer.records import Finding


def cite(kind: str, message: str, hunk: Hunk, added_line: int | None = None) -> Finding:
    """A finding on one of a hunk's added lines, by default the first with text. If it adds none, on a removed one."""
    if added_line is None:
        added_line = next((index for index, line in enumerate(hunk.added) if line.strip()), 0)
    if hunk.added:
        return Finding(kind=kind, message=message, path=hunk.path, line=hunk.new_start + added_line)
    return Finding(
        kind=kind, message=message, path=hunk.path, line=hunk.old_start if hunk.removed else None, side="old"
    )
