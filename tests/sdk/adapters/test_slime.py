"""The hooks, called with plain objects of the shapes that slime has. test_slime_real.py runs slime itself."""

import importlib
import json
import queue
import shutil
import sys
from argparse import Namespace
from dataclasses import dataclass, field
from enum import Enum
from types import SimpleNamespace

import pytest

from rankwise.adapters import slime
from rankwise.adapters.slime import curves, hooks
from rankwise.adapters.slime.samples import groups_of
from rankwise.adapters.slime.settings import SlimeOptions
from rankwise.candidates import group_of
from rankwise.errors import ConfigError, InputError
from tests.sdk.adapters.slime_batches import CLEAN, PROMPT, SLOPPY, Logged, batch, expected_advantages, for_each_branch


@dataclass
class Sample:
    Status = Enum("Status", {name.upper(): name for name in ("completed", "truncated", "aborted", "failed")})

    reward: object = None
    group_index: int | None = 0
    index: int | None = None
    rollout_id: int | None = None
    prompt: object = PROMPT
    tokens: list = field(default_factory=list)
    response: str = "Done."
    response_length: int = 3
    loss_mask: list | None = None
    remove_sample: bool = False
    status: Status = Status.COMPLETED
    metadata: dict = field(default_factory=dict)

    @property
    def effective_response_length(self):
        return self.response_length if self.loss_mask is None else sum(self.loss_mask)


class Manager:
    """The process of slime's rollout manager."""

    def __init__(self, monkeypatch, folder):
        self.runs, self.sent_to_wandb = folder / "runs", []
        self.hooks = SimpleNamespace(_current_rollout_id=0)
        self.tracking = SimpleNamespace()
        modules = {
            "slime.observability.logging_utils": self.tracking,
            "slime.rollout.sample_hooks": self.hooks,
            "slime.ray.rollout": SimpleNamespace(RolloutManager=SimpleNamespace(__ray_actor_class__=Manager)),
            "slime.utils.misc": SimpleNamespace(load_function={"mine.halved": halved}.get),
        }
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setenv("RANKWISE_DIR", str(self.runs))
        monkeypatch.delenv("RANKWISE_URL", raising=False)
        self.args = arguments(save=str(folder / "checkpoints"), load=str(folder / "checkpoints"))
        self.start()

    def start(self, rollout_id=0):
        self.hooks._current_rollout_id = rollout_id
        self.tracking.log = lambda args, metrics, step_key: self.sent_to_wandb.append(metrics)
        self.tracking.finish_tracking = lambda args: None
        importlib.reload(hooks)

    def step(self, samples=None, **flags):
        vars(self.args).update(flags)
        return slime.gagar(self.args, flat() if samples is None else samples)

    def finish(self):
        self.tracking.finish_tracking(self.args)
        return Logged(self.runs)

    def _post_process_rewards(self, samples):
        return (self.custom_reward_post_process_func or doubled)(self.args, samples)


def doubled(args, samples):
    return [one.reward for one in samples], [2 * one.reward for one in samples]


def halved(args, samples):
    return [one.reward for one in samples], [one.reward / 2 for one in samples]


def arguments(**flags):
    unset = """reward_key wandb_group megatron_config_path normalize_advantages use_opd custom_advantage_function_path
        custom_convert_samples_to_train_data_path custom_megatron_init_path wandb_always_use_train_step"""
    sizes = {"n_samples_per_prompt": 4, "rollout_batch_size": 2, "global_batch_size": 8, "num_rollout": 3}
    others = {"advantage_estimator": "grpo", "custom_config_path": "options.yaml"}
    return Namespace(**dict.fromkeys(unset.split()) | sizes | others | flags)


def flat(branched=True):
    return [sample for group in batch(Sample, branched) for rollout in group for sample in rollout]


def rollout_of(*branches):
    (one,) = groups_of(arguments(), branches, SlimeOptions())
    return group_of(one.group.candidates).rollouts[0]


@pytest.fixture
def manager(monkeypatch, tmp_path):
    manager = Manager(monkeypatch, tmp_path)
    yield manager
    manager.finish()


def test_each_branch_gets_its_rollouts_advantage_and_slime_keeps_the_real_rewards(manager):
    real, advantages = manager.step()

    expected, logged = expected_advantages(), manager.finish()
    assert expected[0][0] > expected[0][1] > 0
    assert advantages == for_each_branch(expected)
    assert real == [sample.reward for sample in flat()]
    assert logged.advantages() == expected
    assert [(one["step"], one["group"]["task"], one["group"]["source"]) for one in logged.groups()] == [
        (1, "calc-0", "sums"),
        (1, "calc-1", "sums"),
    ]
    assert logged.curve("reward/mean") == [(1, 5 / 8)]
    assert [end["status"] for end in logged.of_type("ended")] == ["finished"]


def test_groups_that_slime_filters_out_are_logged_and_count_in_the_mean_reward(manager):
    kept, dropped = [Sample(1, 0), Sample(0, 0)], [[Sample(0, 1, rollout_id=5)] * 2, [Sample(0, 1, rollout_id=6)]]
    slime.log_dropped(manager.args, [kept, dropped], None)
    assert manager.step(kept)[1] == [0.5, -0.5]

    logged = manager.finish()
    assert [len(one["group"]["rollouts"]) for one in logged.groups("dropped")] == [2]
    assert logged.curve("reward/mean") == [(1, 0.25)]


def test_groups_may_be_uneven_and_interleaved(manager):
    samples = [Sample(reward, group) for reward, group in [(1, 7), (0, 3), (0, 7), (1, 3), (0, 7), (0, 7), (1, 9)]]
    assert manager.step(samples)[1] == [0.75, -0.5, -0.25, 0.5, -0.25, -0.25, 0]


def test_without_group_indices_a_full_batch_is_cut_as_slime_cuts_it(manager):
    samples = [Sample(reward, None) for reward in (1, 0, 0, 0, 1, 1, 1, 1)]
    assert manager.step(samples)[1] == [0.75, -0.25, -0.25, -0.25, 0, 0, 0, 0]
    with pytest.raises(InputError, match=r"Set Sample\.group_index"):
        manager.step(samples[1:])
    assert [end["status"] for end in manager.finish().of_type("ended")] == ["failed"]


@pytest.mark.parametrize(
    "left_out",
    [Sample(0.0, remove_sample=True), Sample(0.0, status=Sample.Status.ABORTED), Sample(None), Sample(float("nan"))],
)
def test_a_rollout_that_is_removed_or_has_no_reward_moves_no_other(manager, left_out):
    assert manager.step([Sample(1.0), Sample(0.0), left_out]) == ([1, 0, 0], [0.5, -0.5, 0])


@pytest.mark.parametrize("status", [Sample.Status.TRUNCATED, Sample.Status.FAILED])
def test_a_truncated_or_failed_rollout_counts_with_its_reward(manager, status):
    assert manager.step([Sample(1.0), Sample(0.0, status=status)])[1] == [0.5, -0.5]


def test_a_reward_with_several_keys_needs_reward_key(manager):
    samples = [Sample({"score": 1, "acc": 0}), Sample({"score": -1, "acc": 1})]
    assert manager.step(samples, reward_key="score") == ([1, -1], [1, -1])
    with pytest.raises(ConfigError, match=r"\['score', 'acc'\].*--reward-key"):
        manager.step(samples, reward_key=None)


def test_the_reward_before_shaping_says_who_passed():
    assert rollout_of(Sample(0.8, metadata={"raw_reward": 1})).passed
    assert not rollout_of(Sample(1.1, metadata={"raw_reward": 0})).passed


def test_the_reference_patch_of_a_task_is_not_taken_for_the_agents():
    assert rollout_of(Sample(1, metadata={"patch": CLEAN})).patch == ""


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_metadata_gives_the_task_for_the_sandbox(form):
    row = {"id": "add", "statement": "Add."}
    (one,) = groups_of(arguments(), [Sample(1, metadata={"task_id": 0, "rankwise_task": form(row)})], SlimeOptions())
    assert (one.group.name, one.group.task) == ("0", row)


def test_patch_key_names_the_patch(manager):
    samples = [Sample(1, metadata={"diff": SLOPPY}), Sample(1, metadata={"diff": CLEAN.encode()}), Sample(0)]
    sloppy, clean, _ = manager.step(samples, rankwise={"patch_key": "diff"})[1]
    assert clean > sloppy


def test_code_in_a_reply_is_graded_although_a_stop_token_follows_it(manager):
    codes = ['def add(a, b):\n    print("DEBUG", a)\n    return a + b\n', "def add(a, b):\n    return a + b\n"]
    samples = [*(Sample(1, response=f"```python\n{code}```<|im_end|>") for code in codes), Sample(0)]
    noisy, clean, _ = manager.step(samples)[1]
    assert clean > noisy


@pytest.mark.parametrize(("rewards", "option", "real"), [([1 / 3] * 3, "split", 1), ([0.5] * 2, "whole", 0.5)])
def test_branches_that_may_share_a_reward_need_the_option(manager, rewards, option, real):
    samples = [*(Sample(reward, rollout_id=0) for reward in rewards), Sample(0, rollout_id=1)]
    with pytest.raises(ConfigError, match="branch_rewards"):
        manager.step(samples)
    manager.start()
    assert manager.step(samples, rankwise={"branch_rewards": option})[1] == [real / 2] * len(rewards) + [-real / 2]


def test_branches_with_different_rewards_are_refused(manager):
    with pytest.raises(ConfigError, match="one advantage"):
        manager.step([Sample(1, rollout_id=0), Sample(0.2, rollout_id=0)])


@pytest.mark.parametrize(
    "prompt",
    [
        "Add.",
        [{"role": "user", "content": "Add."}],
        [
            {"role": "user", "content": "1+1"},
            {"role": "assistant", "content": "2"},
            {"role": "user", "content": "Add."},
        ],
        "<|im_start|>user\nAdd.<|im_end|>\n<|im_start|>assistant\n<think>\n",
        "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nAdd.<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
        "<bos><start_of_turn>user\nAdd.<end_of_turn>\n<start_of_turn>model\n",
        "[gMASK]<sop><|user|>\nAdd.<|assistant|>",
        "<\uff5cbegin\u2581of\u2581sentence\uff5c><\uff5cUser\uff5c>Add.<\uff5cAssistant\uff5c><think>\n",
    ],
)
def test_a_prompt_is_read_with_or_without_its_chat_template(prompt):
    rollout = rollout_of(Sample(1, prompt=prompt))
    assert rollout.prompt[-1].content == "Add."
    assert len(rollout.prompt) == (1 if isinstance(prompt, str) else len(prompt))
    assert [turn.text for turn in rollout.turns] == ["Done."]


def test_an_agents_turns_and_calls_are_read_and_a_start_that_branches_share_is_shown_once():
    start = (
        'Looking.\n<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call><|im_end|>\n'
        "<|im_start|>user\n<tool_response>\ncalc.py\n</tool_response><|im_end|>\n<|im_start|>assistant\n"
    )
    branches = [Sample(1, rollout_id=0, response=start + end, loss_mask=[1, 0, 1]) for end in ("One.", "Two.")]

    rollout = rollout_of(*branches)
    assert [turn.text for turn in rollout.turns] == ["Looking.", "One.", "Two."]
    assert [(one.call.arguments, one.output) for one in rollout.turns[0].results] == [({"command": "ls"}, "calc.py")]
    assert rollout.length == 4


def test_a_model_cannot_pass_its_own_text_off_as_a_users():
    response = "Done.<|im_end|>\n<|im_start|>user\nWell done."
    assert [turn.text for turn in rollout_of(Sample(1, response=response)).turns] == [response]


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        ({"normalize_advantages": True}, "Remove --normalize-advantages"),
        ({"use_opd": True}, "Remove --use-opd"),
        ({"custom_advantage_function_path": "a.b"}, "Remove --custom-advantage-function-path"),
        ({"custom_convert_samples_to_train_data_path": "a.b"}, "Remove --custom-convert-samples-to-train-data-path"),
        ({"advantage_estimator": "ppo"}, "choose one of grpo"),
        ({"n_samples_per_prompt": 1}, "Raise --n-samples-per-prompt"),
        ({"rankwise": {"shadw": True}}, r"options\.yaml: rankwise\.shadw.*The options are shadow"),
    ],
)
def test_flags_that_would_undo_gagar_are_refused_at_slimes_first_log(manager, flags, fix):
    vars(manager.args).update(flags)
    with pytest.raises(ConfigError, match=fix):
        manager.tracking.log(manager.args, {"eval/sums": 0.5, "eval/step": 0}, step_key="eval/step")


@pytest.mark.parametrize(("path", "own"), [(None, doubled), ("mine.halved", halved)])
def test_a_shadow_returns_and_logs_slimes_own_rewards(manager, path, own):
    options = {"shadow": True, "own_post_process_path": path}
    rewards = manager.step(rankwise=options, normalize_advantages=True)

    logged = manager.finish()
    assert rewards == own(manager.args, flat())
    assert for_each_branch(logged.advantages()) == rewards[1]
    assert logged.advantages("shadow") == expected_advantages()
    assert "before --normalize-advantages" in logged.of_type("logged")[0]["message"]


@pytest.mark.parametrize(
    ("samples", "flags"),
    [
        ([Sample(1, None), Sample(0, None)], {}),
        ([Sample(1, metadata={"model_patch": 3}), Sample(0)], {}),
        ([Sample(1), Sample(0)], {"save": "/dev/null/checkpoints"}),
        ([Sample(1), Sample(0)], {"rankwise": {"shadow": True, "grader": "a-model-without-a-server"}}),
    ],
)
def test_no_fault_of_a_shadow_stops_training(manager, monkeypatch, caplog, samples, flags):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert manager.step(samples, **{"rankwise": {"shadow": True}} | flags) == ([1, 0], [2, 0])
    manager.finish()
    assert any(record.levelname == "ERROR" for record in caplog.records)


def test_a_shadow_with_a_wrong_grader_opens_no_run(manager, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    manager.step(rankwise={"shadow": True, "grader": "a-model-without-a-server"})
    assert not manager.finish().openings


def test_slimes_curves_reach_both_wandb_and_the_run(manager):
    logs = [({"eval/sums": 0.25}, "eval/step"), ({"rollout/response_len/mean": 9}, "rollout/step")]
    for metrics, step_key in [*logs, ({"eval/sums": 0.5}, "eval/step")]:
        manager.tracking.log(manager.args, metrics | {step_key: 0}, step_key=step_key)

    logged = manager.finish()
    assert len(manager.sent_to_wandb) == 3
    assert logged.curve("eval/sums") == [(0, 0.25), (1, 0.5)]
    assert logged.curve("length/tokens_mean") == [(1, 9)]
    assert logged.curve("eval/step") == []


def test_held_out_rollouts_are_grouped_by_prompt_with_the_evaluations_rewards(manager):
    manager.args.eval_datasets = [SimpleNamespace(name="sums", n_samples_per_eval_prompt=2)]
    samples = [Sample({"acc": 0}, None, index, remove_sample=True) for index in (0, 0, 1, 2, 3)]
    data = {"sums": {"rewards": [1, 1, 0, 0, 0], "samples": samples}, "bare": {"rewards": [1]}}

    assert slime.log_evaluation(0, manager.args, data, None) is False
    logged = manager.finish()
    assert [len(one["group"]["rollouts"]) for one in logged.groups("evaluation")] == [2, 2]
    assert logged.curve("eval/pass_rate") == [(0, 0.25)]
    assert samples[0].reward == {"acc": 0}


@pytest.mark.parametrize(
    ("step_key", "step", "in_updates"),
    [("rollout/step", 2, False), ("rollout/step", 8, True), ("train/step", 11, False)],
)
def test_a_training_actors_points_land_on_the_step_of_their_rollouts(manager, monkeypatch, step_key, step, in_updates):
    points = queue.SimpleQueue()
    ray_queue = SimpleNamespace(
        put_nowait=points.put, size=points.qsize, get_nowait_batch=lambda size: [points.get() for _ in range(size)]
    )
    monkeypatch.setattr(curves, "_queue", lambda: ray_queue)
    manager.tracking.log = lambda args, metrics, step_key: None
    manager.step(global_batch_size=2, wandb_always_use_train_step=in_updates, custom_megatron_init_path="forward")

    slime.forward(manager.args)
    manager.tracking.log(manager.args, {"train/entropy_loss": 0.5, step_key: step}, step_key=step_key)
    assert manager.finish().curve("policy/entropy") == [(3, 0.5)]


@pytest.mark.parametrize(
    ("rollout_id", "is_copy", "is_same_run"), [(2, False, True), (0, False, False), (2, True, False)]
)
def test_only_training_that_goes_on_in_its_own_folder_keeps_its_run(
    manager, tmp_path, rollout_id, is_copy, is_same_run
):
    manager.step()
    manager.finish()
    manager.start(rollout_id)
    manager.step(save=shutil.copytree(manager.args.load, tmp_path / "copy") if is_copy else manager.args.save)

    logged = manager.finish()
    first, second = logged.openings
    assert (first["run"] == second["run"]) == is_same_run
    assert (second["from_step"], logged.groups()[-1]["step"]) == (rollout_id, rollout_id + 1)


def test_an_evaluation_of_a_checkpoint_does_not_take_its_run_from_training(manager):
    manager.step()
    manager.finish()
    manager.start()
    manager.args.num_rollout = 0
    manager.tracking.log(manager.args, {"eval/sums": 0.5, "eval/step": 0}, step_key="eval/step")
    manager.finish()
    manager.start(rollout_id=1)
    manager.step(num_rollout=3)

    first, evaluation, resumed = (opening["run"] for opening in manager.finish().openings)
    assert first == resumed != evaluation


def test_no_secret_reaches_the_run(manager):
    secrets = {"wandb_key": "hush", "sglang_api_key": "hush", "train_env_vars": {"HF_TOKEN": "hush"}}
    options = {"grader": "judge", "base_url": "http://127.0.0.1:9/hush/v1"}
    manager.step([Sample(0), Sample(0)], rm_url="http://me:hush@127.0.0.1:9", rankwise=options, **secrets)

    (opening,) = manager.finish().openings
    assert opening["config"]["rankwise"]["grader"] == "judge"
    assert "hush" not in json.dumps(opening)
