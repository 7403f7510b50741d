"""The git directory behind a task's `git`: a folder, a clone that the user made, or one that is downloaded here.

A downloaded clone is bare, so no file of the repository is checked out, and no submodule or LFS object is fetched.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from urllib.parse import unquote

from rankwise.errors import NotRunnableError
from rankwise.records import Repo
from trainer.environments import checkouts
from trainer.environments.downloads import (
    DownloadError,
    Progress,
    Transfer,
    digest,
    downloads_folder,
    is_vouched_for,
    only_download_of,
    remembering_failure,
    serves_members,
)
from trainer.files.disk import data_folder
from trainer.tasks.origins import GITHUB, PUBLIC_SITES, Address, address_of, is_name, why_forbidden, why_malformed

REPOSITORIES_VARIABLE, MIRROR_VARIABLE = "RANKWISE_REPOSITORIES", "RANKWISE_GIT_MIRROR"
STALL_SECONDS = 120

_CREDENTIALS_VARIABLE = "RANKWISE_GIT_CREDENTIALS"
_FULL_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_NETWORK_VARIABLE = re.compile(
    r"PATH|(https?|all|no)_proxy|SSL_CERT_(FILE|DIR)|CURL_CA_BUNDLE|GIT_(SSL_CA(INFO|PATH)|ALLOW_PROTOCOL)", re.I
)
_OTHER_REPOSITORY_VARIABLE = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|\w*OBJECT_DIRECTOR\w+)")
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
_HELPER = r"""!f() { [ "$1" = get ] && printf 'username=%s\npassword=%s\n' "$RANKWISE_USER" "$RANKWISE_TOKEN"; }; f"""
_BRANCHES_AND_TAGS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")

# Taken out of the environment at once, so that no program that this process starts inherits them.
_credentials: list[Mapping[str, str]] = [json.loads(os.environ.pop(_CREDENTIALS_VARIABLE, "{}"))]


@contextmanager
def using_credentials(by_address: Mapping[str, str]) -> Iterator[None]:
    """For all threads. Each is a token, or "user:token", and serves only its own address."""
    _credentials.append(by_address)
    try:
        yield
    finally:
        _credentials.remove(by_address)


def credentials_environment(by_address: Mapping[str, str]) -> dict[str, str]:
    """Does for a trainer's process what `using_credentials` does for this one."""
    return {_CREDENTIALS_VARIABLE: json.dumps(dict(by_address))} if by_address else {}


def clone_of(
    git: str, commit: str = "", progress: Progress | None = None, credentials: str = "", latest: bool = False
) -> Path:
    """A git directory, perhaps bare, that has the commit. Raises NotRunnableError.

    With `latest`, or without a commit, the branches of a downloaded clone are brought up to date first.
    """
    return commit_of(git, commit or "HEAD", progress, credentials, latest or not commit)[0]


def commit_of(
    git: str, commit: str, progress: Progress | None = None, credentials: str = "", latest: bool = False
) -> tuple[Path, str]:
    """As `clone_of`, with the commit's full hash."""
    latest = latest and not _FULL_HASH.fullmatch(commit)
    if found := _found(git, commit, latest):
        return found
    address = _permitted_address(git, commit)
    title = f"Cloning {git}"
    try:
        with only_download_of(str(address), title, progress) as draft:
            if found := _found(git, commit, latest):
                return found
            return _download(address, commit, draft, credentials or _credentials_for(address), title, progress)
    except DownloadError as error:
        raise NotRunnableError(f"The repository {git} cannot be cloned. {error}{_advice(str(error))}") from None


def check_obtainable(git: str, commit: str) -> None:
    """Raises NotRunnableError if the commit is neither here nor to be downloaded. It uses no network."""
    if not _found(git, commit, latest=False):
        _permitted_address(git, commit)


def _found(git: str, commit: str, latest: bool) -> tuple[Path, str] | None:
    own = _own_folder(git)
    address = address_of(git)
    folders = [own] if git and _is_repository(own) and not (address and latest) else []
    if address and folders and not _FULL_HASH.fullmatch(commit) and _is_from_elsewhere(own, address):
        folders = []
    if folder := _file_address(git):
        folders.append(folder)
    elif not latest and (address := _address(git)):
        folders.append(_downloaded_folder(address))
    for folder in filter(_is_repository, folders):
        if full := _resolve(folder, commit):
            return folder, full
    return None


def _own_folder(git: str) -> Path:
    """Where the user may have put a clone."""
    root = Path(os.environ.get(REPOSITORIES_VARIABLE) or data_folder() / "repositories").expanduser()
    return root / Repo.model_construct(git=git, test_command="").folder


def _file_address(git: str) -> Path | None:
    """Members' stored sets may have one, since it once stood for a folder under the repositories."""
    is_open = git.startswith("file:///") and (not serves_members() or is_vouched_for(git))
    return Path(unquote(git.removeprefix("file://"))) if is_open else None


def _downloaded_folder(address: Address) -> Path:
    name = re.sub(r"[^\w.]+", "-", address.path).strip("-.")[-80:]
    return downloads_folder() / "repositories" / f"{name}-{digest(str(address))}.git"


def _is_repository(folder: Path) -> bool:
    return os.path.exists(folder / ".git") or os.path.exists(folder / "HEAD")  # noqa: PTH110 (any path may be given)


def _is_from_elsewhere(folder: Path, address: Address) -> bool:
    """The folder is named after an owner and a name, which another host may have too."""
    urls = checkouts.git(folder, "remote", "--verbose")
    hosts = set(re.findall(r"\t(?:\w+://)?(?:[^/\s]*@)?([\w.-]+)[:/](?!/)", urls.lower()))
    return bool(hosts) and re.sub(r"^.*[/@]|:\d+$", "", address.site) not in hosts


def _resolve(folder: Path, commit: str) -> str:
    with suppress(NotRunnableError):
        if _FULL_HASH.fullmatch(commit):
            return _remembered_commit(folder, commit, folder.stat().st_ctime_ns)
        return _commit(folder, commit)
    return ""


def _commit(folder: Path, commit: str) -> str:
    return checkouts.git(folder, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}").strip()


@lru_cache(maxsize=2**14)
def _remembered_commit(folder: Path, commit: str, _changed: int) -> str:
    return _commit(folder, commit)


def _address(git: str) -> Address | None:
    if not is_name(git):
        return address_of(git)
    mirror = (os.environ.get(MIRROR_VARIABLE) or GITHUB).rstrip("/")
    if mirror.startswith(("/", "file:///")):
        return Address(f"{mirror}/{git}", mirror, git.removesuffix(".git"))
    if not (address := address_of(f"{mirror}{'' if mirror.endswith(':') else '/'}{git}")):
        raise NotRunnableError(f"{MIRROR_VARIABLE} must be a folder, or an address without a password: {GITHUB}")
    return address


def _permitted_address(git: str, commit: str) -> Address:
    if reason := why_malformed(git):
        raise NotRunnableError(reason)
    if not (address := _address(git)):
        folder = _file_address(git) or _own_folder(git)
        if git and _is_repository(folder):
            raise NotRunnableError(f"{folder} has no commit {commit!r}. Fetch it.")
        raise NotRunnableError(f"The repository {git or 'of this task'} is missing. Clone it into {folder}.")
    if not re.fullmatch(r"\w[\w./~^-]*", commit):
        raise NotRunnableError(f"{commit!r} is no commit, branch or tag of {git}. Name one.")
    is_open = not serves_members() or is_vouched_for(address.site if address.is_http else str(address))
    if not is_open and (reason := why_forbidden(git)):
        raise NotRunnableError(f"The repository {git} is missing, and is not cloned. {reason}")
    return address


def _credentials_for(address: Address) -> str:
    known = ((git, secret) for by_address in _credentials[::-1] for git, secret in by_address.items())
    return next((secret for git, secret in known if str(_address(git)) == str(address)), "")


def _download(
    address: Address, commit: str, draft: Path, credentials: str, title: str, progress: Progress | None
) -> tuple[Path, str]:
    folder, attempt = _downloaded_folder(address), f"{address} {digest(credentials)}"
    transfer = partial(_transfer, address, draft, credentials, title, progress)
    if is_new := not folder.exists():
        with remembering_failure(attempt, address.site):
            transfer("clone", "--bare", "--no-local", "--template=", "--origin=origin", "--", address.url, "clone")
            folder.parent.mkdir(exist_ok=True)
            (draft / "clone").rename(folder)
    fetch = partial(_fetch, transfer, folder, address)
    with remembering_failure(f"{attempt} {commit}", address.site):
        if not is_new:
            with remembering_failure(attempt, address.site):
                fetch(*_BRANCHES_AND_TAGS)
        if not _resolve(folder, commit) and _FULL_HASH.fullmatch(commit):  # On no branch, as a pull request's may be.
            try:
                fetch(f"{commit}:refs/fetched/{commit}")
            except DownloadError as error:
                if not re.search("not our ref|unadvertised object|Unable to find", str(error)):
                    raise
        if not (full := _resolve(folder, commit)):
            raise DownloadError(f"It has no commit {commit!r}.")
    return folder, full


def _fetch(transfer: "partial[None]", folder: Path, address: Address, *refspecs: str) -> None:
    try:
        transfer("fetch", "--prune", "--no-recurse-submodules", "--", address.url, *refspecs, folder=folder)
    finally:
        for unfinished in folder.glob("objects/pack/tmp_*"):
            unfinished.unlink(missing_ok=True)


def _transfer(
    address: Address,
    draft: Path,
    credentials: str,
    title: str,
    progress: Progress | None,
    verb: str,
    *arguments: str,
    folder: Path | None = None,
) -> None:
    settings = ["gc.auto=0", "maintenance.auto=false", "fetch.unpackLimit=1", f"core.hooksPath={os.devnull}"]
    variables = {name: text for name, text in os.environ.items() if not _OTHER_REPOSITORY_VARIABLE.fullmatch(name)}
    user, _, token = credentials.strip().partition(":") if ":" in credentials else ("", "", credentials.strip())
    if address.is_http and (token or serves_members()):
        variables = {name: text for name, text in variables.items() if _NETWORK_VARIABLE.fullmatch(name)}
        variables |= {"HOME": str(draft), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        # The public hosts redirect a renamed repository within themselves. Another host might point anywhere.
        settings.append(f"http.followRedirects={'initial' if address.site in PUBLIC_SITES else 'false'}")
    if address.is_http and token:
        if re.search(r"[\0-\x1f]", user + token):
            raise DownloadError("The token has a line break in it. Paste it again.")
        settings.append(f"credential.{address.site}.helper={_HELPER}")
        variables |= {"RANKWISE_USER": user or "x-token-auth", "RANKWISE_TOKEN": token}
    options = [f"--git-dir={folder}"] if folder else []
    options += [part for setting in settings for part in ("-c", setting)]
    command = ["git", *options, verb, "--progress", *arguments]
    variables |= _NO_PROMPTS | {"LC_ALL": "C"}
    Transfer(title, command, variables, draft, STALL_SECONDS, secret=token).run(progress)


def _advice(cause: str) -> str:
    if re.search("(?i)could not read (Username|Password)|Authentication failed|error: 40[13]", cause):
        give = "give a token that may read it" if serves_members() else "let git sign in to it without a prompt"
        return f" Check the address, and if the repository is private, {give}."
    if re.search(r"error: 30\d", cause):
        return ' Give the address that it redirects to, which often ends in ".git".'
    return ""
