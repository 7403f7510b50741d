"""A patch as a grader reads it: every line carries the number by which it is cited."""

from trainer.patches import NO_FILE, files_of, path_of

Place = tuple[str, int | None]  # A side, "old" or "new", and a line on it.


def listing(patch: str) -> str:
    lines = []
    for file in files_of(patch):
        note = " (new)" if file.source_file == NO_FILE else " (deleted)" if file.target_file == NO_FILE else ""
        lines.append(path_of(file) + note)
        for index, hunk in enumerate(file):
            lines += ["..."] if index else []
            lines += [
                f"{line.line_type}{number} {line.value}".rstrip()
                for line in hunk
                if (number := line.target_line_no or line.source_line_no)
            ]
    return "\n".join(lines) or "No file was changed."


def places(patch: str) -> dict[str, set[Place]]:
    """Each file of the patch, with the lines that its listing shows."""
    return {
        path_of(file): {
            ("old", line.source_line_no) if line.is_removed else ("new", line.target_line_no)
            for hunk in file
            for line in hunk
        }
        for file in files_of(patch)
    }


def overview(patch: str, most: int = 4) -> str:
    files = [f"{path_of(file)} +{file.added} -{file.removed}" for file in files_of(patch)]
    more = [f"and {len(files) - most} more"] if files[most:] else []
    return ", ".join(files[:most] + more) or "no change"
