"""The adapter's own options, and the flags of slime's that would undo GAGAR."""

from argparse import Namespace
from importlib import import_module
from typing import Literal

from rankwise.adapters.options import Options

_PLAIN_ESTIMATORS = ("grpo", "gspo", "cispo")  # They give every token its sample's processed reward.
_CHANGES_ADVANTAGES = {
    "normalize_advantages": "whitens the advantages over the whole batch",
    "use_opd": "adds a teacher's term to the advantages",
    "custom_advantage_function_path": "replaces the advantages",
    "custom_convert_samples_to_train_data_path": "keeps slime from calling the reward hook",
}


class SlimeOptions(Options):
    patch_key: str = "model_patch"
    """Where a sample's metadata has the agent's patch. In SWE-bench's rows, "patch" is the reference."""
    branch_rewards: Literal["whole", "split"] | None = None
    """Whether each branch of a rollout has its whole reward, as slime's agents give it, or a part of it."""
    own_post_process_path: str | None = None
    """In shadow mode, the function that --custom-reward-post-process-path named before."""


def options_in(args: Namespace) -> SlimeOptions:
    return SlimeOptions.parse(getattr(args, "rankwise", None) or {}, f"{args.custom_config_path}: rankwise.")


def conflicts_in(args: Namespace) -> dict[str, str]:
    """The flags that undo GAGAR, each with its fix. Training actors have their own `args`, so none can be set here."""
    if path := args.megatron_config_path:
        args = import_module("slime.utils.arguments").parse_megatron_role_args(args, path, role="actor")
    flags = {f"--{name.replace('_', '-')}": does for name, does in _CHANGES_ADVANTAGES.items() if getattr(args, name)}
    conflicts = {flag: f"Remove {flag}, which {does}." for flag, does in flags.items()}
    if args.advantage_estimator not in _PLAIN_ESTIMATORS:
        flag = f"--advantage-estimator {args.advantage_estimator}"
        conflicts[flag] = f"In place of {flag}, choose one of {', '.join(_PLAIN_ESTIMATORS)}."
    if args.n_samples_per_prompt < 2:
        conflicts["--n-samples-per-prompt 1"] = "Raise --n-samples-per-prompt, since GAGAR compares rollouts."
    return conflicts
