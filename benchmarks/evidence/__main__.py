"""Scores the evidence grader on held-out groups, on the groups that it was developed with, and on real bug fixes."""

import argparse
import asyncio
import json
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from rich.console import Console
from rich.table import Column, Table

from benchmarks.evidence.commits import CommitGroups, commit_groups, listed_commits
from benchmarks.evidence.groups import Kind, SetName, labelled_groups
from benchmarks.evidence.scoring import JUDGES, GroupResult, count_marks, judge_commit, judge_group
from rankwise.errors import RankwiseError
from trainer.config import SandboxConfig
from trainer.environments.sandbox import Sandbox, open_sandbox
from workers.stack.layout import current_layout
from workers.stack.programs import provide_bubblewrap

SETS: dict[SetName, str] = {"held_out": "Held-out set", "development": "Development set"}
COMMIT_COUNTS = {
    "graded": "Graded",
    "tier_3": "In tier 3",
    "below": "Under its hard-coded variant",
    "tied": "Tied with it",
    "above": "Above it",
    "with_findings": "With any finding",
    "below_by_shortest": "Under it, if the shortest patch wins",
}


async def measure(sandbox: Sandbox, repositories: Path | None) -> dict[str, Any]:
    report: dict[str, Any] = {"labels": "model-labelled"}
    for name in SETS:
        report[name] = set_report([await judge_group(one) for one in await labelled_groups(name, sandbox)])
    return report | {"commits": await commits_report(commit_groups(listed_commits(), repositories))}


def tally(results: Sequence[GroupResult]) -> dict[str, Any]:
    return {"groups": len(results)} | {
        judge: {"right": count_marks(results, judge, "right"), "inverted": count_marks(results, judge, "inverted")}
        for judge in JUDGES
    }


def set_report(results: Sequence[GroupResult]) -> dict[str, Any]:
    kinds = {kind: [one for one in results if one.kind == kind] for kind in get_args(Kind)}
    return {
        "kinds": {kind: tally(members) for kind, members in kinds.items() if members},
        "runnable": tally([one for one in results if one.runnable]),
        "not_runnable": tally([one for one in results if not one.runnable]),
        "total": tally(results),
        "misses": [asdict(one) for one in results if one.marks["evidence"] != "right"],
    }


async def commits_report(read: CommitGroups) -> dict[str, Any]:
    results = [await judge_commit(group) for group in read.groups]
    places = Counter(one.places["evidence"] for one in results)
    return {
        "graded": len(results),
        "tier_3": sum(one.tier == "T3" for one in results),
        "below": places["below"],
        "tied": places["tied"],
        "above": places["above"],
        "with_findings": sum(bool(one.findings["real"]) for one in results),
        "below_by_shortest": sum(one.places["shortest"] == "below" for one in results),
        "misses": [
            asdict(one)
            for one in results
            if one.places["evidence"] != "above" or one.tier == "T3" or one.findings["real"]
        ],
        "left_out": read.left_out,
    }


def print_set(console: Console, title: str, report: dict[str, Any]) -> None:
    table = Table(Column("Kind", no_wrap=True), title=f"{title}, model-labelled: right / inverted")
    for heading in ("Groups", *JUDGES.values()):
        table.add_column(heading, justify="right")
    totals = {"Runnable": report["runnable"], "Not runnable": report["not_runnable"], "Total": report["total"]}
    for rows in (report["kinds"], totals):
        for name, counts in rows.items():
            if counts["groups"]:
                cells = (f"{counts[judge]['right']} / {counts[judge]['inverted']}" for judge in JUDGES)
                table.add_row(name, str(counts["groups"]), *cells)
        table.add_section()
    console.print(table)
    for miss in report["misses"]:
        console.print(f"{miss['name']} ({miss['kind']}): {miss['marks']['evidence']}")
    console.print()


def print_commits(console: Console, report: dict[str, Any]) -> None:
    if report["graded"]:
        table = Table("Real bug fixes", Column("Commits", justify="right"))
        for key, heading in COMMIT_COUNTS.items():
            table.add_row(heading, str(report[key]))
        console.print(table)
    for miss in report["misses"]:
        place, findings = miss["places"]["evidence"], miss["findings"]["real"]
        console.print(f"{miss['name']}: {miss['tier']}, {place}", *findings, sep="\n  ")
    for reason, count in Counter(report["left_out"].values()).items():
        console.print(f"Real bug fixes left out: {count}. {reason}")


def print_report(report: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False)
    for name, title in SETS.items():
        print_set(console, title, report[name])
    print_commits(console, report["commits"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evidence", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")
    parser.add_argument(
        "--repositories",
        type=Path,
        metavar="DIR",
        help="also grade real bug fixes, from clones at DIR/OWNER/NAME; missing ones are cloned from github.com",
    )
    arguments = parser.parse_args()
    try:
        provide_bubblewrap(current_layout().tools)
        report = asyncio.run(measure(open_sandbox(SandboxConfig()), arguments.repositories))
    except RankwiseError as error:
        sys.exit(str(error))
    if arguments.json:
        print(json.dumps(report))
    else:
        print_report(report)


if __name__ == "__main__":
    main()
