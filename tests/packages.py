"""The packages that a task with given tests needs, and an index of packages that tests write."""

import os
import zipfile

from rankwise.records import Task
from trainer.environments.packages import requirements_of


def needs(tests="", statement="Mend it.", **fields):
    fields = {"files": {"calc.py": ""}, "reference": {"calc.py": "x = 1\n"}} | fields
    return requirements_of(Task(id="t", statement=statement, hidden_tests={"test_it.py": tests}, **fields))


def use_only(folder, monkeypatch):
    """Makes a new folder all that uv can see."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    folder.mkdir()
    (settings := folder.with_name("uv.toml")).write_text(f"no-index = true\nfind-links = ['{folder}']\n")
    monkeypatch.setenv("UV_CONFIG_FILE", str(settings))
    return folder


def wheel(folder, name, version="1.0", requires=(), files=None):
    about = f"{name}-{version}.dist-info"
    files = {f"{name}.py": f"VERSION = '{version}'\n"} | (files or {})
    files[f"{about}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n" + "".join(
        f"Requires-Dist: {line}\n" for line in requires
    )
    files[f"{about}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{about}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{about}/RECORD"])
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
