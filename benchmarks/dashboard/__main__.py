"""Loads Rankwise, MLflow and Trackio with the same curves, then Rankwise with sockets and a growing database."""

import argparse
import asyncio
import json
import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import django
from rich import print_json

from rankwise.errors import RankwiseError
from workers.cli import complete_environment
from workers.stack.instance import SECRETS
from workers.stack.layout import Layout, current_layout

ZOOM_STEPS = 2500


def run(layout: Layout, steps: int, rollouts: int) -> dict[str, Any]:
    """Imports what needs Django set up."""
    from benchmarks.dashboard import growth, sockets, trackers, workload
    from dashboard.accounts.access import create_token, ensure_first_admin
    from workers.stack.database import open_database
    from workers.stack.valkey import open_broker
    from workers.stack.web import Address, start_web_server

    address = Address(port=0).checked()
    with open_broker(layout), open_database(layout, lasting=True), start_web_server(layout, address) as web:
        web.wait_until(address.answers)
        client = trackers.client_for(address, {"Authorization": f"Bearer {create_token(ensure_first_admin())}"})
        rankwise = trackers.Rankwise(client)
        with trackers.running_mlflow(layout) as mlflow, trackers.running_trackio(layout) as trackio:
            curves = workload.measure({"mlflow": mlflow, "trackio": trackio, "rankwise": rankwise}, steps)
        print(curves, file=sys.stderr)
        zoomed = rankwise.fetch_charts(start=steps // 2, end=steps // 2 + ZOOM_STEPS - 1)[0].json()
        print(live := asyncio.run(sockets.fan_out(rankwise)), file=sys.stderr)

        store, pages = growth.Store(), []
        for size in (growth.Size(rollouts // 10, 100, 200), growth.Size(rollouts, 1000, 2000)):
            store.grow_to(size)
            pages.append({"size": vars(size), "ms": growth.time_pages(client, store)})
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
    (tools := current_layout().tools).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="rankwise-benchmark-") as folder:
        (layout := Layout(Path(folder).resolve())).tools.symlink_to(tools)
        for name in (*SECRETS, "RANKWISE_URL"):
            os.environ.pop(name, None)
        os.environ.update(RANKWISE_HOME=str(layout.root), DJANGO_SETTINGS_MODULE="dashboard.settings")
        try:
            complete_environment(layout)
            django.setup()
            report = run(layout, arguments.steps, arguments.rollouts)
        except RankwiseError as error:
            sys.exit(str(error))
    (print if arguments.json else print_json)(json.dumps(report))


if __name__ == "__main__":
    main()
