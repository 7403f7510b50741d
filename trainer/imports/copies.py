"""Finds the files that hold nothing but rows of another: a copy, a link, an earlier state or a selection of it."""

import re
import sqlite3

from trainer.imports.records import original_name

# What tells one sampling from another in a path: seed1, rank_0, run-a, 00001-of-00004, 7.jsonl or a folder named 7.
_KINDS = "seed|rs|rank|worker|gpu|shard|part|chunk|sample|rollout|trial|attempt|repeat|rep|run|step|iter|epoch"
_MARK = re.compile(
    rf"(?<![a-z])(?P<kind>{_KINDS})s?(?:[-_=. ]?\d+|[-_=][a-z](?![a-z\d]))"
    r"|(?<!\d)\d+-of-(?=\d)|(?<![^/])\d+(?=\.[a-z.]+$)|(?<=/)\d+(?=/)"
)
_SCHEMA = """
CREATE TABLE fingerprints (fingerprint TEXT, file TEXT, count INTEGER, PRIMARY KEY (fingerprint, file));
CREATE INDEX fingerprints_by_file ON fingerprints (file);
"""
_HAS_MORE = """
SELECT 1 FROM fingerprints AS own
LEFT JOIN fingerprints AS other ON other.fingerprint = own.fingerprint AND other.file = ?
WHERE own.file = ? AND own.count > coalesce(other.count, 0) LIMIT 1
"""
_HOLDERS = (
    "SELECT file FROM fingerprints WHERE fingerprint = (SELECT fingerprint FROM fingerprints WHERE file = ? LIMIT 1)"
)


class Copies:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._sizes: dict[str, int] = {}  # In rows.
        self._marks: dict[str, set[tuple[str, str]]] = {}
        self._originals: dict[str, str] = {}
        database.executescript(_SCHEMA)

    def forget(self, file: str) -> None:
        self._database.execute("DELETE FROM fingerprints WHERE file = ?", [file])
        self._sizes.pop(file, None)
        self._originals.clear()

    def add(self, file: str, fingerprint: str) -> None:
        self._database.execute(
            "INSERT INTO fingerprints VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET count = count + 1", [fingerprint, file]
        )
        if file not in self._marks:
            self._marks[file] = _marks_in(file)
        self._sizes[file] = self._sizes.get(file, 0) + 1
        self._originals.clear()

    def original(self, file: str) -> str:
        """The largest file that holds all of this one, which may be itself.

        Of equals, that whose path has the most marks, so that a copy of one seed does not stand for all, and then the
        one with the shortest path.
        """
        if file not in self._originals:
            holders = [holder for (holder,) in self._database.execute(_HOLDERS, [file])]
            holders.sort(key=lambda holder: (-self._sizes[holder], -len(self._marks[holder]), len(holder), holder))
            self._originals[file] = next((one for one in holders if one == file or self._is_copy(file, one)), file)
        return self._originals[file]

    def _is_copy(self, file: str, holder: str) -> bool:
        """Two seeds or shards may agree in every short answer, and are still two samplings."""
        own, other = self._marks[file], self._marks[holder]
        if {kind for kind, _ in own - other} & {kind for kind, _ in other - own}:
            return False
        return not self._database.execute(_HAS_MORE, [holder, file]).fetchone() and self.original(holder) == holder


def _marks_in(file: str) -> set[tuple[str, str]]:
    """The marks in a path, such as ("seed", "1"). The kind of a bare number is empty."""
    path = "/".join(map(original_name, file.lower().split("/")))
    marks = ((mark["kind"] or "", mark[0]) for mark in _MARK.finditer(path))
    return {(kind, re.sub(r"^s?[-_=. ]?0*", "", text.removeprefix(kind))) for kind, text in marks}
