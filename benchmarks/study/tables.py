"""The study's results as the Markdown tables of its page."""

from collections.abc import Iterable, Mapping
from typing import Any

from benchmarks.study.summary import BASELINE
from trainer.reporting.measures import MEASURES


def tables(results: Mapping[str, Any]) -> tuple[str, str, str]:
    """The means, their differences from binary rewards, and every run."""
    summary, runs = results["summary"], results["runs"]
    start = ["Warm start", *(_number(name, results["warm_start"][name]) for name in MEASURES)]
    means = [[f"`{mode}`", *(_estimate(name, of[name]) for name in MEASURES)] for mode, of in summary.items()]
    differences = [
        [f"`{mode}`", *(_estimate(name, of[name] and of[name]["minus_binary"], sign="+") for name in MEASURES)]
        for mode, of in summary.items()
        if mode != BASELINE
    ]
    seeds = [
        [str(seed), *(_both_rates(run) for run in runs if run["seed"] == seed)]
        for seed in dict.fromkeys(run["seed"] for run in runs)
    ]
    return (
        _table(["Mode", *MEASURES.values()], [start, *means]),
        _table([f"Minus `{BASELINE}`", *MEASURES.values()], differences),
        _table(["Seed", *(f"`{mode}`" for mode in summary)], seeds),
    )


def _both_rates(run: Mapping[str, Any]) -> str:
    return " / ".join(_number(name, run[name]) for name in ("pass_rate", "out_of_scope_rate"))


def _estimate(measure: str, estimate: Mapping[str, Any] | None, sign: str = "") -> str:
    if not estimate:
        return "–"
    ends = " to ".join(_number(measure, end, sign) for end in estimate["interval"] or ())
    return _number(measure, estimate["mean"], sign) + (f" ({ends})" if ends else "")


def _number(measure: str, value: float | None, sign: str = "") -> str:
    digits = {"entropy": 3, "patch_lines_mean": 1, "tokens_mean": 1}.get(measure, 2)
    return "–" if value is None else f"{value:{sign}z.{digits}f}".replace("-", "−")


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    first, *rest = ("| " + " | ".join(row) + " |" for row in (head, *rows))
    return "\n".join([first, "|---" * len(head) + "|", *rest])
