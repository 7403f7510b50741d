"""The adapter inside TRL's real trainer."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
import trl
from peft import LoraConfig
from trl.trainer.async_grpo_trainer import AsyncGRPOTrainer

import rankwise
from rankwise.adapters.trl import use_gagar
from rankwise.adapters.trl.rollouts import without_media
from rankwise.errors import ConfigError
from tests.endpoint import refusal
from tests.sdk.adapters.trl_runs import (
    CLEAN,
    NOISY,
    WRONG,
    Judge,
    Watched,
    diff_of,
    expected_of,
    patch_of,
    streams_in,
    tasks,
    trainer_of,
)
from tests.tiny import tiny_model, tiny_tokenizer

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(autouse=True)
def spool(tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "1")  # TRL then sends no telemetry.
    monkeypatch.setenv("RANKWISE_DIR", str(tmp_path / "spool"))
    monkeypatch.delenv("RANKWISE_URL", raising=False)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield tmp_path / "spool"
    torch.set_num_threads(threads)


def events_of(spool, kind):
    return [event for _, events in streams_in(spool) for event in events if event.type == kind]


def curve(spool, key):
    return {one.step: one.values[key] for one in events_of(spool, "measured") if key in one.values}


def advantages_of(credit, size=4):
    return [credit.shares[str(index)].advantage if str(index) in credit.shares else 0 for index in range(size)]


def said(spool):
    return "\n".join(event.message for event in events_of(spool, "logged"))


def replying(model, folder, replies, rewards, **settings):
    """A trainer for one step on one group, whose rollouts are these replies. One that ends in … is cut off."""
    tokenizer = tiny_tokenizer()
    ids = [tokenizer.encode(reply) + [tokenizer.eos_token_id] * (not reply.endswith("…")) for reply in replies]

    def roll_out(prompts, trainer):
        return {"prompt_ids": [[5, 6]] * len(ids), "completion_ids": ids, "logprobs": None}

    sizes = {"max_steps": 1, "per_device_train_batch_size": len(ids), "num_generations": len(ids)}
    return trainer_of(model, folder, rewards, given={"rollout_func": roll_out}, **sizes | settings)


def paying(name, *rewards):
    def pay(**_):
        return list(rewards)

    pay.__name__ = name
    return pay


def fenced(code, words=""):
    return f"{words}\n```python\n{code}```"


REPLIES = [fenced(CLEAN), fenced(NOISY), fenced(WRONG), fenced(WRONG, "Hm.")]


@pytest.mark.parametrize("chat", [True, False])
def test_the_loss_gets_the_advantages_of_rank(model, tmp_path, spool, chat):
    judge = Judge()
    trainer = trainer_of(model, tmp_path, judge, data=tasks(chat=chat), max_steps=3, log_completions=True)
    use_gagar(trainer, patch=patch_of)
    trainer.train()

    rollouts = [one for batch in judge.batches for one in batch]
    ours, plain = expected_of(rollouts, 4)
    assert trainer.trained == pytest.approx(ours, abs=1e-6)
    assert trainer.trained != pytest.approx(plain, abs=0.01)

    groups = events_of(spool, "group")
    assert [group.step for group in groups] == [1, 1, 2, 2, 3, 3]
    assert [one for group in groups for one in advantages_of(group.credit)] == list(ours.values())
    assert {group.group.task for group in groups} <= set(tasks()["task_id"])
    tables = [pq.read_table(tmp_path / f"completions/completions_{step:05}.parquet") for step in (1, 2, 3)]
    assert [one for table in tables for one in table["advantage"].to_pylist()] == list(ours.values())

    real = {step: sum(code != WRONG for _, code in batch) / 8 for step, batch in enumerate(judge.batches, 1)}
    assert curve(spool, "reward/mean") == curve(spool, "train/rewards/tests/mean") == real
    for key in ("policy/entropy", "length/tokens_mean", "groups/mixed", "time/sampling", "time/updating"):
        assert curve(spool, key).keys() == real.keys()
    assert 'scale_rewards is now "none"' in said(spool)
    assert [(end.status, end.step) for end in events_of(spool, "ended")] == [("finished", 3)]


def test_two_processes_grade_a_split_group_once_and_share_their_faults(model, tmp_path, spool, endpoint):
    endpoint.default = refusal(401, "Wrong key.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    shared = os.environ | group | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "tests.sdk.adapters.trl_runs", model, str(tmp_path), endpoint.url]
    processes = [subprocess.Popen(command, cwd=ROOT, env=shared | {"RANK": n, "LOCAL_RANK": n}) for n in "01"]
    try:
        assert [process.wait(400) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()

    first, second = (json.loads((tmp_path / f"{number}.json").read_text()) for number in (0, 1))
    rollouts = [one for a, b in zip(first["batches"], second["batches"], strict=True) for one in a + b]
    ours, plain = expected_of(rollouts, 4)
    assert first["trained"] | second["trained"] == pytest.approx(ours, abs=1e-6)
    split = [key for index, (key, _) in enumerate(rollouts) if index % 12 // 4 == 1]
    assert max(abs(ours[key] - plain[key]) for key in split) > 0.01
    assert [one for group in events_of(spool, "group") for one in advantages_of(group.credit)] == list(ours.values())

    assert first["faults"][0].startswith("GraderFailingError: The grader cannot work.")
    assert second["faults"][0] == f"TrainingError: Process 0 failed. {first['faults'][0]}"
    assert first["faults"][1] == "TrainingError: Process 1 failed. ValueError: no patch today"
    assert [end.status for end in events_of(spool, "ended")] == ["finished", "failed", "failed"]


def test_a_shadow_ends_with_the_weights_of_plain_trl(model, tmp_path, spool):
    def run(**options):
        judge = Judge()
        trainer = trainer_of(model, tmp_path, judge, max_steps=3)
        if options:
            use_gagar(trainer, **options)
        trainer.train()
        return trainer, torch.cat([weight.flatten() for weight in trainer.model.parameters()]), judge

    plain, weights, _ = run()
    shadow, shadowed, judge = run(shadow=True, patch=patch_of)
    assert torch.equal(shadowed, weights)
    assert shadow.args.to_dict() == plain.args.to_dict()

    groups, (ours, _) = events_of(spool, "group"), expected_of([one for batch in judge.batches for one in batch], 4)
    assert [one for group in groups for one in advantages_of(group.credit)] == [plain.trained[key] for key in ours]
    assert [one for group in groups for one in advantages_of(group.shadow)] == list(ours.values())

    assert torch.equal(run(shadow=True, patch=lambda rollout: 1 / 0)[1], weights)
    assert "Training goes on" in said(spool)
    assert not torch.equal(run(patch=patch_of)[1], weights)


def test_by_default_the_grader_reads_the_code_in_the_reply(model, tmp_path):
    trainer = replying(model, tmp_path, REPLIES, paying("tests", 1, 1, 0, 0))
    use_gagar(trainer)
    trainer.train()
    best, noisy, *failures = sorted(trainer.trained.values(), reverse=True)
    assert best > 0.5 > noisy > 0
    assert (best + noisy, failures) == (pytest.approx(1), [-0.5, -0.5])
    assert "DEBUG" not in tiny_tokenizer().decode(list(map(int, max(trainer.trained, key=trainer.trained.get).split())))


def test_one_reward_function_decides_the_pass_and_all_make_the_reward(model, tmp_path, spool):
    """The third rollout has the highest sum but fails, and nothing scores the fourth."""
    replies = [*REPLIES, fenced(WRONG, "Well.")]
    rewards = [paying("tests", 0.7, 0.7, 0, None, None), paying("style", 0, None, 4, None, 0.2)]
    trainer = replying(model, tmp_path, replies, rewards, reward_weights=[2, 0.5])
    use_gagar(trainer, passed="tests", pass_reward=0.7)
    trainer.train()

    totals, passes = [1.4, 1.4, 2, None, 0.1], [True, True, False, False, False]
    group = [rankwise.Candidate(r, passed=p, completion=c) for r, p, c in zip(totals, passes, replies, strict=True)]
    expected = rankwise.rank(group).advantages
    assert expected[3] == 0
    assert expected[0] > expected[1]
    assert sorted(trainer.trained.values()) == pytest.approx(sorted(expected))
    (logged,) = events_of(spool, "group")
    assert [one.outcome for one in logged.group.rollouts] == ["passed", "passed", "failed", "broken", "failed"]


def test_no_credit_moves_to_or_from_a_rollout_that_is_masked(model, tmp_path, spool):
    replies = [fenced(CLEAN), fenced(NOISY) + "…", fenced(WRONG), fenced(WRONG, "Hm.")]
    trainer = replying(model, tmp_path, replies, paying("tests", 1, 1, 0, 0), mask_truncated_completions=True)
    use_gagar(trainer)
    trainer.train()
    (logged,) = events_of(spool, "group")
    assert advantages_of(logged.credit) == [0.5, 0.5, -0.5, -0.5]
    assert [one.stop_reason == "token_limit" for one in logged.group.rollouts] == [False, True, False, False]


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"gradient_accumulation_steps": 2, "steps_per_generation": 1}, [1, 1, 2, 2, 3, 3, 4, 4]),
        ({"steps_per_generation": 2}, [1, 1, 3, 3]),
        ({"num_iterations": 3}, [1, 4]),
    ],
)
def test_groups_have_the_step_of_trls_own_reward_curve(model, tmp_path, spool, settings, steps):
    judge, lora = Judge(), {"peft_config": LoraConfig(r=2, target_modules="all-linear")}
    trainer = trainer_of(model, tmp_path, judge, given=lora, max_steps=4, per_device_train_batch_size=4, **settings)
    use_gagar(trainer, patch=patch_of)
    trainer.train()
    assert [group.step for group in events_of(spool, "group")] == steps
    assert curve(spool, "reward/pass_rate") == curve(spool, "train/reward")
    assert trainer.trained == pytest.approx(expected_of([one for b in judge.batches for one in b], 4)[0], abs=1e-6)


def test_evaluations_are_held_out_and_join_the_run(model, tmp_path, spool):
    settings = {"eval_strategy": "steps", "eval_steps": 1, "num_generations_eval": 2, "per_device_eval_batch_size": 4}
    trainer = trainer_of(model, tmp_path, Judge(), given={"eval_dataset": tasks(3)}, max_steps=1, **settings)
    use_gagar(trainer, patch=patch_of)
    before = trainer.evaluate({"one": tasks(2), "two": tasks(1)})
    trainer.train()

    held = [group for group in events_of(spool, "group") if group.use == "evaluation"]
    assert [(group.step, len(group.group.rollouts), group.verdict) for group in held] == [
        (step, 2, None) for step in (0, 0, 0, 1, 1, 1)
    ]
    passes = {step: sum(len(group.group.passers) for group in held if group.step == step) for step in (0, 1)}
    assert curve(spool, "eval/pass_rate") == {step: count / 6 for step, count in passes.items()}
    assert "eval_one_loss" in before
    assert len({opened.run for opened, _ in streams_in(spool)}) == 1


def test_a_checkpoint_continues_its_run_and_anything_else_starts_another(model, tmp_path, spool):
    def started(folder):
        trainer = trainer_of(model, tmp_path / folder, Judge(), save_strategy="steps", save_steps=1)
        use_gagar(trainer, patch=patch_of)
        return trainer

    checkpoint, first = str(tmp_path / "a/checkpoint-1"), started("a")
    first.train()
    started("a").train(resume_from_checkpoint=checkpoint)
    started("branch").train(resume_from_checkpoint=checkpoint)
    first.train()

    whole, resumed, branch, again = streams = streams_in(spool)
    assert whole[0].run == resumed[0].run
    assert len({whole[0].run, branch[0].run, again[0].run}) == 3
    assert [(opened.name, opened.from_step) for opened, _ in streams] == [("a", 0), ("", 1), ("branch", 1), ("a", 0)]
    assert {event.step for event in resumed[1] if event.type == "group"} == {2}


class Editor:
    """An environment with one tool."""

    def reset(self, **_):
        self.code = ""
        return " The file is calc.py."

    def write(self, code: str) -> str:
        """Writes calc.py.

        Args:
            code: Its text.
        """
        self.code = code
        return f"Wrote it. The key is {os.environ['OUR_API_KEY']}."

    def get_reward(self):
        return float(self.code != WRONG)


def test_an_environment_gives_the_patch_and_its_tool_calls_are_shown(tmp_path, spool, monkeypatch):
    monkeypatch.setenv("OUR_API_KEY", "a-key-that-a-tool-printed")
    tokenizer = tiny_tokenizer((Path(trl.__file__).parent / "chat_templates/qwen3.jinja").read_text())
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
    model = tiny_model(tmp_path / "model", vocab_size=len(tokenizer), max_position_embeddings=2048)
    codes = [CLEAN, NOISY, WRONG]
    calls = [json.dumps({"name": "write", "arguments": {"code": code}}) for code in codes]
    turns = [[f"<tool_call>\n{call}\n</tool_call>" for call in calls], ["Done."] * 3]
    sampled = [[tokenizer.encode(f"{text}<|im_end|>") for text in turn] for turn in turns]

    class Scripted(Watched):
        script = iter(sampled)

        def _generate_single_turn(self, *_, **__):
            return [list(ids) for ids in next(self.script)], None, None

    given = {"processing_class": tokenizer, "environment_factory": Editor}
    sizes = {"max_steps": 1, "per_device_train_batch_size": 3, "num_generations": 3, "max_completion_length": 500}
    trainer = trainer_of(model, tmp_path, None, Scripted, given=given, **sizes)
    use_gagar(trainer, patch=lambda rollout: diff_of(rollout.environment.code))
    trainer.train()

    expected, _ = expected_of(list(enumerate(codes)), 3)
    assert sorted(trainer.trained.values()) == pytest.approx(sorted(expected.values()))
    (logged,) = events_of(spool, "group")
    assert logged.group.statement.endswith("The file is calc.py.")
    assert [one.length for one in logged.group.rollouts] == [len(a) + len(b) for a, b in zip(*sampled, strict=True)]
    (result,) = logged.group.rollouts[1].turns[0].results
    assert (result.call.arguments, result.output) == ({"code": NOISY}, "Wrote it. The key is <REDACTED>.")


def test_an_image_is_shown_by_its_type_and_never_sent():
    parts = [{"type": "image", "image": object(), "text": None}, {"type": "text", "text": " Draw it.", "image": None}]
    prompt = json.loads(json.dumps(without_media([{"role": "user", "content": parts}])))
    assert rankwise.rank([rankwise.Candidate(0, prompt=prompt)]).group.statement == "[image] Draw it."


def test_secrets_stay_out_of_the_config(model, tmp_path, spool):
    secrets = {"hub_token": "s3cret-a", "vllm_server_base_url": "http://me:s3cret-b@127.0.0.1:1"}
    trainer = trainer_of(model, tmp_path, Judge(), max_steps=1, model_init_kwargs={"token": "s3cret-c"}, **secrets)
    use_gagar(trainer, patch=patch_of)
    trainer.train()
    ((opened, _),) = streams_in(spool)
    assert (opened.trainer, opened.steps, opened.config["trl"]["scale_rewards"]) == ("trl", 1, "none")
    assert not any(b"s3cret" in path.read_bytes() for path in spool.rglob("*") if path.is_file())


class Doubling(Watched):
    def _generate_and_score_completions(self, inputs):
        batch = super()._generate_and_score_completions(inputs)
        return batch | {"advantages": 2 * batch["advantages"]}


class Shaping(Watched):
    def _calculate_rewards(self, *args):
        return 2 * super()._calculate_rewards(*args) - 1


def test_a_subclass_may_shape_rewards_but_its_own_advantages_are_not_overwritten(model, tmp_path, spool):
    judge = Judge()
    trainer = trainer_of(model, tmp_path, judge, Shaping)
    use_gagar(trainer, patch=patch_of)
    trainer.train()
    ours, _ = expected_of([one for batch in judge.batches for one in batch], 4)
    assert trainer.trained == pytest.approx({key: 2 * advantage for key, advantage in ours.items()}, abs=1e-6)

    trainer = trainer_of(model, tmp_path, Judge(), Doubling)
    use_gagar(trainer)
    with pytest.raises(ConfigError, match=r"Doubling's advantages are not .* shadow=True"):
        trainer.train()
    assert [end.status for end in events_of(spool, "ended")] == ["finished", "failed"]


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {}, "several reward functions. Set passed= to one of 'tests', 'style'"),
        ({}, {"passed": "test"}, 'No single one is named "test"'),
        ({}, {"passed": "tests", "shadw": True}, "shadw: .* The options are .*shadow"),
        ({}, {"passed": "tests", "grader": "judge"}, "needs its server"),
        ({"multi_objective_aggregation": "normalize_then_sum"}, {"passed": "tests"}, 'Set it to "sum_then_normalize"'),
    ],
)
def test_what_cannot_work_is_refused_before_training(model, tmp_path, monkeypatch, settings, options, message):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    trainer = trainer_of(model, tmp_path, [paying("tests"), paying("style")], **settings)
    with pytest.raises(ConfigError, match=message):
        use_gagar(trainer, **options)
    assert trainer.scale_rewards == "group"


def test_another_trainer_a_second_call_and_a_missing_column_are_refused_by_name(model, tmp_path):
    with pytest.raises(ConfigError, match="cannot use AsyncGRPOTrainer"):
        use_gagar(AsyncGRPOTrainer.__new__(AsyncGRPOTrainer))
    trainer = trainer_of(model, tmp_path, Judge())
    use_gagar(trainer, task_name="title")
    with pytest.raises(ConfigError, match="already been called"):
        use_gagar(trainer)
    with pytest.raises(ConfigError, match=r'task_name="title" names no column .* It has: prompt, task_id'):
        trainer.train()
