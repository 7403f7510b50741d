"""Finds the files that give a task's answer away: bundles, source maps, vendored copies, archives and quoting docs."""

import io
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from pathlib import PurePosixPath
from typing import IO

from rankwise.diffs import hunks_of, lines_of, make_patch
from rankwise.grading.static.trees import STRINGS, Source
from rankwise.layouts import is_setting, is_test_file, lies_among_tests
from rankwise.records import LEFTOVER, Files
from trainer.environments.checkouts import git
from trainer.environments.task_environment import TaskEnvironment
from trainer.making.candidates import UnfitCandidateError
from trainer.making.project import Project

_CODE = re.compile(r"\.([cm]?[jt]sx?|map|html?|py|ipynb)$")
_ARCHIVE = re.compile(r"\.(whl|egg|zip|pyz|tgz|tar(\.\w+)?)$")
_DECLARATIONS = re.compile(r"\.(pyi|d\.[cm]?ts)$")
# Spacing, quotes and the marks of a quotation, also where a source map or a notebook has escaped them.
_LAYOUT = re.compile(r"""(?m)^\s*(>>>|\.\.\.|[+>*])(?= )|\\+[nrt]|[\s\\"'`;,]""")
_WORD = re.compile(r"[A-Za-z_$][\w$]+")
_MIN_EXCERPT = 60  # Characters. Less than this turns up by chance.
_MIN_PAIRS, _MIN_SHARE = 12, 0.7
_MAX_BYTES = 2**25


def check_for_leaks(environment: TaskEnvironment) -> None:
    """Raises UnfitCandidateError if another file of the start holds the code that the reference writes."""
    start, reference = environment.task.repository, environment.task.reference or {}
    for path, right in reference.items():
        if _CODE.search(path) and not is_test_file(path):
            excerpts = list(_excerpts(start.get(path, ""), right))
            for other, text in start.items():
                if other not in reference and _quotes(text, excerpts):
                    raise UnfitCandidateError(f"{other} holds the right code of {path}, and so gives the answer away.")


class Copies:
    """The files of a project that repeat its source. It is the right code that they repeat, once a bug is planted."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._whole_copies = cache(self._find_whole_copies)

    def to_leave_out(self, path: str, wrong: str) -> tuple[str, ...]:
        """Those that show what `wrong` lacks, as far as the tests can do without them."""
        excerpts = list(_excerpts(wrong, self._project.files[path]))
        spare = (other for other in self._spare if not self._project.language.is_source(other))
        quoting = {other for other in spare if _quotes(self._spare[other], excerpts)}
        return tuple(sorted(quoting | self._whole_copies(path)))

    def _find_whole_copies(self, path: str) -> set[str]:
        """Compiled and minified ones too: they keep the order of the names, or at least of properties and strings."""
        tokens = [token for root in Source(path, {1: self._project.files[path]}).roots for token in root.tokens]
        words = [word for token in tokens for word in _WORD.findall(token.text)]
        lasting = (token for token in tokens if token.kind in STRINGS or token.kind == "property_identifier")
        landmarks = [word for token in lasting for word in _WORD.findall(token.text)]
        return {
            other
            for other, text in self._spare.items()
            if self._may_be_copy(other, path) and (_follows(text, words) or _follows(text, landmarks))
        }

    def _may_be_copy(self, other: str, path: str) -> bool:
        """Source files side by side, such as those for two locales, are alike without being copies."""
        is_sibling = PurePosixPath(other).parent == PurePosixPath(path).parent
        if is_sibling and self._project.language.is_source(other):
            return False
        is_backup = PurePosixPath(other).name.startswith(PurePosixPath(path).name)
        return bool(is_backup or _CODE.search(other) or _ARCHIVE.search(other)) and not _DECLARATIONS.search(other)

    @cached_property
    def _spare(self) -> Files:
        """The files that no test runs, with the large ones and the code in archives."""
        project, repo = self._project, self._project.base.repo
        assert repo
        texts = dict(project.files)
        for entry in git(project.clone, "ls-tree", "-r", "-l", "-z", repo.commit).split("\0")[:-1]:
            details, _, path = entry.partition("\t")
            _, kind, blob, size = details.split()
            is_wanted = (
                path not in texts and not LEFTOVER.search(path) and (_CODE.search(path) or _ARCHIVE.search(path))
            )
            if is_wanted and kind == "blob" and int(size) <= _MAX_BYTES:
                data = os.fsencode(git(project.clone, "cat-file", "blob", blob))
                texts[path] = (_code_in(data) if _ARCHIVE.search(path) else data).decode(errors="replace")
        return {
            path: text
            for path, text in texts.items()
            if not (project.coverage.get(path) or is_test_file(path) or lies_among_tests(path) or is_setting(path))
        }


def _excerpts(wrong: str, right: str) -> Iterator[str]:
    """What the fix writes, with enough of the lines before or after it to be told from chance."""
    lines, start = [_bare(line) for line in lines_of(right)], _bare(wrong)
    for hunk in hunks_of(make_patch({"file": wrong}, {"file": right})):
        first, last = hunk.new_start - 1, hunk.new_start - 1 + len(hunk.added)
        if all(re.match(r"\s*(#|//|/?\*|import |from \S+ import |$)", line) for line in hunk.added) and hunk.added:
            continue
        for step_back, step_on in ((1, 0), (0, 1), (1, 1)):
            low, high = (first, last) if hunk.added else (max(first - 1, 0), last + 1)
            while len(excerpt := "".join(lines[low:high])) < _MIN_EXCERPT and step_back * low + step_on * len(
                lines[high:]
            ):
                low, high = max(low - step_back, 0), high + step_on
            is_whole_file = low == 0 and high >= len(lines)
            if (len(excerpt) >= _MIN_EXCERPT or is_whole_file) and excerpt not in start:  # Or it is a mere idiom.
                yield excerpt


def _quotes(text: str, excerpts: list[str]) -> bool:
    return any(excerpt in _bare_file(text) for excerpt in excerpts)


def _bare(text: str) -> str:
    return _LAYOUT.sub("", text)


_bare_file = lru_cache(maxsize=2**14)(_bare)


@lru_cache(maxsize=2**14)
def _words_of(text: str) -> tuple[list[str], frozenset[str]]:
    words = _WORD.findall(re.sub(r"\\[nrt]", " ", text))
    return words, frozenset(words)


def _follows(text: str, words: list[str]) -> bool:
    """Whether most of these words come in the text, each after the one that it follows here."""
    pairs, wanted = set(pairwise(words)), set(words)
    found, vocabulary = _words_of(text)
    if len(pairs) < _MIN_PAIRS or len(wanted & vocabulary) < _MIN_SHARE * len(wanted):
        return False
    return len(pairs.intersection(pairwise(word for word in found if word in wanted))) >= _MIN_SHARE * len(pairs)


def _code_in(archive: bytes) -> bytes:
    """The source files in it, one after the other. They are only read, and only up to a limit."""
    code = bytearray()
    with suppress(OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, tarfile.TarError, zlib.error):
        for member in _members(io.BytesIO(archive)):
            code += member.read(_MAX_BYTES - len(code))
            if len(code) >= _MAX_BYTES:
                break
    return bytes(code)


def _members(archive: io.BytesIO) -> Iterator[IO[bytes]]:
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            yield from map(zipped.open, filter(_CODE.search, zipped.namelist()))
    else:
        archive.seek(0)
        with tarfile.open(fileobj=archive) as tar:
            files = (tar.extractfile(one) for one in tar if one.isfile() and _CODE.search(one.name))
            yield from filter(None, files)
