"""What is too large is refused briefly, with its limit, before it is stored."""

import asyncio
import json
import socket
import tempfile
from contextlib import closing

import httpx
import pytest
import uvicorn
from asgiref.sync import async_to_sync
from django.db import connection
from django.db.models import Value
from django.db.models.functions import Replace
from django.test import Client
from uvicorn.server import ServerState

from dashboard.accounts.access import create_token
from dashboard.accounts.models import Role, User
from dashboard.accounts.rules import rule_for
from dashboard.asgi import application
from dashboard.rollouts.models import Rollout
from dashboard.runs import lifecycle
from dashboard.server import body_limits, header_limit
from dashboard.server.errors import Limit
from dashboard.tasksets.models import TaskSet
from tests.dashboard.cases import mostly_slow
from tests.dashboard.samples import graded_group, mbpp_file, report, words
from tests.peaks import within_mib

MIB = 2**20
LARGE_SET = mbpp_file() + b"\n" * 3 * MIB


def credentials(role, by_token):
    if not role:
        return {}
    user, browser = User.objects.get_or_create(username=role, role=role)[0], Client()
    if by_token:
        return {"Authorization": f"Bearer {create_token(user)}"}
    browser.force_login(user)
    return {
        "Cookie": f"rankwise_session={browser.session.session_key}; rankwise_csrf={'a' * 32}",
        "X-CSRFToken": "a" * 32,
    }


def announce(server, path, size, headers):
    """Sends no body, so an answer shows that the server waited for none."""
    lines = [f"POST {path} HTTP/1.1", f"Host: {server}", f"Content-Length: {size}", "Connection: close"]
    host, port = server.split(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        connection.sendall("\r\n".join([*lines, *map(": ".join, headers.items()), "", ""]).encode())
        return connection.makefile(encoding="utf-8").read()


def test_a_body_over_its_limit_is_refused_before_it_is_sent(server):
    for path, role, size, status, cause in [
        ("/health", None, 200 * MIB, 413, "limit of 1 MiB"),
        ("/health", Role.ADMIN, 2 * MIB, 413, "limit of 1 MiB"),
        ("/nowhere", None, 2 * MIB, 413, "limit of 1 MiB"),
        ("/runs/new", Role.ADMIN, 2 * MIB, 413, "limit of 1 MiB"),
        ("/runs/import", None, 2 * MIB, 413, "Sign in"),
        ("/runs/import", Role.VIEWER, 2 * MIB, 403, "needs the role member"),
        ("/runs/import", Role.MEMBER, 9 * 2**30, 413, "limit of 8 GiB"),
        ("/task-sets", Role.MEMBER, 3 * 2**30, 413, "limit of 2 GiB"),
        ("/api/v1/imports", None, 2 * MIB, 401, "Bearer TOKEN"),
        ("/api/v1/task-sets", Role.VIEWER, 2 * MIB, 403, "needs the role member"),
        (
            "/api/v1/runs/1/metrics",
            Role.MEMBER,
            33 * MIB,
            413,
            '{"detail": "This request is larger than its limit of 32',
        ),
    ]:
        answer = announce(server, path, size, credentials(role, by_token=path.startswith("/api/")))
        assert (int(answer.split()[1]), cause in answer, "ALLOWED_HOSTS" in answer) == (status, True, False), path


@pytest.mark.parametrize(("path", "role"), [("/health", None), ("/api/v1/imports", Role.MEMBER)])
def test_a_chunked_body_is_cut_off_at_its_limit(server, monkeypatch, path, role):
    written = []
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", lambda _, data: written.append(len(data)))
    monkeypatch.setitem(body_limits.LARGER, "api/v1/imports", Limit(2 * MIB))
    chunks, limit = (bytes(MIB // 4) for _ in range(40)), 2 if role else 1
    answer = httpx.post(f"http://{server}{path}", content=chunks, headers=credentials(role, True), trust_env=False)
    assert (answer.status_code, f"limit of {limit} MiB" in answer.text, 0 < sum(written) <= limit * MIB) == (
        413,
        True,
        True,
    )


@pytest.mark.parametrize(("path", "is_chunked"), [("/task-sets", False), ("/api/v1/task-sets", True)])
def test_a_member_uploads_a_large_file(server, path, is_chunked):
    form = httpx.Request("POST", "/", files={"file": ("large.jsonl", LARGE_SET)})
    headers = credentials(Role.MEMBER, by_token=is_chunked) | {"Content-Type": form.headers["Content-Type"]}
    body = iter([form.read()]) if is_chunked else form.read()
    httpx.post(f"http://{server}{path}", content=body, headers=headers, trust_env=False, timeout=60)
    assert TaskSet.objects.get().size == 2


def test_headers_have_a_limit_too(monkeypatch):
    async def answer():
        config, loop = uvicorn.Config(application, log_config=None), asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        await loop.connect_accepted_socket(lambda: header_limit.HeaderLimit(config, ServerState(), {}), theirs)
        reader, writer = await asyncio.open_connection(sock=ours)
        writer.write(b"GET /health HTTP/1.1\r\nCookie: " + b"a" * 2000)
        with closing(writer):
            return await asyncio.wait_for(reader.read(), 60)

    monkeypatch.setattr(header_limit, "MAX_HEAD_BYTES", 1000)
    assert b"the headers may have" in async_to_sync(answer)()


def test_only_routes_that_need_a_member_take_more():
    assert {rule_for(route).write for route in body_limits.LARGER} == {Role.MEMBER}


def test_each_bad_request_names_its_own_cause(person, api, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE, settings.DATA_UPLOAD_MAX_NUMBER_FILES = MIB, 1
    with tempfile.TemporaryFile() as one, tempfile.TemporaryFile() as two:
        answers = {
            "limit of 1 MiB": person.post("/task-sets", {"name": "x" * 2 * MIB}),
            "may have 1 files": person.post("/runs/import", {"files": [one, two]}),
            "may have 1,000 fields": person.get("/search?" + "q=a&" * 1001),
            "The form is damaged": person.generic("POST", "/task-sets", "x", "multipart/form-data"),
            "RANKWISE_ALLOWED_HOSTS": person.get("/", headers={"Host": "elsewhere"}),
        }
    for cause, answer in answers.items():
        assert [other for other in answers if other in words(answer)] == [cause]
    assert "1,000 fields" in api.read("runs", tag=["a"] * 1001)["detail"]
    assert "line 1 column 2" in api.post("/api/v1/runs", "{", "application/json").json()["detail"]


MANY = {f"key{number}": "x" for number in range(40_000)}
HUGE = {
    "empty steps": ("runs/1/metrics", {"steps": [{}] * 150_000}, "step"),
    "bad values": ("runs/1/metrics", {"steps": [{"step": 1, "values": MANY}]}, "key0"),
    "many curves": ("runs/1/metrics", {"steps": [{"step": 1, "values": dict.fromkeys(MANY, 1)}]}, "20,000 different"),
    "unknown keys": ("runs/1/metrics", MANY | {"steps": []}, "key0"),
    "a long key": ("runs/1/metrics", {"steps": [], "k" * MIB: 1}, "Extra inputs"),
    "too many objects": ("runs/1/metrics", {"steps": [{}] * 600_000}, "500,000 objects and lists"),
    "too many values": ("runs/1/groups", {"rollouts": [0] * 2_000_001}, "2,000,000 values"),
    "messages": ("runs/1/groups", {"task": "a", "rollouts": [{"messages": [1] * 150_000}]}, "messages"),
    "ranks": ("groups/1/rankings", {"order": [["a"]] * 50_000}, "order"),
    "settings": ("runs", {"name": "a", "config": MANY}, "no such setting"),
    "task sets": ("runs", {"name": "a", "config": {"tasks": {"train": [1] * 150_000}}}, "tasks.train"),
    "a long setting": ("graders", {"name": "a", "settings": {"k" * 500_000: 1}}, "no such setting"),
    "axes": ("sweeps", {"name": "a", "vary": {key: [1] for key in MANY}}, "may vary 200"),
}


@pytest.mark.parametrize("body", mostly_slow(HUGE, quick_every=5))
def test_a_huge_bad_body_gets_a_short_answer(api, body):
    path, content, cause = HUGE[body]
    api.send("runs", {})  # The first request loads much.
    data = json.dumps(content).encode()
    with within_mib(48):
        answer = api.post(f"/api/v1/{path}", data, "application/json")
    assert (answer.status_code in (413, 422), cause in answer.text, len(answer.content) < 5000) == (True, True, True)


def test_brackets_in_a_transcript_are_no_objects(api, admin):
    rollout = {"messages": [{"role": "user", "content": "Go."}, {"role": "assistant", "content": '"[' * 600_000}]}
    run = lifecycle.open_fed_run("fed", admin)
    assert api.send(f"runs/{run.pk}/groups", {"task": "a", "rollouts": [rollout]}).status_code == 201


@pytest.mark.slow
@pytest.mark.parametrize(
    ("groups", "rollout_mib", "file"),
    [(16, 0.5, "rollouts.jsonl"), (16, 0.5, "rollouts.parquet"), (16, 0.5, "groups.jsonl"), (1, 4, "rollouts.jsonl")],
)
def test_an_export_holds_a_few_rollouts_at_a_time(api, run, groups, rollout_mib, file):
    async def size_of(response):
        return sum([len(chunk) async for chunk in response.streaming_content])

    report(run, *[graded_group()] * groups)
    with connection.cursor() as cursor:  # Storing set it, and this test's one transaction goes on.
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
    long_output = Value(f'"test_output":"{"x" * int(rollout_mib * MIB)}')  # Put in afterwards: indexing it is slow.
    Rollout.objects.update(record_json=Replace("record_json", Value('"test_output":"'), long_output))
    with within_mib(40):
        size = async_to_sync(size_of)(api.get(f"/api/v1/runs/{run.pk}/exports/{file}"))
    assert size > (10_000 if file.endswith("parquet") else 5 * groups * rollout_mib * MIB)
