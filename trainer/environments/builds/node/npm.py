"""The machine's Node and npm, which download packages by the user's own settings and run none of their code."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from rankwise.errors import NotRunnableError
from trainer.environments import made_once
from trainer.environments.packages.wheels import without_secrets

INSTALL_SECONDS = 1200
HOW_TO_GET_NODE = "Install a current Node.js with npm (from nodejs.org, nvm or conda), and put it first on PATH."

_OLDEST_NODE = 18
_STRICT_NPM = "npm@11.19.1"  # For a machine whose own npm cannot refuse a package's dependency on an address.
_OPTIONS = (
    *("--ignore-scripts", "--git=false", "--no-audit", "--no-fund", "--no-update-notifier", "--logs-max=0"),
    *("--no-global", "--no-dry-run", "--no-engine-strict", "--no-package-lock-only", "--package-lock", "--bin-links"),
    *("--include=dev", "--include=optional", "--include=peer", "--install-strategy=hoisted", "--loglevel=error"),
    *("--no-color", "--fetch-retries=1", "--fetch-retry-mintimeout=1000"),
)
_ONLY_RELEASES = ("--allow-git=none", "--allow-remote=none", "--allow-file=none", "--allow-directory=root")


@dataclass(frozen=True)
class Node:
    program: Path
    version: str
    npm: Path  # Its script.

    @property
    def prefix(self) -> Path:
        return self.program.parents[1]

    @property
    def files(self) -> tuple[Path, ...]:
        """Not the whole prefix, whose etc/npmrc may hold a token. A Node from conda loads libraries from lib."""
        is_linked = any(self.prefix.glob("lib/libnode.so*")) or (self.prefix / "conda-meta").exists()
        libraries = [self.prefix / "lib", self.prefix / "ssl" / "openssl.cnf"] if is_linked else []
        return self.program, self.npm.parents[1], self.prefix / "include" / "node", *libraries


def find_node() -> Node:
    return _node_on(os.environ.get("PATH", os.defpath))


@lru_cache(maxsize=8)
def _node_on(path: str) -> Node:
    if not (found := shutil.which("node", path=path)):
        raise NotRunnableError(f"A JavaScript project needs Node.js, and node is not on PATH. {HOW_TO_GET_NODE}")
    # What is on PATH may be a version manager's stand-in.
    version, _, real = _run([found, "-p", "process.version + ' ' + process.execPath"], Path("/")).strip().partition(" ")
    if not (major := re.match(r"v(\d+)\.", version)) or int(major[1]) < _OLDEST_NODE:
        raise NotRunnableError(
            f"{found} is Node.js {version}, and {_OLDEST_NODE} or newer is needed. {HOW_TO_GET_NODE}"
        )
    program = Path(real).resolve()
    for npm in (program.parents[1] / "lib/node_modules/npm/bin/npm-cli.js", Path(shutil.which("npm", path=path) or "")):
        if npm.resolve().name == "npm-cli.js" and npm.exists():
            return Node(program, version, npm.resolve())
    raise NotRunnableError(f"Node.js is at {program}, but npm is missing. {HOW_TO_GET_NODE}")


def install(node: Node, folder: Path, tools: Path, *packages: str) -> None:
    """Installs what the folder's package.json lists, and `packages`. `tools` is where a newer npm may be kept."""
    command = [str(node.program), str(strict_npm(node, tools)), "install", f"--prefix={folder}", *_OPTIONS]
    try:
        _run([*command, *_ONLY_RELEASES, *packages], folder)
    except NotRunnableError as error:
        if "ERESOLVE" not in str(error):
            raise
        _run([*command, *_ONLY_RELEASES, "--legacy-peer-deps", *packages], folder)


@lru_cache(maxsize=8)
def strict_npm(node: Node, tools: Path) -> Path:
    npm = [str(node.program), str(node.npm)]
    settings = _run([*npm, "config", "list", "--long", "--logs-max=0"], Path("/"))
    if re.search(r"(?m)^(; )?allow-remote = ", settings):
        return node.npm

    def fill(draft: Path) -> None:
        _run([*npm, "install", f"--prefix={draft}", *_OPTIONS, "--no-save", _STRICT_NPM], draft)
        (draft / "node_modules" / ".package-lock.json").unlink(missing_ok=True)

    return made_once(tools / _STRICT_NPM, fill) / "node_modules/npm/bin/npm-cli.js"


def _run(command: list[str], folder: Path) -> str:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("RANKWISE_")}
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=INSTALL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise NotRunnableError(f"npm did not finish within {INSTALL_SECONDS // 60} minutes.") from None
    except OSError as error:
        raise NotRunnableError(f"{command[0]} cannot be run: {error.strerror}. {HOW_TO_GET_NODE}") from None
    if done.returncode:
        raise NotRunnableError(_explained(done.stderr))
    return done.stdout


def _explained(output: str) -> str:
    lines = (re.sub(r"^npm (error|ERR!) ?", "", line).strip() for line in without_secrets(output).splitlines())
    said = " ".join([line for line in lines if line and not re.search(r"(?i)log files|_logs|loglevel", line)][:5])
    if re.search(r"\bE(401|403|NEEDAUTH)\b", said):
        fix = "Give the worker's own ~/.npmrc a token for that registry."
    elif "EALLOW" in said:
        fix = "Only releases from a registry are installed. Choose another version of what needs it with --package."
    elif re.search(r"\bE(404|TARGET|BADPLATFORM|INTEGRITY|OVERRIDE|RESOLVE)\b", said):
        fix = "Choose another version with --package NAME@VERSION, or name its registry in the worker's own ~/.npmrc."
    else:
        fix = "Check the registry and the proxy in the worker's own npm settings. The repository's .npmrc is not read."
    return f"The project's packages cannot be installed. npm says: {said[:600].rstrip('.')}. {fix}"
