"""TRL's real trainer on a tiny model. Run as a module, it is one process of a distributed run."""

import json
import sys
from pathlib import Path

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

import rankwise
from rankwise.adapters.trl import use_gagar
from rankwise.client.lines import Line, Opened

CLEAN = "def add(a, b):\n    return a + b\n"
NOISY = 'def add(a, b):\n    print("DEBUG", a, b)\n    return a + b\n'
WRONG = "def add(a, b):\n    return a * b\n"


class Watched(GRPOTrainer):
    """A user's subclass. It notes the advantage with which each rollout reaches the loss."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.trained = {}

    def compute_loss(self, model, inputs, *args, **kwargs):
        if model.training:
            for ids, mask, advantage in zip(
                inputs["completion_ids"], inputs["completion_mask"], inputs["advantages"], strict=True
            ):
                self.trained[key_of(ids[mask.bool()].tolist())] = advantage.tolist()
        return super().compute_loss(model, inputs, *args, **kwargs)


class Judge:
    """A random model writes no code, so the tokens that it sampled pick one of three solutions."""

    __name__ = "tests"

    def __init__(self):
        self.batches = []

    def __call__(self, completion_ids, completions, **_):
        self.batches.append(
            [(key_of(ids), code_of(text)) for ids, text in zip(completion_ids, completions, strict=True)]
        )
        return [float(code != WRONG) for _, code in self.batches[-1]]


def key_of(ids):
    return " ".join(map(str, ids))


def code_of(completion):
    text = completion if isinstance(completion, str) else completion[-1]["content"]
    return [CLEAN, NOISY, WRONG][sum(text.encode()) % 3]


def diff_of(code):
    lines = code.splitlines(keepends=True)
    return f"--- /dev/null\n+++ b/calc.py\n@@ -0,0 +1,{len(lines)} @@\n" + "".join(f"+{line}" for line in lines)


def patch_of(rollout):
    return diff_of(code_of(rollout.completion))


def expected_of(rollouts, size):
    """`rankwise.rank`'s advantage for each of a Judge's rollouts, and plain GRPO's, by key."""
    ours, plain = {}, {}
    for start in range(0, len(rollouts), size):
        keys, codes = zip(*rollouts[start : start + size], strict=True)
        rewards = [float(code != WRONG) for code in codes]
        ranked = rankwise.rank([rankwise.Candidate(*one) for one in zip(rewards, map(diff_of, codes), strict=True)])
        ours |= zip(keys, ranked.advantages, strict=True)
        plain |= {key: reward - sum(rewards) / size for key, reward in zip(keys, rewards, strict=True)}
    return ours, plain


def tasks(count=8, chat=True):
    asks = [f"Report {number}: add() should return the sum." for number in range(count)]
    prompts = [[{"role": "user", "content": ask}] for ask in asks] if chat else asks
    return Dataset.from_dict({"prompt": prompts, "task_id": [f"add-{number}" for number in range(count)]})


def trainer_of(model, folder, rewards, kind=Watched, data=None, given=None, **settings):
    """`given` has more arguments for the trainer, and `settings` are TRL's."""
    defaults = {
        "max_steps": 2,
        "per_device_train_batch_size": 8,
        "num_generations": 4,
        "max_completion_length": 6,
        "learning_rate": 1e-3,
        "logging_steps": 1,
        "save_strategy": "no",
        "disable_tqdm": True,
        "use_cpu": True,
        "bf16": False,
        "report_to": "none",
    }
    args = GRPOConfig(output_dir=str(folder), **defaults | settings)
    return kind(model, rewards, args, train_dataset=data or tasks(), **given or {})


def streams_in(folder):
    """What each process logged, oldest first: its first line, and the events after it."""
    files = [path.read_text().splitlines() for path in Path(folder).rglob("*.jsonl")]
    streams = [
        (Opened.model_validate_json(first), [Line.model_validate_json(line).body for line in rest])
        for first, *rest in files
    ]
    return sorted(streams, key=lambda stream: stream[0].time)


def _fail(*_):
    raise ValueError("no patch today")


def main(model, folder, refusing_url):
    """Each process has 6 rollouts of three groups of 4, so the second group lies across both."""
    judge, sizes = Judge(), {"per_device_train_batch_size": 6, "ddp_backend": "gloo"}
    trainer = trainer_of(model, f"{folder}/out", judge, max_steps=3, **sizes)
    use_gagar(trainer, patch=patch_of)
    trainer.train()
    process = trainer.accelerator.process_index
    result = {"batches": judge.batches, "trained": trainer.trained, "faults": []}

    grader = {"grader": "judge", "base_url": refusing_url}
    for options in (grader | {"patch": patch_of}, {"patch": _fail if process else patch_of}):
        trainer = trainer_of(model, f"{folder}/out", Judge(), **sizes)
        use_gagar(trainer, **options)
        try:
            trainer.train()
        except Exception as error:
            result["faults"].append(f"{type(error).__name__}: {error}")
    Path(folder, f"{process}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
