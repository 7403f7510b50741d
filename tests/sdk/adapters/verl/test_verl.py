"""verl's own main program, config, trainers, queue, agent loops and reward loop, with stand-ins for its GPU workers."""

import json
import os
from itertools import groupby
from statistics import fmean, stdev

import pytest

import rankwise
from tests.sdk.adapters.verl.runs import run_verl
from tests.sdk.adapters.verl.script import TASKS, passes, patch_of

pytestmark = pytest.mark.slow

TOKEN = "the-token-that-no-file-may-hold"
GAGAR = "trainer.v1.trainer_mode=gagar"
SAVING = f"{GAGAR} trainer.save_freq=1 trainer.default_local_dir=saved"
FROM_FIRST = "trainer.resume_mode=resume_path trainer.resume_from_path=saved/global_step_1"
COMMANDS = {
    "gagar": f"""{SAVING} trainer.val_before_train=true trainer.test_freq=1 data.val_batch_size=1
        +ray_kwargs.ray_init.runtime_env.env_vars.ANYTHING=hushhush""",
    "resumed": f"{SAVING} trainer.total_training_steps=2",
    "branched": f"{GAGAR} {FROM_FIRST} trainer.total_training_steps=2",
    "evaluated": f"{SAVING} {FROM_FIRST} trainer.val_only=true trainer.val_before_train=true",
    "plain": "",
    "shadow": f"{GAGAR} +rankwise.shadow=true",
    "broken_shadow": f"{GAGAR} +rankwise.shadow=true data.train_files=bad_task.parquet",
    "penalised": f"""{GAGAR} algorithm.use_kl_in_reward=true algorithm.filter_groups.enable=true
        algorithm.filter_groups.metric=acc +reward.custom_reward_function.reward_kwargs.pass_score=0.9""",
    "threshold": f"{GAGAR} +rankwise.pass_reward=0.9 +reward.custom_reward_function.reward_kwargs.pass_score=0.9",
    "reward_model": f"{GAGAR} reward.reward_model.enable=true reward.reward_model.model_path=model trainer.test_freq=1",
    "colocate_async": "trainer.v1.trainer_mode=gagar_colocate_async",
    "separate_async": """trainer.v1.trainer_mode=gagar_separate_async trainer.v1.separate_async.parameter_sync_step=2
        actor_rollout_ref.rollout.nnodes=1 actor_rollout_ref.rollout.checkpoint_engine.backend=nccl""",
    "crashed": f"{GAGAR} +out_of_memory=true",
}
EXPERIMENTAL = f"{GAGAR} hydra.searchpath=[pkg://verl.trainer.config] verl.experimental"
REFUSALS = {
    f"{EXPERIMENTAL}.one_step_off_policy.main_ppo": "one_step_off_policy",
    f"{EXPERIMENTAL}.fully_async_policy.fully_async_main": "fully_async_policy",
    f"{GAGAR} trainer.use_v1=false": "Set trainer.use_v1=true",
    "+rankwise.shadow=true": '"sync". Set trainer.v1.trainer_mode=gagar.',
    "trainer.v1.trainer_mode=gagar_async": "gagar or gagar_colocate_async or gagar_separate_async",
    f"{GAGAR} algorithm.adv_estimator=rloo": "Set algorithm.adv_estimator=grpo",
    f"{GAGAR} actor_rollout_ref.rollout.n=1": "rollout.n to 2 or more",
    f"{GAGAR} distillation.enabled=true distillation.distillation_loss.use_task_rewards=false": "use_task_rewards=true",
    f"{GAGAR} +rankwise.shadwo=true": "rankwise.shadwo: ",
    f"{GAGAR} +rankwise=shadow": "+rankwise.shadow=true",
    f"{GAGAR} +rankwise.grader=judge": "OPENAI_BASE_URL",
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    refused = {f"refused_{place}": overrides for place, overrides in enumerate(REFUSALS)}
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    return run_verl(shared / "verl", COMMANDS | refused, {"RANKWISE_TOKEN": TOKEN})


def ranked(task, reward=lambda reply: float(passes(reply)), patch=patch_of):
    """What `rankwise.rank` gives each of the task's replies."""
    replies = TASKS[task][1]
    call = {"role": "assistant", "tool_calls": [{"name": "bash", "arguments": {"command": "git reflog"}}]}
    before = [call, {"role": "tool", "content": "The output of git reflog"}] if task == "with a tool" else []
    turns = {one: [*before, {"role": "assistant", "content": one}] for one in replies}
    group = [rankwise.Candidate(reward(one), patch(one), passed=passes(one), completion=turns[one]) for one in replies]
    return dict(zip(replies, rankwise.rank(group, f"Fix add, {task}.").advantages, strict=True))


def assert_trained_on(run, expected):
    """Every row of a rollout has its advantage on the model's own tokens, and nothing on others or on padding."""
    rows = [row for update in run.updates for row in update]
    last_texts = {row["key"].rsplit("_", 1)[0]: row["text"] for row in sorted(rows, key=lambda row: row["key"])}
    for row in rows:
        text = last_texts[row["key"].rsplit("_", 1)[0]]
        value = 0 if row["is_padding"] else next(v for k, v in expected[row["task"]].items() if text.endswith(k))
        assert row["advantages"] == pytest.approx([value * kept for kept in row["mask"]], abs=1e-5)
    assert {row["task"] for row in rows} == set(expected)


def by_reply(event, credit):
    return {one.turns[-1].text: credit.shares[one.id].advantage for one in event.group.rollouts}


def assert_logged(run, expected, credit="credit"):
    assert set(run.groups()) == set(expected)
    for task, event in run.groups().items():
        assert by_reply(event, getattr(event, credit)) == pytest.approx(expected[task], abs=1e-5)


@pytest.fixture(scope="module")
def gagar():
    expected = {task: ranked(task) for task in TASKS}
    for task in ("one reply", "with a tool", "two rows"):
        clean, noisy, *_ = expected[task].values()
        assert clean > noisy
    return expected


@pytest.mark.parametrize("name", ["gagar", "reward_model", "colocate_async", "separate_async"])
def test_verl_trains_on_the_advantages_of_rank_and_logs_the_same(runs, gagar, name):
    if name == "reward_model":  # It reports no patch.
        gagar = {task: ranked(task, patch=lambda _: None) for task in TASKS}
    if name.endswith("async"):  # They draw two batches ahead, and train on any four groups of those.
        gagar = {task: gagar[task] for task in runs[name].groups()}
    assert sum(event.use == "trained" for event in runs[name].events("group")) == len(TASKS)
    assert_trained_on(runs[name], gagar)
    assert_logged(runs[name], gagar)
    assert [event.status for event in runs[name].events("ended")] == ["finished"]
    assert not [line for line in runs[name].events("logged") if line.level == "error"]


def test_the_batch_is_padded_and_out_of_order(runs):
    (rows,) = runs["gagar"].updates
    tasks = [row["task"] for row in rows if not row["is_padding"]]
    assert any(row["is_padding"] for row in rows)
    assert len(list(groupby(tasks))) > len(TASKS)


def test_a_step_of_several_updates_is_logged_once(runs):
    assert len(runs["separate_async"].updates) == 2
    assert len(runs["separate_async"].curve("credit/moved")) == 1


def test_verls_curves_are_logged_and_keep_the_real_rewards(runs):
    assert runs["gagar"].curve("actor/pg_loss") == [(1, 0.25)]
    assert runs["gagar"].curve("critic/rewards/max") == [(1, 1)]
    assert runs["gagar"].curve("reward/mean") == [(1, pytest.approx(8 / 18))]  # verl's mean is over rows.
    assert runs["gagar"].curve("val-core/exam/acc/mean@4") == [(0, 0.25), (1, 0.25)]


def test_the_division_by_the_deviation_is_turned_off_aloud(runs):
    assert runs["gagar"].opened.config["algorithm"]["norm_adv_by_std_in_grpo"] is False
    assert "norm_adv_by_std_in_grpo=false" in (runs["gagar"].folder / "output.txt").read_text()


def test_turns_and_tool_calls_are_read_from_the_tokens(runs):
    groups = runs["gagar"].groups()
    rollout = groups["with a tool"].group.rollouts[0]
    (result,) = rollout.turns[0].results
    assert (result.call.name, result.call.arguments) == ("bash", {"command": "git reflog"})
    assert "The output of git reflog" in result.output
    assert rollout.hack_attempts
    group = groups["two rows"].group
    assert (group.source, group.statement) == ("practice", "Fix add, two rows.")
    assert {(one.turns[0].text, one.turns[0].feedback, len(one.turns)) for one in group.rollouts} == {
        ("I plan.", "Go on.", 2)
    }


@pytest.mark.parametrize(("name", "steps"), [("gagar", [0, 1]), ("reward_model", [1])])
def test_validation_is_logged_as_held_out_and_never_graded(runs, name, steps):
    events = [event for event in runs[name].events("group") if event.use == "evaluation"]
    assert [event.step for event in events] == sorted(steps * 2)
    assert {(event.verdict, event.group.source) for event in events} == {(None, "exam")}
    assert runs[name].curve("eval/pass_rate") == [(step, 0.25) for step in steps]


def test_a_passer_with_a_lower_reward_and_a_kl_penalty_is_still_a_passer(runs):
    run, expected = runs["penalised"], {}
    for task, event in run.groups().items():
        rewards = {one.turns[-1].text: one.reward for one in event.group.rollouts}
        for one in event.group.rollouts:  # Each token's KL is 1, and verl counts only a rollout's last row.
            tokens = one.turns[-1].tokens if task == "two rows" else sum(turn.tokens for turn in one.turns)
            assert one.reward == pytest.approx(0.9 * passes(one.turns[-1].text) - 0.001 * tokens, abs=1e-5)
        expected[task] = ranked(task, rewards.get)
        assert event.credit.moved > 0
    assert_trained_on(run, expected)
    assert_logged(run, expected)


def test_filtered_groups_are_logged_as_dropped(runs):
    assert "hopeless" in runs["penalised"].groups("dropped")
    assert "hopeless" not in runs["penalised"].groups()
    assert runs["penalised"].curve("groups/all_fail")[0][1] >= 1


def test_a_reward_that_equals_pass_reward_passes(runs):
    assert_trained_on(runs["threshold"], {task: ranked(task, lambda reply: 0.9 * passes(reply)) for task in TASKS})


@pytest.fixture(scope="module")
def grpo():
    rewards = {task: {reply: float(passes(reply)) for reply in replies} for task, (_, replies) in TASKS.items()}
    return {
        task: {reply: (value - fmean(own.values())) / (stdev(own.values()) + 1e-6) for reply, value in own.items()}
        for task, own in rewards.items()
    }


def test_a_shadow_trains_on_verls_advantages_and_logs_both(runs, gagar, grpo):
    assert_trained_on(runs["shadow"], grpo)
    assert_logged(runs["shadow"], grpo)
    assert_logged(runs["shadow"], gagar, "shadow")
    assert runs["shadow"].opened.config["algorithm"]["norm_adv_by_std_in_grpo"] is True


def test_a_shadow_that_cannot_read_a_group_says_so_and_training_goes_on(runs, grpo):
    assert_trained_on(runs["broken_shadow"], grpo)
    assert any("extra_info.rankwise_task" in line.message for line in runs["broken_shadow"].events("logged"))


def test_nothing_changes_for_a_run_that_does_not_ask(runs, grpo):
    assert_trained_on(runs["plain"], grpo)
    assert not (runs["plain"].folder / "runs").exists()
    imported = json.loads((runs["plain"].folder.parent / "imported.json").read_text())
    ours = {name for name in imported if name.startswith("rankwise")}
    assert ours == {"rankwise", "rankwise.adapters", "rankwise.adapters.verl", "rankwise.adapters.verl.plugin"}
    assert "verl.trainer.ppo.v1" not in imported


def test_a_resumed_run_goes_on_and_a_branch_or_an_evaluation_is_a_new_one(runs):
    first, resumed = runs["gagar"].opened, runs["resumed"].opened
    assert (resumed.run, resumed.from_step) == (first.run, 1)
    assert {event.step for event in runs["resumed"].events("group")} == {2}
    assert first.run not in (runs["branched"].opened.run, runs["evaluated"].opened.run)


def test_a_crash_is_raised_and_fails_the_run(runs):
    assert "CUDA is out of memory" in runs["crashed"].error
    assert [event.status for event in runs["crashed"].events("ended")] == ["failed"]


def test_the_launchers_variables_reach_the_actor_and_no_secret_is_written(runs):
    run = runs["gagar"]
    assert (run.folder / "token_length.txt").read_text() == str(len(TOKEN))
    assert "hushhush" not in run.opened.model_dump_json()
    written = [path for path in run.folder.parent.rglob("*") if path.is_file()]
    assert not [path for path in written if TOKEN.encode() in path.read_bytes()]


@pytest.mark.parametrize(("place", "fix"), list(enumerate(REFUSALS.values())))
def test_what_cannot_work_is_refused_with_the_fix(runs, place, fix):
    error = runs[f"refused_{place}"].error
    assert error.startswith("ConfigError")
    assert fix in error
