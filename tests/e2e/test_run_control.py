import httpx
import pytest

from tests.tiny import tiny_run
from tests.workers.harness import ENDLESS, alive, eventually


def reaches(api: httpx.Client, path: str, status: str, step: int = 0) -> dict:
    def look() -> dict | None:
        run = api.get(path).json()
        assert run["status"] != "failed", run["cause"]
        return run if run["status"] == status and run["step"] >= step else None

    return eventually(look, seconds=300)


@pytest.mark.slow
def test_a_run_is_paused_resumed_and_stopped_through_the_api(up, tmp_path):
    config = tiny_run(tmp_path, **ENDLESS).model_dump(mode="json")
    with up.api() as api:
        api.post("task-sets", files={"file": ("tiny.jsonl", (tmp_path / "tiny.jsonl").read_bytes())}).raise_for_status()
        path = f"runs/{api.post('runs', json={'name': 'tiny', 'config': config}).raise_for_status().json()['id']}"

        reaches(api, path, "running", step=1)
        api.post(f"{path}/pause").raise_for_status()
        paused = reaches(api, path, "paused")

        api.post(f"{path}/resume").raise_for_status()
        reaches(api, path, "running", step=paused["step"] + 1)
        trainer = up.descendant("-m", "trainer")
        api.post(f"{path}/stop").raise_for_status()
        stopped = reaches(api, path, "stopped")

        (rewards,) = api.get(f"{path}/series", params={"key": "reward/mean"}).json()["series"]
    assert stopped["attempt"] == 2
    assert rewards["steps"] == list(range(1, stopped["step"] + 1))
    eventually(lambda: not alive([trainer]))
