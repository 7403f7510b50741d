import json
import math
import os
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch

from benchmarks.gpu import learning, sampling, twins
from benchmarks.gpu.__main__ import main
from benchmarks.gpu.checks import CHECKS
from benchmarks.gpu.isolation import run_checks
from benchmarks.gpu.models import Bench
from benchmarks.gpu.results import Figure, Result, SkippedError
from trainer.learning import loss
from trainer.learning.masks import Masks
from trainer.learning.optimizer import Optimizer
from trainer.model import adapters, tree_attention
from trainer.model.stacks import Stack
from trainer.model.trees import Block, KeyValueCache
from trainer.sampling.local import LocalSampler
from workers.vllm_servers import PYTHON_VARIABLE

pytestmark = pytest.mark.slow


def test_every_check_passes_on_a_cpu_and_what_is_not_installed_is_named():
    command = [sys.executable, "-m", "benchmarks.gpu", "--device=cpu", "--json"]
    ran = subprocess.run(command, capture_output=True, text=True, env=os.environ | {PYTHON_VARIABLE: ""})
    assert ran.returncode == 0, ran.stdout + ran.stderr
    results = json.loads(ran.stdout)["results"]
    assert [result["check"] for result in results] == list(CHECKS)
    for result in results:
        may_skip = result["check"].startswith(("vllm", "trl")) and "is not installed" in result["cause"]
        assert may_skip or (result["status"] == "passed" and result["figures"])


def misbehave(name):
    yield Figure(name="error", value={"wrong": 2, "nan": math.nan}.get(name, 0), limit=1)
    if name == "raises":
        raise RuntimeError("out of memory")
    if name == "dies":
        os._exit(7)
    if name == "hangs":
        time.sleep(600)
    if name == "absent":
        raise SkippedError("It is not installed.")


def test_no_failure_hides_a_later_check(monkeypatch):
    names = ["wrong", "nan", "raises", "dies", "absent", "sound"]
    monkeypatch.setattr("benchmarks.gpu.isolation.get_context", lambda _: torch.multiprocessing.get_context("fork"))
    results = list(run_checks(misbehave, names, 600))
    assert [result.status for result in results] == [*["failed"] * 4, "skipped", "passed"]
    assert (results[2].cause, len(results[2].figures)) == ("RuntimeError: out of memory", 1)
    assert "status 7" in results[3].cause
    assert [result.cause for result in run_checks(misbehave, ["hangs"], 0.1)] == ["It took over 0.1 s."]


def test_a_failed_check_fails_the_command(monkeypatch, capsys):
    results = [Result.of("trees", [Figure(name="error", value=2, limit=1)]), Result.of("resume", [], "[/lost]")]
    monkeypatch.setattr("benchmarks.gpu.__main__.run_checks", lambda *_: results)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(sys, "argv", ["gpu", "--device=cpu"])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert "Failed: trees, resume." in capsys.readouterr().out


def a_wider_window(bias):
    return lambda block, window, *rest, **more: bias(block, window and window + 1, *rest, **more)


def a_mask_from_the_wrong_corner(attend):
    def broken(queries, seen, block, window):
        return attend(queries, seen, replace(block, positions=block.positions - block.positions[0]), window)

    return broken


def half_the_gradient(forward):
    def broken(*arguments):
        outputs = forward(*arguments)
        return (outputs + outputs.detach()) / 2

    return broken


def a_stronger_adapter(factors):
    return lambda layer: (factors(layer)[0], 1.1 * factors(layer)[1])


def shifted_values(update):
    def broken(cache, layer, nodes, size, fresh):
        return update(cache, layer, nodes, size, torch.stack([fresh[0], fresh[1].roll(1, 1)]))

    return broken


def in_the_wrong_lanes(memory):
    return lambda stack, seen: memory(stack, seen).flip(1)


def only_the_first_weights(load):
    async def broken(sampler, weights):
        if not getattr(sampler, "is_loaded", False):
            await load(sampler, weights)
        sampler.is_loaded = True

    return broken


def a_colder_softmax(logprobs):
    return lambda masks, logits, temperature: logprobs(masks, logits, temperature / 2)


def decode(bench):
    return sampling.local_gaps(bench, "sharp", "lora", "bfloat16")


def in_bfloat16(weights):
    return lambda bench: twins.compare(bench, weights, ["bfloat16"])


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench("cpu", tmp_path_factory.mktemp("bench"))


@pytest.mark.parametrize(
    ("owner", "name", "damage", "check"),
    [
        (Block, "bias", a_wider_window, in_bfloat16("full")),
        (tree_attention, "_causal_attention", a_mask_from_the_wrong_corner, in_bfloat16("full")),
        (loss, "_by_frozen_head", half_the_gradient, in_bfloat16("lora")),
        (adapters, "_factors", a_stronger_adapter, in_bfloat16("lora")),
        (KeyValueCache, "update", shifted_values, decode),
        (Stack, "memory", in_the_wrong_lanes, sampling.check_decoder),
        (LocalSampler, "load", only_the_first_weights, decode),
        (Masks, "logprobs", a_colder_softmax, sampling.replayed_gaps),
        (Optimizer, "restore", lambda _: lambda *_: None, learning.check_resume),
    ],
    ids=["window", "causal mask", "output layer", "adapter", "cache", "stack", "stale weights", "masks", "moments"],
)
def test_a_fast_path_that_is_broken_on_purpose_is_found(bench, monkeypatch, owner, name, damage, check):
    monkeypatch.setattr(owner, name, damage(getattr(owner, name)))
    assert not all(figure.holds for figure in check(bench))
