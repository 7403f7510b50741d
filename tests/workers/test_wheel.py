import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PLACES = {
    "dashboard": "dashboard",
    "sdk/rankwise": "rankwise",
    "trainer": "trainer",
    "workers": "workers",
    "static": "dashboard/static",
    "templates": "dashboard/templates",
}


@pytest.mark.slow
def test_the_wheel_holds_every_source_file_template_and_preset_and_nothing_else(tmp_path):
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}

    assert packed == {
        f"{place}/{path.relative_to(ROOT / folder)}"
        for folder, place in PLACES.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {"dashboard/templates/base.html", "trainer/presets/demo.toml", "workers/accelerate.yaml"} <= packed
    assert any(name.startswith("trainer/verification/inside/") for name in packed)
