import subprocess
import sys
import threading

import pytest

from dashboard.launching.launch import queue_run
from dashboard.runs import lifecycle
from dashboard.runs.models import Run
from tests.gpus import gpus, list_gpus
from tests.workers.harness import eventually
from trainer.config import RunConfig
from trainer.files.configs import presets
from trainer.run.hardware import Machine, Needs, misfit, needs_of
from workers import launch
from workers.gpus import Lease, free_among, leasing, visible_gpus
from workers.vllm_servers import server_command
from workers.worker import Worker


@pytest.fixture(autouse=True)
def four_gpus(tmp_path, monkeypatch):
    list_gpus(4, tmp_path, monkeypatch)


@pytest.mark.parametrize(("visible", "indices"), [("3, 1", "31"), ("GPU-2a,2", "2"), ("", ""), ("-1", "")])
def test_cuda_visible_devices_narrows_the_list(monkeypatch, visible, indices):
    assert visible_gpus() == gpus(4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert "".join(gpu.index for gpu in visible_gpus()) == indices


def test_a_lease_holds_against_other_processes_until_its_holder_dies():
    hold = (
        "from trainer.run.hardware import Needs; from workers.gpus import leasing, visible_gpus\n"
        "with leasing(Needs(learner_gpus=3), visible_gpus()): input('held\\n')"
    )
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with leasing(Needs(learner_gpus=2), gpus(4)) as too_many, leasing(Needs(learner_gpus=1), gpus(4)) as last:
            assert (too_many, last.gpus) == (None, gpus(4)[3:])
        holder.kill()
    assert len(free_among(gpus(4))) == 4


@pytest.mark.parametrize(
    ("changes", "has_vllm", "servers"),
    [
        ({}, False, []),
        ({}, True, ["0", "1"]),
        ({"vllm": {"gpus": 4, "tensor_parallel": 2}}, True, ["23", "45"]),
        ({"vllm": {"endpoint": "running"}}, True, []),
        ({"model": {"precision": "float32"}}, True, []),
        ({"model": {"device": "cpu"}}, True, []),
    ],
)
def test_vllm_is_the_default_with_a_gpu_and_shares_the_learners_unless_it_has_its_own(changes, has_vllm, servers):
    config = RunConfig().changed(parallel={"processes": 2}, **changes)
    needs = needs_of(config, "train", Machine(gpus=gpus(8), has_vllm=has_vllm))
    lease = Lease(needs, gpus(needs.gpus))
    assert ["".join(gpu.index for gpu in server) for server in lease.server_gpus] == servers


def test_a_server_listens_on_loopback_and_gets_a_rank_that_vllm_accepts():
    command = server_command(presets()["gpu-80gb"][1].changed(model={"lora_rank": 20}), 1, gpus(1), shares_gpus=True)
    assert {"--host=127.0.0.1", "--max-lora-rank=32", "--gpu-memory-utilization=0.55"} <= set(command)


def test_runs_share_a_worker_but_no_gpu_and_a_wide_one_is_not_starved(admin, tmp_path, monkeypatch):
    script = (
        "import os, sys, time\n"
        "open(sys.argv[1] + '/gpus', 'w').write(os.environ['CUDA_VISIBLE_DEVICES'] + '.')\n"
        "time.sleep(99)"
    )
    monkeypatch.setattr(launch, "launch_command", lambda _, folder, *rest: [sys.executable, "-c", script, folder])
    monkeypatch.setattr("workers.supervisor.STOP_SECONDS", 0)
    monkeypatch.setattr("workers.supervisor.SHUTDOWN_SECONDS", 0)
    worker, threads = Worker("node", tmp_path), []
    config = RunConfig().changed(sampling={"sampler": "local"})
    sizes = [{"parallel": {"processes": count}} for count in (9, 2, 1, 2, 1)] + [{"model": {"device": "cpu"}}]
    runs = [queue_run("run", config.changed(**size), admin) for size in sizes]

    def deliver_all_twice():
        for run in runs * 2:
            threads.append(threading.Thread(target=worker.train, args=[run.pk]))
            threads[-1].start()
            eventually(lambda run=run: not threads[-1].is_alive() or any(seen(run)))
        return [seen(run) if Run.objects.get(pk=run.pk).status == "running" else None for run in runs]

    def seen(run):
        return "".join(file.read_text() for file in tmp_path.glob(f"{run.uuid}/gpus"))

    try:
        assert deliver_all_twice() == [None, "0,1.", "2.", None, None, "."]
        lifecycle.request_stop(runs[1].pk)
        eventually(lambda: len(free_among(gpus(4))) == 3)
        assert deliver_all_twice() == [None, None, "2.", "0,1.", "3.", "."]
    finally:
        worker.stopping.set()
        for thread in threads:
            thread.join()


def test_a_run_takes_only_gpus_that_are_large_enough():
    mixed = (*gpus(1, memory_mb=24000), *gpus(2)[1:])
    config = presets()["gpu-80gb"][1]
    assert "has no GPU of 75 GB or more" in misfit(config, "train", Machine(gpus=mixed[:1]))
    with leasing(needs_of(config, "train", Machine(gpus=mixed)), mixed) as lease:
        assert lease.gpus == mixed[1:]
