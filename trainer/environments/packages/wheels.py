"""Choosing and unpacking wheels with uv. Nothing that it downloads is built or run."""

import configparser
import os
import re
import subprocess
import tempfile
import time
import tomllib
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import uv

from rankwise.errors import NotRunnableError
from trainer.environments.packages.names import name_of, normalised
from trainer.environments.sandbox.view import OWN_PYTHON

_PIN = re.compile(r"^([a-z0-9][a-z0-9-]*)==(\d[\w.!+]*)", re.MULTILINE)
# The user's variables that say where packages come from. The rest are about other projects, or clash with our options.
_UV_SOURCES = re.compile(
    r"UV_(DEFAULT_INDEX|(EXTRA_)?INDEX.*|FIND_LINKS|EXCLUDE_NEWER|TORCH_BACKEND|CONFIG_FILE|NO_(SYSTEM_)?CONFIG"
    r"|SYSTEM_CERTS|NATIVE_TLS|INSECURE_HOST|KEYRING_PROVIDER|CREDENTIALS_DIR|HTTP_.*|CONCURRENT_.*|LIBC|OFFLINE)"
)
_NO_CONNECTION = re.compile(r"error sending request|Request failed after|timed out|dns error", re.IGNORECASE)
# Published sets were written before pandas 3, whose strings and date offsets break many right solutions.
_PREFERRED = {"pandas": "2.3.3"}

Pins = dict[str, str]  # The version of each distribution.


class IndexUnreachableError(NotRunnableError):
    """The package index gave no answer, so it will give none for other packages either."""


class UnsatisfiableError(NotRunnableError):
    """uv found no wheels that meet the requirements."""

    def __init__(self, said: str) -> None:
        self.said, self.reason = said, said[:700].rstrip(".") + "."
        fix = 'List the right names and versions in the task\'s "packages". Each needs a wheel for this Python.'
        super().__init__(f"{self.reason} {fix}")


@cache
def own_pins() -> Pins:
    """pytest and all that it needs, as Rankwise's own installation has them."""
    pins, waiting = {}, ["pytest"]
    while waiting:
        distribution = metadata.distribution(name := waiting.pop())
        pins[name] = distribution.version
        waiting += {name_of(line) for line in distribution.requires or () if normalised(line)} - pins.keys()
    return pins


@cache
def preferred_pins() -> Pins:
    """The versions to take wherever the requirements allow them."""
    return _PREFERRED | own_pins()


def pack_own_wheels(folder: Path) -> None:
    """From the installed files, so that pytest needs no index."""
    for name, version in own_pins().items():
        with zipfile.ZipFile(folder / f"{name.replace('-', '_')}-{version}-py3-none-any.whl", "w") as wheel:
            files = [
                file
                for file in metadata.files(name) or ()
                if file.parts[0] != ".." and file.suffix != ".pyc" and file.name not in ("RECORD", "direct_url.json")
            ]
            for file in files:
                wheel.writestr(str(file), file.read_binary())
            for record in (file.with_name("RECORD") for file in files if file.match("*.dist-info/WHEEL")):
                wheel.writestr(str(record), "".join(f"{file},,\n" for file in (*files, record)))


@dataclass(frozen=True)
class Installer:
    """uv for one build, which ends at `deadline` on the monotonic clock."""

    downloads: Path
    own_wheels: Path
    deadline: float
    offline: bool
    built_wheels: tuple[Path, ...] = ()  # Folders, for packages that are published only as source.
    locked: Mapping[str, str] = field(default_factory=dict)  # Versions to take wherever the requirements allow them.
    before: date | None = None  # It chooses no release from a later day.

    def resolve(self, requirements: Iterable[str], without: Iterable[str]) -> Pins:
        with tempfile.TemporaryDirectory(prefix="rankwise-") as scratch:
            wanted, excluded, pinned = (Path(scratch, name) for name in ("wanted.in", "excluded.in", "pinned.txt"))
            wanted.write_text("\n".join(requirements))
            excluded.write_text("\n".join(without))
            # uv keeps the versions that it finds in its output file, wherever the requirements allow them.
            preferred = {**({} if self.before else preferred_pins()), **self.locked}
            pinned.write_text("".join(f"{name}=={version}\n" for name, version in preferred.items()))
            options = ["--no-build", *self._date_limit()]
            self._uv("compile", wanted, "--excludes", excluded, "--output-file", pinned, *options, own=not self.before)
            return dict(_PIN.findall(pinned.read_text()))

    def find_source(self, requirement: str) -> dict[str, Any]:
        """Its entry in a pylock.toml. With `--no-deps`, uv needs none of its metadata, and so builds nothing."""
        with tempfile.TemporaryDirectory(prefix="rankwise-") as scratch:
            (wanted := Path(scratch, "wanted.in")).write_text(requirement)
            options = ["--no-deps", "--no-binary", ":all:", "--format", "pylock.toml", *self._date_limit()]
            self._uv("compile", wanted, "--output-file", found := Path(scratch, "pylock.toml"), *options)
            entry: dict[str, Any] = tomllib.loads(found.read_text())["packages"][0]
            if "path" in entry["sdist"]:
                entry["sdist"]["url"] = Path(scratch, entry["sdist"]["path"]).resolve().as_uri()
            return entry

    def _date_limit(self) -> list[str]:
        return [f"--exclude-newer={self.before}"] if self.before and "UV_EXCLUDE_NEWER" not in os.environ else []

    def unpack(self, name: str, version: str, folder: Path) -> None:
        """One distribution alone, with its scripts in `bin` and its modules compiled."""
        source = ["--no-index"] if (is_own := own_pins().get(name) == version) else []
        options = ["--no-build", "--no-deps", "--no-compile-bytecode", "--link-mode=hardlink", *source]
        self._uv("install", f"{name}=={version}", "--target", folder, *options, offline=is_own)
        (folder / ".lock").unlink(missing_ok=True)
        for script in folder.glob("bin/*"):
            _use_python_on_path(script)
        # Isolated and without `site`, this Python imports nothing from the folder. A file that does not compile stays.
        compiler = [str(OWN_PYTHON), "-I", "-S", "-m", "compileall", "-qqf", "--invalidation-mode=unchecked-hash"]
        self._run([*compiler, "-x", "/tests/", "."], folder, {})

    def _uv(self, action: str, *arguments: str | Path, offline: bool = False, own: bool = True) -> None:
        """It runs in the root folder, where it finds the user's and the system's settings and no project's."""
        options: list[str | Path] = ["--python", OWN_PYTHON, "--cache-dir", self.downloads]
        options += ["--no-python-downloads", "--quiet", "--color=never"]
        variables = uv_variables()
        folders = [*([self.own_wheels] if own else []), *self.built_wheels]
        links = filter(None, [*map(Path.as_uri, folders), variables.pop("UV_FIND_LINKS", "")])
        variables |= {"UV_NO_WRAP": "1"} | ({"UV_FIND_LINKS": joined} if (joined := ",".join(links)) else {})
        if offline or self.offline:
            variables["UV_OFFLINE"] = "1"
        done = self._run([uv.find_uv_bin(), "pip", action, *arguments, *options], Path("/"), variables)
        if not done.returncode:
            return
        said = " ".join(re.sub(r"[×╰├│─▶]|\berror:", " ", without_secrets(done.stderr)).split())
        if self.offline or _NO_CONNECTION.search(said):
            cause = "It did not answer a moment ago." if self.offline else said[:700].rstrip(".") + "."
            raise IndexUnreachableError(
                f"The package index cannot be reached. {cause} Check the network, or set UV_DEFAULT_INDEX to a mirror."
            )
        raise UnsatisfiableError(said)

    def _run(
        self, command: list[str | Path], folder: Path, variables: dict[str, str]
    ) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                command,
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=max(self.deadline - time.monotonic(), 0),
            )
        except subprocess.TimeoutExpired:
            raise NotRunnableError("It took too long. Check the set again: finished downloads are kept.") from None


def _use_python_on_path(script: Path) -> None:
    """uv names the bare interpreter, but a script must start whichever environment it is linked into."""
    if script.is_file() and (text := script.read_bytes()).startswith(b"#!") and bytes(OWN_PYTHON) in text[:4096]:
        script.unlink()
        script.write_bytes(b"#!/usr/bin/env python\n" + text.partition(b"\n")[2])
        script.chmod(0o755)


def uv_variables() -> dict[str, str]:
    own = {
        name: value for name, value in os.environ.items() if not name.startswith("UV_") or _UV_SOURCES.fullmatch(name)
    }
    return _pip_settings() | own


def _pip_settings() -> dict[str, str]:
    """pip's index and certificate as uv's variables, since many machines name their mirror only to pip."""
    folders = [Path("/etc"), Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()]
    files = [folders[0] / "pip.conf", Path("~/.pip/pip.conf").expanduser(), folders[1] / "pip" / "pip.conf"]
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error, UnicodeDecodeError):
        settings.read([*files, os.environ.get("PIP_CONFIG_FILE", os.devnull)])
    index = os.environ.get("PIP_INDEX_URL") or settings.get("global", "index-url", fallback="")
    certificate = os.environ.get("PIP_CERT") or settings.get("global", "cert", fallback="")
    has_own = {"UV_INDEX_URL", "UV_CONFIG_FILE"} & os.environ.keys() or any(
        (folder / "uv" / "uv.toml").exists() for folder in folders
    )
    variables = {"UV_DEFAULT_INDEX": "" if has_own else index, "SSL_CERT_FILE": certificate}
    return {name: value for name, value in variables.items() if value}


def without_secrets(text: str) -> str:
    """An address keeps only its host, since a token may be in any other part."""
    return re.sub(r"(\w+://)(?:\S*@)?([^\s/?#`)]*)[^\s`)]*", r"\1\2", text)
