"""What was changed in a container, since it started from its image. Paths are absolute."""

import io
import posixpath
import tarfile
import time
from collections.abc import Container, Iterator
from typing import Literal, NamedTuple

from pydantic import ConfigDict

from rankwise.records import Record
from rankwise.records.harbor import Folder


class Attributes(NamedTuple):
    mode: int
    user: int = 0
    group: int = 0

    @classmethod
    def of(cls, member: tarfile.TarInfo) -> "Attributes":
        return cls(member.mode & 0o7777, member.uid, member.gid)


class Entry(NamedTuple):
    kind: Literal["file", "folder", "link"]
    attributes: Attributes
    data: bytes = b""  # Of a link, its target.


OPEN_FOLDER = Entry("folder", Attributes(0o777))

_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}


class Changes(Record):
    """They hold no times, so equal work gives equal changes. Removals come first."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    removed: tuple[str, ...] = ()
    entries: dict[str, Entry] = {}


def lineage(path: str) -> Iterator[str]:
    """The path, and then each folder above it but the root."""
    while path.strip("/"):
        yield path
        path = posixpath.dirname(path)


def lies_in(path: str, places: Container[str]) -> bool:
    return any(one in places for one in lineage(path))


def path_of(name: str) -> str:
    """Of a member of an archive."""
    return posixpath.normpath(f"/{name.lstrip('/')}")


def placed(folder: Folder, place: str, script: str = "") -> dict[str, Entry]:
    """A task's files, as they lie in a container. `script` becomes executable."""
    entries = {place: OPEN_FOLDER}
    for path, file in folder.items():
        mode = 0o755 if file.executable or path == script else 0o644
        entries[f"{place}/{path}"] = Entry("file", Attributes(mode), file.data)
    return entries


def unpacked(archive: bytes) -> dict[str, Entry]:
    """Raises tarfile.TarError. A hard link becomes a copy, and devices, pipes and sockets are left out."""
    entries: dict[str, Entry] = {}
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        for member in tar:
            path, attributes = path_of(member.name), Attributes.of(member)
            if member.isdir():
                entries[path] = Entry("folder", attributes)
            elif member.issym():
                entries[path] = Entry("link", attributes, member.linkname.encode(errors="replace"))
            elif member.islnk() and (original := entries.get(path_of(member.linkname))):
                entries[path] = original
            elif member.isreg() and not member.issparse() and (stream := tar.extractfile(member)):
                entries[path] = Entry("file", attributes, stream.read())
    return entries


def packed(entries: dict[str, Entry]) -> bytes:
    """Nothing is written through a link that the archive itself makes."""
    links = {path for path, entry in entries.items() if entry.kind == "link"}
    archive, now = io.BytesIO(), int(time.time())
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path, entry in sorted(entries.items()):
            if lies_in(posixpath.dirname(path), links):
                continue
            member = tarfile.TarInfo(path.lstrip("/"))
            member.type, member.mtime = _TYPES[entry.kind], now
            member.mode, member.uid, member.gid = entry.attributes
            if entry.kind == "link":
                member.linkname = entry.data.decode()
            else:
                member.size = len(entry.data)
            tar.addfile(member, io.BytesIO(entry.data))
    return archive.getvalue()
