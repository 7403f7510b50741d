"""What a sampler records, against the stock model and against the learner."""

import asyncio
import math
import os
import random
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.gpu.models import Bench, Kind, Weights, new_learner
from benchmarks.gpu.results import Figure, SkippedError
from benchmarks.gpu.twins import FLOAT32_LIMIT, MARGIN, stock_logprobs, stock_model
from trainer.config import RunConfig
from trainer.learning.learner import Learner
from trainer.learning.packing import Example
from trainer.model import stacks
from trainer.model.policy import load_frozen
from trainer.run.hardware import Needs
from trainer.sampling import Family, Options, PolicySampler, Request
from trainer.sampling.local import LocalSampler
from trainer.sampling.vllm import VllmSampler
from workers.gpus import Lease, visible_gpus
from workers.vllm_servers import PYTHON_VARIABLE, start_servers, vllm_python

# One step should move the log-probabilities by far more than rounding does. A wide model moves further at one rate.
_RATES = {"cpu": 3e-3, "cuda": 2e-4}


def check_decoder(bench: Bench) -> Iterator[Figure]:
    """Blocks attend in stacks under the adapter and apart under full weights, so that each way runs."""
    with patch.object(stacks, "_SPARE_WORK", math.inf):
        yield from local_gaps(bench, "sharp", "lora", "float32")
        yield from local_gaps(bench, "sharp", "lora", "bfloat16")
    with patch.object(stacks, "_SPARE_WORK", 0):
        yield from local_gaps(bench, "sharp", "full", "bfloat16")


def check_experts(bench: Bench) -> Iterator[Figure]:
    yield from local_gaps(bench, "experts", "full", "bfloat16")
    yield from replayed_gaps(bench)


def local_gaps(bench: Bench, kind: Kind, weights: Weights, precision: str) -> list[Figure]:
    config = bench.config(kind, weights, precision)
    return asyncio.run(gaps(bench, kind, config, local_sampler(config)))


def replayed_gaps(bench: Bench) -> list[Figure]:
    """With the released recipe's top-k and top-p, and with masks and routes replayed."""
    config = bench.config("experts", "full").changed(sampling={"top_k": 20, "top_p": 0.95, "replay_routing": True})
    return asyncio.run(gaps(bench, "experts", config, local_sampler(config)))


async def gaps(bench: Bench, kind: Kind, config: RunConfig, sampler: PolicySampler) -> list[Figure]:
    """After an update, so that weights or a cache which the sampler failed to renew would show."""
    learner = new_learner(config, bench.adapter(kind) if config.model.weights == "lora" else None)
    await sampler.load(learner)
    learner.imitate([example for group in await _two_turns(bench, sampler) for example in group], _RATES[bench.device])
    await sampler.load(learner)
    groups = await _two_turns(bench, sampler)

    examples = [example for group in groups for example in group]
    truth, plain = _stock_scores(learner, config, examples, bench.folder / "exported")
    recorded = truth.new_tensor([logprob for example in examples for logprob in example.sampler_logprobs])
    limit = max(FLOAT32_LIMIT, MARGIN * (plain - truth).abs().mean().item())
    gap = learner.update(groups, learning_rate=0).sampler_gap
    case = f"{config.model.precision}, {config.model.weights}{', replayed' * config.sampling.keeps_masks}"
    return [
        Figure(name=f"{case}: the sampler's mean error", value=(recorded - truth).abs().mean().item(), limit=limit),
        Figure(name=f"{case}: its gap to the learner", value=gap, limit=limit * 2**0.5),  # Both sides round.
    ]


async def sample_group(
    sampler: PolicySampler, prompts: Sequence[tuple[int, ...]], tokens: int, family: Family
) -> list[Example]:
    """Every other rollout passes, so that each has an advantage."""

    async def one(number: int, prompt: tuple[int, ...]) -> Example:
        turn = await sampler.sample(Request(prompt, tokens, frozenset(), number, family))
        trained = tuple(range(len(prompt), len(prompt) + len(turn.ids)))
        advantages = (number % 2 - 0.5,) * len(trained)
        return Example(prompt + turn.ids, trained, turn.logprobs, advantages, masks=turn.masks, routes=turn.routes)

    return await asyncio.gather(*(one(number, prompt) for number, prompt in enumerate(prompts)))


def local_sampler(config: RunConfig) -> LocalSampler:
    policy = load_frozen(config.model.name, config.model)
    return LocalSampler(policy, config.sampling.temperature, Options.of(config.sampling))


@asynccontextmanager
async def vllm_sampler(bench: Bench, config: RunConfig) -> AsyncIterator[VllmSampler]:
    """On a server that is started as a worker starts it, and shares the learner's GPU."""
    if not vllm_python():
        raise SkippedError(f"vLLM is not installed. Install the vllm extra, or set {PYTHON_VARIABLE}.")
    gpus = () if bench.is_small else visible_gpus()[:1]
    if not (bench.is_small or gpus):
        raise SkippedError("nvidia-smi lists no GPU, so a worker would give vLLM none.")
    torch.cuda.empty_cache()  # vLLM needs the memory that earlier checks have freed.
    (server,) = start_servers(config, Lease(Needs(learner_gpus=len(gpus), servers=1), gpus), bench.folder, os.environ)
    with server:
        connecting = asyncio.create_task(VllmSampler.connect([server.address], config, bench.folder / "sampler"))
        while not (await asyncio.wait([connecting], timeout=0.5))[0]:
            server.ensure_running()
        async with aclosing(connecting.result()) as sampler:
            yield sampler


async def _two_turns(bench: Bench, sampler: PolicySampler) -> list[list[Example]]:
    """The second turn reads the first from the cache. One rollout's output is long enough for a block of its own."""
    draw, tokens = random.Random(0), 6 if bench.is_small else 24

    async def group(prompt: tuple[int, ...], outputs: list[tuple[int, ...]]) -> list[Example]:
        first = await sample_group(sampler, [prompt] * len(outputs), tokens, family := Family())
        prompts = [turn.ids + output for turn, output in zip(first, outputs, strict=True)]
        return [
            replace(
                last,
                trained=turn.trained + last.trained,
                sampler_logprobs=turn.sampler_logprobs + last.sampler_logprobs,
                advantages=turn.advantages + last.advantages,
                masks=turn.masks + last.masks,
            )
            for turn, last in zip(first, await sample_group(sampler, prompts, tokens, family), strict=True)
        ]

    def some(count: int) -> tuple[int, ...]:
        return tuple(draw.choices(bench.vocabulary, k=count))

    lengths = {3: (1, 2, 7, 30), 40 if bench.is_small else 1001: (1, 7, 200)}  # Of each prompt, and of its outputs.
    return await asyncio.gather(*(group(some(prompt), list(map(some, rest))) for prompt, rest in lengths.items()))


@torch.no_grad()
def _stock_scores(learner: Learner, config: RunConfig, examples: list[Example], folder: Path) -> list[torch.Tensor]:
    """Of the learner's weights: in float32, and in the learner's precision."""
    learner.export(folder := folder / config.model.weights)
    name, adapter = (config.model.name, folder) if learner.policy.is_adapted else (str(folder), None)
    scores = []
    for dtype in (torch.float32, learner.policy.dtype):
        model = stock_model(name, adapter, dtype, config.model.device)
        scores.append(torch.cat([stock_logprobs(model, example, dtype) for example in examples]))
    return scores
