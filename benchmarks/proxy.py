"""The time that the policy proxy adds to a turn, with many rollouts in flight.

The proxy is the real one, with a real tokenizer. Its sampler only waits, so whatever a turn takes beyond that wait is
added: HTTP, the protocol, the history, tokenising and recording, and queueing behind other rollouts. The agents run in
a second process and take the three protocols in turn. Each sends its whole history, which grows by real source code.
"""

import argparse
import asyncio
import gc
import json
import multiprocessing
import random
import resource
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, quantiles
from typing import TYPE_CHECKING, Any

import h11
import orjson
from rich import print_json

if TYPE_CHECKING:
    from trainer.sampling import Completion, Request

Json = dict[str, Any]

GROUP_SIZE = 8
PATHS = ("/v1/chat/completions", "/v1/responses", "/v1/messages")
SOURCE = Path(argparse.__file__).read_text()
BASH = {"name": "bash", "description": "Runs a command in the repository."}
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}


@dataclass(frozen=True)
class Workload:
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    rollouts: int = 1000
    turns: int = 12
    wait_seconds: float = 5.0  # For each reply, as at 40 tokens a second.
    reply_chars: int = 800
    prompt_chars: int = 6000
    output_chars: int = 2000


@dataclass
class WaitingSampler:
    reply: "Completion"
    seconds: float

    async def sample(self, request: "Request") -> "Completion":
        await asyncio.sleep(self.seconds)
        return self.reply


def excerpt(chars: int, draw: random.Random) -> str:
    start = draw.randrange(len(SOURCE) - chars)
    return SOURCE[start : start + chars]


def opening(path: str, prompt: str) -> Json:
    history = [{"role": "user", "content": prompt}]
    if path == "/v1/responses":
        return {"input": history, "tools": [BASH | {"type": "function", "parameters": SCHEMA}], "stream": True}
    if path == "/v1/messages":
        return {"messages": history, "tools": [BASH | {"input_schema": SCHEMA}], "max_tokens": 4096}
    return {"messages": history, "tools": [{"type": "function", "function": BASH | {"parameters": SCHEMA}}]}


def go_on(path: str, body: Json, answer: bytes, output: str) -> None:
    """Adds the reply to the history, and the output of its call."""
    if path == "/v1/responses":
        items = orjson.loads(answer.rpartition(b"\ndata: ")[2])["response"]["output"]
        body["input"] += [*items, {"type": "function_call_output", "call_id": items[-1]["call_id"], "output": output}]
    elif path == "/v1/messages":
        blocks = orjson.loads(answer)["content"]
        result = {"type": "tool_result", "tool_use_id": blocks[-1]["id"], "content": output}
        body["messages"] += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    else:
        reply = orjson.loads(answer)["choices"][0]["message"]
        body["messages"] += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": output}]


async def play(socket: Path, key: str, number: int, workload: Workload) -> list[float]:
    """The seconds that each turn of one rollout took."""
    draw, path, seconds = random.Random(number), PATHS[number // GROUP_SIZE % len(PATHS)], []
    body = opening(path, excerpt(workload.prompt_chars, random.Random(f"task {number // GROUP_SIZE}")))
    await asyncio.sleep(draw.uniform(0, workload.wait_seconds))
    reader, writer = await asyncio.open_unix_connection(socket)
    for _ in range(workload.turns):
        http, sent, answer = h11.Connection(h11.CLIENT), orjson.dumps(body), b""
        headers = [("host", "localhost"), ("x-api-key", key), ("content-length", str(len(sent)))]
        head = http.send(h11.Request(method="POST", target=path, headers=headers))
        start = time.perf_counter()
        writer.write(head + sent)
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                http.receive_data(await reader.read(2**16))
            elif isinstance(event, h11.Data):
                answer += event.data
        seconds.append(time.perf_counter() - start)
        try:
            go_on(path, body, answer, excerpt(workload.output_chars, draw))
        except KeyError:
            raise SystemExit(f"{path} gave no tool call: {answer[-500:].decode(errors='replace')}") from None
    writer.close()
    return seconds


def play_all(socket: Path, keys: Sequence[str], workload: Workload) -> list[float]:
    async def together() -> list[list[float]]:
        return await asyncio.gather(*(play(socket, key, number, workload) for number, key in enumerate(keys)))

    return [seconds for rollout in asyncio.run(together()) for seconds in rollout]


async def measure(workload: Workload) -> Json:
    """Imports what the agents' process has no need of."""
    from transformers import AutoTokenizer

    from rankwise.records import Reply, ToolCall
    from trainer.config import AgentConfig
    from trainer.rollouts.proxy import PolicyProxy
    from trainer.rollouts.proxy.exchanges import Call
    from trainer.rollouts.proxy.formatting import plain_call
    from trainer.rollouts.rendering import Chat
    from trainer.sampling import Completion

    tokenizer = AutoTokenizer.from_pretrained(workload.model)
    limits = AgentConfig(max_turns=workload.turns, max_tokens=2**17, max_turn_tokens=4096, max_seconds=3600)
    chat = Chat(tokenizer, frozenset([tokenizer.eos_token_id]), limits)
    sampler = WaitingSampler(Completion((), (), ()), workload.wait_seconds)
    proxy = PolicyProxy(chat, sampler, limits)
    prose, arguments = excerpt(workload.reply_chars, random.Random(0)), {"command": "python -m pytest -q"}
    if proxy.has_tools:
        ids = chat.demonstrated(Reply(text=prose, calls=(ToolCall(name="bash", arguments=arguments),)))
    else:
        ids = chat.demonstrated(Reply(text=f"{prose}\n{plain_call(Call('', 'bash', dict(arguments)))}"))
    sampler.reply = Completion(tuple(ids), (-1.0,) * len(ids), (0.5,) * len(ids))

    with ExitStack() as stack:
        agents = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        seeds = range(workload.rollouts)
        groups = [stack.enter_context(proxy.keys(seeds[start : start + GROUP_SIZE])) for start in seeds[::GROUP_SIZE]]
        accounts = {key: account for group in groups for key, account in group.items()}
        gc.collect()  # Or the imports would decide whether a full collection falls within the run.
        start = time.process_time()
        seconds = await asyncio.wrap_future(agents.submit(play_all, await proxy.socket(), list(accounts), workload))
        cpu_seconds = time.process_time() - start
        await proxy.aclose()

    added = [1000 * (turn - workload.wait_seconds) for turn in seconds]
    percentiles = quantiles(added, n=100, method="inclusive")
    return {
        "added_ms": fmean(added),
        "added_ms_median": percentiles[49],
        "added_ms_p99": percentiles[98],
        "cpu_ms": 1000 * cpu_seconds / len(seconds),
        "slowdown": fmean(seconds) / workload.wait_seconds,
        "turns": len(seconds),
        "turns_per_second": workload.rollouts / fmean(seconds),
        "reply_tokens": len(ids),
        "final_context_tokens": fmean(account.recorder.stored for account in accounts.values()),
        "forks": sum(turn.fork is not None for account in accounts.values() for turn in account.turns),
        "workload": asdict(workload),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.proxy", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the report on one line, without colours")
    for name, default in asdict(Workload()).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default, help=f"({default})")
    settings = vars(parser.parse_args())
    show = print if settings.pop("json") else print_json
    workload = Workload(**settings)
    if workload.rollouts < 2 or workload.turns < 1 or workload.wait_seconds <= 0:
        parser.error("it takes at least 2 rollouts, 1 turn, and a wait above 0")
    if max(workload.reply_chars, workload.prompt_chars, workload.output_chars) >= len(SOURCE):
        parser.error(f"a text must have fewer than {len(SOURCE)} characters")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    show(json.dumps(asyncio.run(measure(workload))))


if __name__ == "__main__":
    main()
