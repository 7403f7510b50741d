"""The curves that only our own trainer has, and an evaluation's figures. The rest are in `rankwise.metrics`."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from rankwise.metrics import means
from rankwise.records import Group


def batch_metrics(groups: Sequence[Group], version: int, sources: Collection[str]) -> dict[str, float]:
    """Of the groups that the policy of this version is trained on."""
    ages = [version - rollout.policy_version for group in groups for rollout in group.scorable]
    counts = Counter(group.source for group in groups)
    values = {f"source_groups/{source}": float(counts[source]) for source in sources if len(sources) > 1}
    return values | means({"policy/age_mean": ages, "policy/age_max": sorted(ages)[-1:]})


def evaluation_figures(values: Mapping[str, float], samples: int) -> dict[str, float]:
    """The rates among an evaluation's points, by the names that papers give them."""
    names = {"eval/pass_rate": f"avg@{samples}"} | {f"eval/pass_at_{k}": f"pass@{k}" for k in range(2, samples + 1)}
    names |= {key: f"avg@{samples} on {key.partition('/')[2]}" for key in values if key.startswith("source_pass_rate/")}
    return {name: values[key] for key, name in names.items() if key in values}
