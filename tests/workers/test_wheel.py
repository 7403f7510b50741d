import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

import rankwise

ROOT = Path(__file__).parents[2]
PLACES = {
    "dashboard": "dashboard",
    "sdk/rankwise": "rankwise",
    "trainer": "trainer",
    "workers": "workers",
    "static": "dashboard/static",
    "templates": "dashboard/templates",
}

# Runs after the README's example, in an environment that has the light package alone.
CHECKS = """
import importlib.util, sys

assert ranked.advantages[0] > ranked.advantages[1] > 0 > ranked.advantages[2], ranked
assert not any(map(importlib.util.find_spec, ["torch", "django", "celery", "numpy", "workers"]))
assert "openai" not in sys.modules
"""
# Other tests run these on the versions that the application pins.
CHECKS_OF_OLDEST = """
hosted = rankwise.rank(group, grader="judge", base_url=sys.argv[1])
assert hosted.ranks == [1, 1, None], hosted

row = {"text": "Double it.", "task_id": 1, "code": "def f(x): return 2 * x", "test_list": ["assert f(2) == 4"]}
replies = [rankwise.Candidate(1, completion=f"def f(x): return {result}") for result in ("x + x", "x * x")]
run = rankwise.rank(replies, task=row)
assert run.findings[1][0].counterexample, run
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stderr


def packed_in(wheel):
    with zipfile.ZipFile(wheel) as opened:
        return {name for name in opened.namelist() if ".dist-info/" not in name}


def sources_in(*folders):
    return {
        f"{PLACES[folder]}/{path.relative_to(ROOT / folder)}"
        for folder in folders
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.mark.slow
def test_the_wheel_holds_every_source_file_template_and_preset_and_nothing_else(tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    packed = packed_in(next(tmp_path.glob("*.whl")))

    assert packed == sources_in(*PLACES)
    assert {"dashboard/templates/base.html", "trainer/presets/demo.toml", "workers/accelerate.yaml"} <= packed
    assert any(name.startswith("trainer/verification/inside/") for name in packed)


def run_example(folder, python, requirements, checks, *arguments):
    """In a new environment, beside a trainer.py of the user's own."""
    run(find_uv_bin(), "venv", "--python", python, folder / "venv")
    run(find_uv_bin(), "pip", "install", "--python", folder / "venv", *requirements, cwd=folder)
    readmes = (ROOT / "README.md").read_text() + (ROOT / "sdk" / "README.md").read_text()
    examples = dict.fromkeys(re.findall(r"```python\n((?:(?!```).)*rankwise\.rank\(.*?)```", readmes, re.DOTALL))
    (folder / "trainer.py").write_text("raise SystemExit('the wrong trainer')\n")
    (folder / "example.py").write_text("".join(examples) + checks)
    variables = {"PYTHONPATH": str(folder), "RANKWISE_PROGRAM": str(Path(sys.executable).with_name("rankwise"))}
    run(folder / "venv/bin/python", "example.py", *arguments, cwd=folder, env=os.environ | variables)


def oldest_python():
    """Python 3.10, if the machine has it."""
    command = [find_uv_bin(), "python", "find", "--system", "--no-project", "3.10"]
    found = subprocess.run(command, env=os.environ | {"PYENV_VERSION": "3.10"}, capture_output=True, check=False)
    return found.stdout.decode().strip() or sys.executable


@pytest.mark.slow
def test_the_light_wheel_is_built_from_its_sdist_installs_alone_and_runs_the_readmes_example(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT / "sdk")
    (wheel,) = tmp_path.glob("*.whl")
    assert packed_in(wheel) == sources_in("sdk/rankwise")
    run_example(tmp_path, sys.executable, [wheel], CHECKS)


@pytest.mark.slow
def test_from_git_and_on_its_oldest_dependencies_the_light_package_ranks_in_every_way(tmp_path, endpoint):
    clone = tmp_path / "clone"
    shutil.copytree(ROOT / "sdk", clone / "sdk", ignore=shutil.ignore_patterns("__pycache__"))
    for command in ("init", "add sdk", "-c user.name=test -c user.email=test@localhost commit -m Start"):
        run("git", *command.split(), cwd=clone)
    oldest = ["--resolution=lowest-direct", "-r", clone / "sdk" / "pyproject.toml"]
    requirements = [f"git+file://{clone}#subdirectory=sdk", *oldest]
    run_example(tmp_path, oldest_python(), requirements, CHECKS + CHECKS_OF_OLDEST, endpoint.url)


def test_the_application_holds_all_that_the_light_package_declares():
    whole, light = (tomllib.loads((path / "pyproject.toml").read_text())["project"] for path in (ROOT, ROOT / "sdk"))
    ranges = {one.name: one.specifier for one in map(Requirement, light["dependencies"])}
    pins = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", (ROOT / "constraints.txt").read_text()))

    assert (whole["version"], light["version"]) == (rankwise.__version__,) * 2
    assert ranges.keys() <= {Requirement(one).name for one in whole["dependencies"]}
    assert [name for name, allowed in ranges.items() if pins[name] not in allowed] == []
    assert light["entry-points"].items() <= whole["entry-points"].items()
    assert (ROOT / "sdk" / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
