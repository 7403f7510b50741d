"""Loads Rankwise, MLflow and Trackio with the same curves, then Rankwise with sockets and a growing database."""

import argparse
import asyncio
import json
import sys
from importlib.util import find_spec
from typing import Any

from rich import print_json

from benchmarks.dashboard.home import temporary_home
from workers.stack.layout import Layout

ZOOM_STEPS = 2500


def run(layout: Layout, steps: int, rollouts: int) -> dict[str, Any]:
    """Imports what needs Django set up."""
    from benchmarks.dashboard import growth, sockets, trackers, workload

    with trackers.running_rankwise(layout) as rankwise:
        with trackers.running_mlflow(layout) as mlflow, trackers.running_trackio(layout) as trackio:
            curves = workload.measure({"mlflow": mlflow, "trackio": trackio, "rankwise": rankwise}, steps)
        print(curves, file=sys.stderr)
        zoomed = rankwise.fetch_charts(start=steps // 2, end=steps // 2 + ZOOM_STEPS - 1)[0].json()
        print(live := asyncio.run(sockets.fan_out(rankwise)), file=sys.stderr)

        store, pages = growth.Store(), []
        for size in (growth.Size(rollouts // 10, 100, 200), growth.Size(rollouts, 1000, 2000)):
            store.grow_to(size)
            pages.append({"size": vars(size), "ms": growth.time_pages(rankwise.client, store)})
            print(pages[-1], file=sys.stderr)

    ours, peers = curves["rankwise"], (curves["mlflow"], curves["trackio"])
    small, large = (one["ms"] for one in pages)
    return {
        "ingest_speedup": ours["points_per_second"] / max(one["points_per_second"] for one in peers),
        "chart_speedup": min(one["chart_ms"] for one in peers) / ours["chart_ms"],
        "spikes_kept": ours["spikes_kept"],
        "zoom_shows_every_point": len(rankwise.values_in([zoomed])) == ZOOM_STEPS * len(workload.KEYS),
        "sockets": live,
        "page_ratios": {name: large[name] / small[name] for name in ("run_list", "run_page", "group_page")},
        "rare_search_ms": large["rare_search"],
        **curves,
        "pages": pages,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dashboard", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the report on one line, without colours")
    parser.add_argument("--steps", type=int, default=50_000, help="of each curve (default: %(default)s)")
    parser.add_argument("--rollouts", type=int, default=100_000, help="of the larger size (default: %(default)s)")
    arguments = parser.parse_args()
    if not (find_spec("mlflow") and find_spec("trackio")):
        sys.exit(f"The peers are not installed. Run: {sys.executable} -m pip install -c constraints.txt -e '.[bench]'")
    with temporary_home() as layout:
        report = run(layout, arguments.steps, arguments.rollouts)
    (print if arguments.json else print_json)(json.dumps(report))


if __name__ == "__main__":
    main()
