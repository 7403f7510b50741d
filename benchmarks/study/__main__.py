"""Trains the four credit modes from one warm start, paired by seed. The same command resumes."""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path
from typing import Any, get_args

from benchmarks.study import RESULTS, runs
from benchmarks.study.summary import summarise
from rankwise.errors import RankwiseError
from rankwise.records import CreditMode
from trainer.config import RunConfig
from trainer.cpus import available_cpus
from trainer.files.configs import PRESET_FOLDER, load_config
from trainer.files.disk import data_folder
from trainer.run.sweeps import Variant, variants
from workers.gpus import visible_gpus


def study(config: RunConfig, seeds: range, work: Path, jobs: int) -> dict[str, Any]:
    """The warm start takes every core, and each run from it one."""
    first, warm = config.changed(seed=seeds.start, model={"cpu_threads": 1}), work / "warm-start"
    planned = variants(first, {"credit.mode": list(get_args(CreditMode))}, len(seeds))

    def one(variant: Variant, start: Path) -> dict[str, Any]:
        folder = work / f"{variant.config.credit.mode}-{variant.config.seed}"
        runs.train(variant.config, folder, start)
        print(f"{variant.label}: {runs.measures(folder, config.steps)}", file=sys.stderr)
        return runs.report(variant.config, folder)

    with ThreadPoolExecutor(jobs) as pool:  # On the main thread, Ctrl-C would kill a trainer before it has saved.
        start = pool.submit(runs.warm_start, config, warm).result()
        print(f"warm start: {runs.measures(warm, 0)}", file=sys.stderr)
        reports = list(pool.map(one, planned, repeat(start)))
    return {
        "config": config.model_dump(mode="json"),
        "arithmetic": runs.arithmetic(warm),
        "warm_start": runs.measures(warm, 0),
        "summary": summarise(reports),
        "runs": reports,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study", description=__doc__)
    parser.add_argument("--config", type=Path, default=PRESET_FOLDER / "study.toml", help="default: the study preset")
    parser.add_argument("--seeds", type=int, default=5, help="of each mode (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=1, help="default: %(default)s")
    parser.add_argument("--jobs", type=int, help="runs at once (default: one for each GPU, or else for each core)")
    parser.add_argument("--work", type=Path, default=data_folder() / "study", help="default: %(default)s")
    parser.add_argument("--out", type=Path, default=RESULTS, help="default: benchmarks/results/study.json")
    arguments = parser.parse_args()
    if arguments.out.is_dir():
        parser.error(f"--out names a file, and {arguments.out} is a folder")
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    jobs = max(1, arguments.jobs or len(visible_gpus()) or available_cpus())
    try:
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        results = study(load_config(arguments.config), seeds, arguments.work, jobs)
        arguments.out.write_text(json.dumps(results, indent=1) + "\n")
    except (RankwiseError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Paused. The same command goes on.")
    print(f"The results are in {arguments.out}.")


if __name__ == "__main__":
    main()
