"""What a statement must not say."""

import re
from collections.abc import Iterable

from rankwise.diffs import hunks_of
from rankwise.records import Repo

_MIN_LINE = 12  # Characters. A shorter line, such as `return None`, could be anywhere.
_NOT_LOGIC = re.compile(r"\s*(#|//|/?\*|>>>|import |from \S+ import |(const|var) \w+ = require)")
_DIFF = re.compile(r"(?m)^(```diff|diff --git |@@ .* @@)")


class Fix:
    def __init__(self, repo: Repo, tests: Iterable[str]) -> None:
        hunks = hunks_of(repo.patch or repo.setup_patch)
        lines = [line for hunk in hunks for line in (*hunk.removed, *hunk.added) if not _NOT_LOGIC.match(line)]
        self._lines = {bare for line in lines if len(bare := _bare(line)) >= _MIN_LINE and re.search(r"[(=\[]", bare)}
        names = sorted({re.escape(hunk.path.rpartition("/")[2]) for hunk in hunks})
        self._place = re.compile(rf"""(?<![\w.-])({"|".join(names)})(:|["`]?,? (at |on )?line )\d""")
        self.names = set(re.findall(r"\w+", "".join(lines)))
        self.tested = set(re.findall(r"\w+", "\n".join(tests)))  # The names that a user of the project knows.

    def is_shown_in(self, text: str) -> bool:
        """Whether the text has a line that the fix changes, a line number in its files, or a diff."""
        bare = _bare(text)
        return bool(any(line in bare for line in self._lines) or self._place.search(text) or _DIFF.search(text))


def _bare(code: str) -> str:
    """Without what a quotation may spell otherwise or leave off."""
    code = re.sub(r"^\s*(\} *)?(return|(el|else )?if|while)\b|\s(#|//) .*", "", code) if code.count("\n") < 2 else code
    return re.sub(r"""[\s"'`;]""", "", code).rstrip(":{,")
