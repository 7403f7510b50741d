"""Lets a test script that installs its tools from the network run without one.

It is run once with a network, on the untouched image. What it installed is kept in an image that only tests get.
"""

import re

import uv

from rankwise.records.harbor import TEST_SCRIPT, Folder, PackedFile

FOLDER, _UV = "/.rankwise", "/.rankwise-uv"
VARIABLES = {
    "DEBIAN_FRONTEND": "noninteractive",
    **{f"UV_{kind}_DIR": f"{FOLDER}/{kind.lower()}" for kind in ("CACHE", "PYTHON_INSTALL", "TOOL")},
}
OFFLINE_VARIABLES = {"UV_OFFLINE": "1", "PIP_NO_INDEX": "1", "npm_config_offline": "true", "CARGO_NET_OFFLINE": "true"}
PLACES = re.compile(r"/(usr|s?bin|lib\w*|opt|etc|var/lib/dpkg|\.rankwise)(/|$)|/(root|home/[^/]+)/\.")
NETWORK_FAULT = re.compile(
    r"(?i)temporary failure (in name )?resol|could not resolve|network is unreachable|failed to lookup address"
    r"|name or service not known|network (connectivity is|was) disabled|no matching distribution|EAI_AGAIN|ENOTCACHED"
)

_INSTALLS = re.compile(r"(?m)^[^#\n]*\b(install|uvx|uv +(run|add|sync)|npx|npm +ci|apk +add)\b")
_UV_DOWNLOAD = re.compile(r"\b(curl|wget) [^|\n]*https://astral\.sh/uv/[^|\n]*(?=\|)")
_SYSTEM_PACKAGES = re.compile(r"\b(apt-get|apt|apk|dnf|yum)(?= +(-\S+ +)*(update|install|add)\b)")
# In the place of uv's installer, which cannot be had offline. It gives the script Rankwise's own uv.
_UV_INSTALLER = f"""
programs="${{UV_INSTALL_DIR:-$HOME/.local/bin}}"
mkdir -p "$programs" && cd "$programs" && rm -f uv uvx env
printf '#!/bin/sh\\nexec {_UV} "$@"\\n' > uv
printf '#!/bin/sh\\nexec {_UV} tool uvx "$@"\\n' > uvx
chmod +x uv uvx
echo "export PATH='$programs':\\"\\$PATH\\"" > env
"""
FILES = {"install-uv.sh": PackedFile(text=_UV_INSTALLER)}


def installs_tools(tests: Folder) -> bool:
    return bool(_INSTALLS.search(tests[TEST_SCRIPT].text))


def adapted(tests: Folder, has_network: bool) -> Folder:
    """Offline, the system's packages are there already, and their manager would only wait for its servers."""
    if not (script := tests[TEST_SCRIPT].text):
        return tests
    script = _UV_DOWNLOAD.sub(f"cat {FOLDER}/install-uv.sh ", script)
    return tests | {TEST_SCRIPT: PackedFile(text=script if has_network else _SYSTEM_PACKAGES.sub("true", script))}


def mounts(tests: Folder) -> list[str]:
    return [f"--volume={uv.find_uv_bin()}:{_UV}:ro"] if _UV_DOWNLOAD.search(tests[TEST_SCRIPT].text) else []
