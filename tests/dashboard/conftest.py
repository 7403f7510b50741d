import functools
import json
import socket
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
import uvicorn
from django.core.cache import cache
from django.test import Client
from huggingface_hub import constants

from dashboard.accounts.access import create_token, ensure_first_admin
from dashboard.accounts.models import User
from dashboard.asgi import application
from dashboard.launching.launch import queue_run
from dashboard.runs import lifecycle
from dashboard.runs.models import Run
from dashboard.tasksets import catalog
from rankwise.records import Task
from tests.dashboard.flushing import quick_flush  # noqa: F401
from tests.serving import LocalServer
from trainer.config import RunConfig
from trainer.tasks.demo import generate_tasks


@pytest.fixture
def admin(db: None) -> User:
    return ensure_first_admin()


@pytest.fixture
def person(admin: User) -> Client:
    client = Client()
    client.force_login(admin)
    return client


@pytest.fixture
def token(admin: User) -> str:
    return create_token(admin)


class ApiClient(Client):
    def __init__(self, token: str) -> None:
        super().__init__(headers={"Authorization": f"Bearer {token}"}, enforce_csrf_checks=True)

    def read(self, path, **query):
        return self.get(f"/api/v1/{path}", query).json()

    def send(self, path, body=None, method="POST"):
        return self.generic(method, f"/api/v1/{path}", json.dumps(body), "application/json")


@pytest.fixture
def api(token: str) -> ApiClient:
    return ApiClient(token)


@pytest.fixture
def colleague(db: None) -> ApiClient:
    """Of a second person, who is no admin."""
    return ApiClient(create_token(User.objects.create(username="colleague")))


@pytest.fixture
def queued(admin: User) -> Run:
    return queue_run("repair", RunConfig(steps=10), admin)


@pytest.fixture
def run(queued: Run) -> Run:
    claimed = lifecycle.claim(queued.pk, "worker-1")
    assert claimed
    return claimed


@pytest.fixture
def server(transactional_db: None) -> Iterator[str]:
    """The host and port of a real web server, in this process so that it sees the test database."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = uvicorn.Server(uvicorn.Config(application, lifespan="off", log_config=None))
        thread = threading.Thread(target=web.run, args=([listener],))
        thread.start()
        while thread.is_alive() and not web.started:
            time.sleep(0.01)
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        web.should_exit = True
        thread.join()


class Hub(BaseHTTPRequestHandler):
    """Answers as Hugging Face does. It knows every model but those of "nobody", and is down for those of "down"."""

    def do_HEAD(self) -> None:
        status = {"nobody": 404, "down": 503}.get(self.path.split("/")[1], 200)
        self.send_response(status)
        if status == 404:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        """Keeps the test output quiet."""


@pytest.fixture(scope="session")
def hub_url() -> Iterator[str]:
    with LocalServer(Hub) as hub:
        yield hub.origin


@pytest.fixture(autouse=True)
def local_hub(hub_url: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub_url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    cache.clear()


@pytest.fixture(autouse=True)
def quick_settings(settings) -> None:
    """A real hash takes a third of a second, and WhiteNoise would list every static file for each test client."""
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    settings.WHITENOISE_AUTOREFRESH = True


@functools.cache
def few_demo_tasks() -> dict[str, Task]:
    return {task.id: task for task in generate_tasks(train=8, held_out=2)}


@pytest.fixture(autouse=True)
def small_demo(monkeypatch: pytest.MonkeyPatch) -> None:
    """Generating all 1,000 tasks takes seconds."""
    monkeypatch.setattr(catalog, "demo_tasks", few_demo_tasks)
