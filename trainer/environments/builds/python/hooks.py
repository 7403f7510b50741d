"""`python -c THIS STEP`, in a sandbox whose folder holds a project in "tree", or its archive. It calls a build backend.

The answer is the last line of its output, as JSON.
"""

import importlib
import json
import os
import re
import shutil
import sys
import tomllib
from functools import reduce
from pathlib import Path
from typing import Any


def answer(step: str) -> object:
    output, tree = Path("wheel").resolve(), Path("tree")
    if not tree.exists():
        shutil.unpack_archive(next(Path().glob("source.*")), "unpacked")
        next(folder for folder in Path("unpacked").iterdir() if folder.is_dir()).rename(tree)
    os.chdir(tree)
    settings = Path("pyproject.toml")
    system = tomllib.loads(settings.read_text()).get("build-system", {}) if settings.exists() else {}
    if step == "declared":
        return [*system.get("requires", ()), *([] if "build-backend" in system else ["setuptools", "wheel"])]
    for tag in Path(".git/refs/tags").rglob("*"):  # setuptools-scm calls git in a way that Landlock does not allow.
        if version := re.search(r"\d+(\.\d+)+((a|b|rc)\d+)?", tag.name):
            os.environ["SETUPTOOLS_SCM_PRETEND_VERSION"] = version[0]
    if Path(".git").exists():
        os.environ.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", "0.1")
    sys.path[:0] = [str(Path(folder).resolve()) for folder in system.get("backend-path", ())]
    module, _, inner = system.get("build-backend", "setuptools.build_meta:__legacy__").partition(":")
    backend: Any = reduce(getattr, filter(None, inner.split(".")), importlib.import_module(module))
    if step == "requires":
        return getattr(backend, "get_requires_for_build_wheel", list)()
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    return [backend.build_wheel(str(output))]


if __name__ == "__main__":
    found = answer(sys.argv[1])
    print("\n" + json.dumps(found), file=sys.__stdout__, flush=True)
    os._exit(0)  # So that no backend prints after it.
