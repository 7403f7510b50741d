"""Whole runs of a tiny model that sample ahead, use vLLM, mix task sets or have several processes."""

import asyncio
import threading
import time
from statistics import fmean

import pytest
import torch

from tests.runs import bodies, curve, launch, weights
from tests.tiny import tiny_run, tiny_task
from tests.trainer.run.gains import CLEAR_GAIN, gain
from tests.vllm import ScriptedVllm, scripted_python
from trainer.learning.checkpoints import latest_checkpoint
from trainer.learning.learner import Learner
from trainer.rollouts.groups import GroupMaker
from trainer.run import control
from trainer.run.attempt import run_attempt
from trainer.run.vllm_addresses import VLLM_URL_VARIABLE
from trainer.sampling.local import LocalSampler
from trainer.tasks import dump_tasks
from workers.errors import ServiceError
from workers.vllm_servers import PYTHON_VARIABLE

pytestmark = pytest.mark.slow

AHEAD = {"deterministic": False, "sampling": {"max_staleness": 2}}


def ages(folder):
    trained = [body for body in bodies(folder, "group") if body.use == "trained"]
    return [body.step - 1 - rollout.policy_version for body in trained for rollout in body.group.rollouts]


def test_an_asynchronous_run_learns_and_its_stamps_are_never_newer_than_the_weights(tmp_path, warm_run, monkeypatch):
    loads, sample, load, seen = [], GroupMaker.make, LocalSampler.load, []

    async def loading(sampler, learner):
        await load(sampler, learner)
        loads.append(None)

    async def sampling(maker, item, size, seed, version, *rest, **named):
        seen.append(len(loads) - 1 - version)
        await asyncio.sleep(seed % 5 == 0 and 0.5)  # Some groups are slow.
        return await sample(maker, item, size, seed, version, *rest, **named)

    monkeypatch.setattr(LocalSampler, "load", loading)
    monkeypatch.setattr(GroupMaker, "make", sampling)
    config = warm_run(steps=10, update={"learning_rate": 3e-4}, evaluation={"samples": 48}, **AHEAD)
    assert run_attempt(config, tmp_path).status == "finished"

    assert min(seen) >= 0
    assert (min(ages(tmp_path)), max(ages(tmp_path))) == (0, 2)
    assert max(curve(tmp_path, "policy/age_max").values()) == 2
    assert curve(tmp_path, "eval/pass_rate")[10] > curve(tmp_path, "eval/pass_rate")[0]


def test_a_run_learns_with_steered_bounds_and_tasks_drawn_by_difficulty(tmp_path, warm_run, warm_model):
    steering = {"steer_bounds": True, "entropy_min": 5, "entropy_max": 6, "steering_step": 0.25, "minibatches": 2}
    update = steering | {"tightest_ratio_min": 0.98, "learning_rate": 4e-4}
    config = warm_run(steps=4, update=update, sampling={"group_size": 16}, evaluation={"samples": 1})
    assert run_attempt(config.changed(tasks={"candidates": 3}), tmp_path).status == "finished"

    assert gain(warm_model, tmp_path) > CLEAR_GAIN
    bounds = curve(tmp_path, "policy/negative_ratio_min")
    assert (bounds[2], bounds[4]) == pytest.approx((0.44272, 0.98), abs=1e-5)
    assert max(curve(tmp_path, "policy/masked_share").values()) > 0
    assert latest_checkpoint(tmp_path / "checkpoints").state.progress.mix[config.tasks.train[0]].passed_over > 0
    assert all(curve(tmp_path, f"draws/{key}") for key in ("rollouts_per_kept_group", "rollouts_saved"))


def test_sampling_goes_on_during_an_update_which_a_stop_lets_finish(tmp_path, warm_run, monkeypatch):
    update, sample, sampled, overlapped = Learner.update, LocalSampler.sample, threading.Event(), []

    async def sampling(sampler, request):
        sampled.set()
        return await sample(sampler, request)

    def updating(learner, *arguments):
        sampled.clear()
        overlapped.append(sampled.wait(20))
        control.send(tmp_path, control.Request(attempt=1, command="stop"))
        time.sleep(3 * control.POLL_SECONDS)
        return update(learner, *arguments)

    monkeypatch.setattr(LocalSampler, "sample", sampling)
    monkeypatch.setattr(Learner, "update", updating)
    config = warm_run(steps=30, deterministic=False, sampling={"max_staleness": 16, "concurrent_rollouts": 32})
    ended = run_attempt(config, tmp_path)
    assert (overlapped, ended.status, ended.step, bodies(tmp_path, "saved")[-1].step) == ([True], "stopped", 1, 1)


@pytest.mark.parametrize("kind", ["lora", "full"])
def test_a_server_that_loses_the_weights_stops_the_run_with_a_checkpoint(tmp_path, warm_run, monkeypatch, kind):
    config = warm_run(model={"weights": kind}, steps=6, update={"learning_rate": 3e-3}, sampling={"max_gap": 0.002})
    with ScriptedVllm(config.model.name) as server:
        server.loses_weights = True
        monkeypatch.setenv(VLLM_URL_VARIABLE, server.address.url)
        ended = run_attempt(config.changed(evaluation={"samples": 1}), tmp_path)
    assert (ended.status, ended.step, bodies(tmp_path, "saved")[-1].step) == ("failed", 1, 1)
    assert "has lost the latest weights" in ended.cause


def test_a_run_that_asks_for_vllm_never_samples_locally(tmp_path, warm_run):
    assert VLLM_URL_VARIABLE in run_attempt(warm_run(sampling={"sampler": "vllm"}), tmp_path).cause


@pytest.mark.parametrize(("kind", "strategy"), [("lora", "fsdp2"), ("full", "ddp")])
def test_two_processes_train_ahead_through_a_server_that_is_started_for_them(
    tmp_path, warm_run, monkeypatch, kind, strategy
):
    monkeypatch.setenv(PYTHON_VARIABLE, scripted_python(tmp_path))
    config = warm_run(model={"weights": kind}, parallel={"processes": 2, "strategy": strategy}, **AHEAD)
    assert launch(config.changed(sampling={"sampler": "vllm"}), tmp_path).status == "finished"
    assert any(f"2 processes with {strategy.upper()}" in body.message for body in bodies(tmp_path, "logged"))
    assert curve(tmp_path, "policy/sampler_gap")[1] < 1e-4
    assert 0 < curve(tmp_path, "policy/entropy")[3] < 2
    assert 0 < max(ages(tmp_path)) <= 2
    assert not (tmp_path / "sampler").exists()


def test_two_processes_resume_their_checkpoint_to_the_weights_of_an_unbroken_run(tmp_path, warm_run):
    config = warm_run(
        parallel={"processes": 2, "strategy": "fsdp2"},
        update={"micro_batch_tokens": 150},
        model={"precision": "bfloat16"},
    )
    launch(config, tmp_path / "unbroken")
    launch(config.changed(steps=1), tmp_path / "resumed")
    assert launch(config, tmp_path / "resumed").step == 3
    torch.testing.assert_close(weights(tmp_path / "resumed"), weights(tmp_path / "unbroken"), rtol=0, atol=0)


def test_two_processes_match_one_with_turn_credit_replay_and_steered_bounds(tmp_path, warm_run):
    steering = {"steer_bounds": True, "entropy_min": 5, "entropy_max": 6, "steering_step": 0.25, "minibatches": 2}
    config = warm_run(steps=2, credit={"mode": "roles"}, sampling={"top_k": 5}, update=steering)
    assert run_attempt(config, tmp_path / "one").status == "finished"
    assert launch(config.changed(parallel={"processes": 2}), tmp_path / "two").status == "finished"
    for key in ("policy/grad_norm", "policy/entropy", "policy/negative_ratio_min"):
        assert curve(tmp_path / "two", key) == pytest.approx(curve(tmp_path / "one", key), rel=1e-3)
    assert curve(tmp_path / "two", "policy/grad_norm")[1] > 0


def test_a_failure_in_the_main_process_ends_the_others(tmp_path, warm_run):
    ended = launch(warm_run(parallel={"processes": 2}, sampling={"max_gap": 1e-12}), tmp_path)
    assert "sampling.max_gap" in ended.cause


def test_a_server_that_dies_at_its_start_is_reported_with_its_last_words(tmp_path, warm_run, monkeypatch):
    (program := tmp_path / "python").write_text("#!/bin/sh\necho No available memory for the cache blocks\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv(PYTHON_VARIABLE, str(program))
    with pytest.raises(ServiceError, match=r"(?s)The vLLM server stopped unexpectedly.*No available memory"):
        launch(warm_run(sampling={"sampler": "vllm"}), tmp_path)


def test_each_task_set_has_its_curves_and_penalties_reach_the_update(tmp_path, warm_run):
    (other := tmp_path / "other.jsonl").write_text(dump_tasks([tiny_task(number) for number in range(20, 28)]))
    config = warm_run(steps=4, penalties={"length": True, "length_pass_rate": 0, "segments": True})
    names = [*config.tasks.train, str(other)]
    config = config.changed(tasks={"train": names}, update={"kl_weight": 0.1, "minibatches": 2, "objective": "ppo"})
    assert run_attempt(config, tmp_path).status == "finished"

    for name in names:
        for step, reward in curve(tmp_path, f"source_reward/{name}").items():
            groups = [b.group for b in bodies(tmp_path, "group") if b.step == step and b.use != "evaluation"]
            assert reward == fmean(one.passed for group in groups if group.source == name for one in group.rollouts)
        assert sum(curve(tmp_path, f"source_groups/{name}").values()) > 0
        assert list(curve(tmp_path, f"source_pass_rate/{name}")) == [0, 4]
    assert max(curve(tmp_path, "credit/length_penalty_mean").values()) > 0
    assert curve(tmp_path, "policy/kl")[4] > 0


@pytest.mark.parametrize(("halt", "status"), control.HALTS.items())
def test_a_run_that_waits_for_its_first_node_can_be_halted(tmp_path, monkeypatch, halt, status):
    async def without_a_node(assembly):
        control.send(tmp_path, control.Request(attempt=1, command=halt))
        await asyncio.sleep(60)

    monkeypatch.setattr("trainer.run.assembly.Assembly._machines", without_a_node)
    ended = run_attempt(tiny_run(tmp_path, deterministic=False, rollouts={"ray": "auto"}), tmp_path)
    assert (ended.status, ended.step) == (status, 0)


def test_a_stop_while_weights_are_written_for_vllm_is_not_lost(tmp_path, warm_run, monkeypatch):
    config, publish = warm_run(), Learner.publish

    def publishing(learner, folder):
        control.send(tmp_path, control.Request(attempt=1, command="stop"))
        time.sleep(3 * control.POLL_SECONDS)
        publish(learner, folder)

    monkeypatch.setattr(Learner, "publish", publishing)
    with ScriptedVllm(config.model.name) as server:
        monkeypatch.setenv(VLLM_URL_VARIABLE, server.address.url)
        assert (run_attempt(config, tmp_path).status, server.requests) == ("stopped", [])
