"""A patch as a grader reads it: every line carries the number by which it is cited."""

from trainer.errors import InputError
from trainer.patches import NO_FILE, files_of, path_of


def listing(patch: str) -> str:
    try:
        files = files_of(patch)
    except InputError:
        return patch
    lines = []
    for file in files:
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
