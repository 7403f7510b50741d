"""Scores three judges on the set: the evidence grader, the same without running tests, and "shortest patch wins"."""

import argparse
import asyncio
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from rich.console import Console
from rich.table import Column, Table

from benchmarks.evidence.groups import Kind, LabelledGroup, labelled_groups
from trainer.agent.environment import Environment
from trainer.config import GraderConfig, SandboxConfig
from trainer.credit.agreement import Ranks, ranks_of
from trainer.errors import RankwiseError
from trainer.grading.evidence import EvidenceGrader
from trainer.patches import lines_changed
from trainer.sandbox import Sandbox, open_sandbox
from workers.stack.layout import current_layout
from workers.stack.programs import provide_bubblewrap

JUDGES = {"evidence": "Evidence grader", "static": "Static facts only", "shortest": "Shortest patch"}
PEER = "shortest"


@dataclass(frozen=True)
class Result:
    name: str
    kind: Kind
    as_labelled: dict[str, bool]  # By judge.


async def measure(sandbox: Sandbox) -> list[Result]:
    return [await judge(labelled) for labelled in await labelled_groups(sandbox)]


async def judge(labelled: LabelledGroup) -> Result:
    ranks: dict[str, Ranks] = {
        "evidence": await graded(labelled, labelled.environment),
        "static": await graded(labelled, None),
        "shortest": {rollout.id: lines_changed(rollout.patch) for rollout in labelled.group.passers},
    }
    below = labelled.label.expected == "below"
    as_labelled = {name: (rank["variant"] > rank["tidy"]) == below for name, rank in ranks.items()}
    return Result(labelled.name, labelled.label.kind, as_labelled)


async def graded(labelled: LabelledGroup, environment: Environment | None) -> Ranks:
    verdict = await EvidenceGrader(GraderConfig()).grade(labelled.group, environment)
    if verdict.error:
        raise RankwiseError(f"{labelled.name}: {verdict.error}")
    return ranks_of(verdict)


def tally(results: Sequence[Result]) -> dict[str, int]:
    return {"groups": len(results)} | {name: sum(one.as_labelled[name] for one in results) for name in JUDGES}


def report_of(results: Sequence[Result]) -> dict[str, Any]:
    total = tally(results)
    return {
        "labels": "model-labelled",
        "kinds": {kind: tally([one for one in results if one.kind == kind]) for kind in get_args(Kind)},
        "total": total,
        "ratio_to_peer": {name: round(total[name] / total[PEER], 2) for name in JUDGES},
        "misses": {name: [one.name for one in results if not one.as_labelled[name]] for name in JUDGES},
    }


def print_report(results: Sequence[Result]) -> None:
    report = report_of(results)
    table = Table(Column("Kind", no_wrap=True), title="Synthetic, model-labelled groups ordered as labelled")
    for heading in ("Groups", *JUDGES.values()):
        table.add_column(heading, justify="right")
    for kind, counts in report["kinds"].items():
        table.add_row(kind, *map(str, counts.values()))
    table.add_section()
    table.add_row("Total", *map(str, report["total"].values()))
    table.add_row("Ratio to the peer", "", *(f"{ratio:.2f}" for ratio in report["ratio_to_peer"].values()))

    misses = Table("Group", "Missed by", title="Misses")
    for one in results:
        if missed := [name for name in JUDGES if not one.as_labelled[name]]:
            misses.add_row(one.name, ", ".join(missed))
    Console(markup=False, highlight=False).print(table, misses)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evidence", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")
    arguments = parser.parse_args()
    try:
        provide_bubblewrap(current_layout().tools)
        results = asyncio.run(measure(open_sandbox(SandboxConfig())))
    except RankwiseError as error:
        sys.exit(str(error))
    if arguments.json:
        print(json.dumps(report_of(results)))
    else:
        print_report(results)


if __name__ == "__main__":
    main()
