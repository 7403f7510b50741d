"""Measures one side in a fresh process, so that the peak memory is its own."""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from typing import Any

from benchmarks.step.workload import Measurement, Workload
from rankwise.errors import RankwiseError
from trainer.__main__ import tune_allocation


def measure(side: str, workload: Workload, precision: str, **settings: Any) -> Measurement:
    print(f"{side}: {workload.model_dump(exclude_defaults=True)} {settings}", file=sys.stderr)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        measured = pool.submit(_measure_here, side, workload, precision, settings).result()
    print(f"  {measured}", file=sys.stderr)
    if measured.trained_tokens != workload.trained_tokens:
        raise RankwiseError(f"{side} trained on {measured.trained_tokens} tokens, not {workload.trained_tokens}.")
    return measured


def _measure_here(side: str, workload: Workload, precision: str, settings: dict[str, Any]) -> Measurement:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    tune_allocation()  # For TRL too, which it makes faster.
    measured: Measurement = import_module(f"benchmarks.step.{side}").measure(workload, precision, **settings)
    return measured
