"""The three trackers, each as its own server on loopback."""

import os
import secrets
import sqlite3
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import httpx
import orjson
import psycopg

from benchmarks.dashboard.workload import CHART_POINTS, KEYS, Steps
from dashboard.accounts.access import create_token, ensure_first_admin
from dashboard.runs.models import Run
from workers.child import Child
from workers.stack.database import open_database
from workers.stack.layout import Layout
from workers.stack.postgres import database_url
from workers.stack.valkey import open_broker
from workers.stack.web import Address, start_web_server

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}


def client_for(address: Address, headers: Mapping[str, str] | None = None) -> httpx.Client:
    return httpx.Client(base_url=address.url, headers=headers, timeout=300, trust_env=False)


class Rankwise:
    def __init__(self, client: httpx.Client) -> None:
        self.client = client

    def open_run(self, name: str) -> None:
        self.run = self.client.post("/api/v1/runs", json={"name": name}).raise_for_status().json()["id"]

    def write(self, steps: Steps) -> tuple[str, object]:
        return f"/api/v1/runs/{self.run}/metrics", {"steps": [{"step": step, "values": row} for step, row in steps]}

    def fetch_charts(self, **zoom: int) -> list[httpx.Response]:
        query: dict[str, Any] = {"key": KEYS, "points": CHART_POINTS // 2} | zoom
        return [self.client.get(f"/api/v1/runs/{self.run}/series", params=query)]

    def values_in(self, charts: list[Any]) -> list[float]:
        return [value for series in charts[0]["series"] for value in series["values"]]

    def client_variables(self, folder: Path) -> dict[str, str]:
        token = self.client.headers["Authorization"].removeprefix("Bearer ")
        return {"RANKWISE_URL": str(self.client.base_url), "RANKWISE_TOKEN": token, "RANKWISE_DIR": str(folder)}

    def points_stored(self, run: str) -> int:
        answer = self.client.get(f"/api/v1/runs/{Run.objects.get(client_id=run).pk}/series").raise_for_status()
        return len(self.values_in([answer.json()]))


class MLflow:
    def __init__(self, client: httpx.Client) -> None:
        self.client = client

    def open_run(self, name: str) -> None:
        created = self.client.post("/api/2.0/mlflow/runs/create", json={"experiment_id": "0", "run_name": name})
        self.run = created.raise_for_status().json()["run"]["info"]["run_id"]

    def write(self, steps: Steps) -> tuple[str, object]:
        points = [
            {"key": key, "value": value, "step": step, "timestamp": step}
            for step, row in steps
            for key, value in row.items()
        ]
        return "/api/2.0/mlflow/runs/log-batch", {"run_id": self.run, "metrics": points}

    def fetch_charts(self) -> list[httpx.Response]:
        path = "/ajax-api/2.0/mlflow/metrics/get-history-bulk-interval"
        return [
            self.client.get(path, params={"run_ids": self.run, "metric_key": key, "max_results": 320}) for key in KEYS
        ]

    def values_in(self, charts: list[Any]) -> list[float]:
        return [point["value"] for chart in charts for point in chart["metrics"]]


class Trackio:
    def __init__(self, client: httpx.Client, folder: Path) -> None:
        self.client, self._folder = client, folder

    def open_run(self, name: str) -> None:
        self.run = {"project": name, "run": name, "run_id": name}

    def write(self, steps: Steps) -> tuple[str, object]:
        logs = [self.run | {"step": step, "metrics": row} for step, row in steps]
        return "/api/bulk_log", {"logs": logs, "hf_token": None}

    def fetch_charts(self) -> list[httpx.Response]:
        query = {"project": self.run["project"], "runs": [self.run], "max_points": CHART_POINTS, "scalar_only": True}
        return [self.client.post("/api/get_logs_batch", json=query)]

    def values_in(self, charts: list[Any]) -> list[float]:
        return [row[key] for row in charts[0]["data"][0]["logs"] for key in KEYS]

    def client_variables(self, folder: Path) -> dict[str, str]:
        url, token = str(self.client.base_url), self.client.headers["X-Trackio-Write-Token"]
        return {"TRACKIO_SERVER_URL": url, "TRACKIO_WRITE_TOKEN": token, "TRACKIO_DIR": str(folder)}

    def points_stored(self, run: str) -> int:
        """Of a run that is alone in a project of its name."""
        with closing(sqlite3.connect(self._folder / f"{run}.db")) as database:
            return sum(len(orjson.loads(row)) for (row,) in database.execute("SELECT metrics FROM metrics"))


@contextmanager
def running_rankwise(layout: Layout) -> Iterator[Rankwise]:
    address = _free_address()
    with open_broker(layout), open_database(layout, lasting=True), start_web_server(layout, address) as web:
        web.wait_until(address.answers)
        with client_for(address, {"Authorization": f"Bearer {create_token(ensure_first_admin())}"}) as client:
            yield Rankwise(client)


@contextmanager
def running_mlflow(layout: Layout) -> Iterator[MLflow]:
    """On a database of its own in the same PostgreSQL."""
    with psycopg.connect(database_url(layout), autocommit=True) as connection:
        connection.execute("CREATE DATABASE mlflow")
    store, address = f"postgresql+psycopg://rankwise@/mlflow?host={layout.sockets('postgres')}", _free_address()
    options = ["--backend-store-uri", store, "--host", address.host, "--port", str(address.port), "--workers", "1"]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (
        _serving("MLflow", ["-m", "mlflow", "server", *options], layout, address, quiet),
        client_for(address) as client,
    ):
        yield MLflow(client)


@contextmanager
def running_trackio(layout: Layout) -> Iterator[Trackio]:
    address, token = _free_address(), secrets.token_hex()
    show = f"import trackio; trackio.show(open_browser=False, host='{address.host}', server_port={address.port})"
    variables = {"TRACKIO_DIR": str(layout.root / "trackio"), "TRACKIO_WRITE_TOKEN": token}
    with (
        _serving("Trackio", ["-c", show], layout, address, variables),
        client_for(address, {"X-Trackio-Write-Token": token}) as client,
    ):
        yield Trackio(client, layout.root / "trackio")


def _free_address() -> Address:
    return Address(port=0).checked()


@contextmanager
def _serving(
    name: str, arguments: list[str], layout: Layout, address: Address, variables: Mapping[str, str]
) -> Iterator[None]:
    environment = {**os.environ, **QUIET, **variables}
    with Child(
        name, [sys.executable, *arguments], layout.log(name), environment=environment, cwd=layout.root
    ) as server:
        server.wait_until(address.answers, seconds=300)
        yield
