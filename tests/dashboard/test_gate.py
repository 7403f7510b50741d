import re
from collections.abc import Iterator

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.test import Client
from django.urls import URLResolver, get_resolver
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from dashboard.accounts import socket_gate
from dashboard.accounts.access import create_token
from dashboard.accounts.models import Role, User
from dashboard.accounts.rules import RULES, rule_for
from dashboard.api.root import api
from dashboard.team import people
from dashboard.urls import CONSUMERS
from tests.dashboard.cases import mostly_slow

# Spelt out apart from the rules, so that a route which is opened wider than meant fails here.
OPEN = {"/health", "/sign-in", "/sign-in/*", "/join/*"}
VIEWERS_WRITE = {"/account", "/account/tokens", "/account/tokens/*/revoke", "/compare", "/sign-out"}
VIEWERS_WRITE |= {"/api/v1/", "/api/v1/docs", "/api/v1/openapi.json"}
MEMBERS_READ = {"/runs/new", "/runs/new/check", "/runs/import", "/runs/*/delete", "/checkpoints/*/evaluate"}
MEMBERS_READ |= {"/groups/*/rank", "/queues/*/next", "/task-sets/columns/*", "/graders/new", "/jobs/teach"}
MEMBERS_READ |= {"/task-sets/from-repository/new"}
ADMINS_READ = {"/people", "/people/*", "/invitations", "/webhook", "/endpoints", "/endpoints/*"}
ADMINS_READ |= {"/api/v1/people", "/api/v1/people/*", "/api/v1/workers/*", "/api/v1/webhook"}
ADMINS_WRITE = ADMINS_READ | {"/workers"}


def starred(pattern: object) -> str:
    return re.sub("<[^>]+>", "*", str(pattern))


def routes(resolver: URLResolver, prefix: str = "/") -> Iterator[str]:
    for entry in resolver.url_patterns:
        route = prefix + starred(entry.pattern)
        yield from routes(entry, route) if isinstance(entry, URLResolver) else [route]


def walk() -> Iterator[tuple[str, str, str]]:
    for route in sorted(set(routes(get_resolver())) - OPEN):
        for method in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"):
            yield route, method, route.replace("*", "0")


def admitted(server, path, **headers) -> bool:
    try:
        with connect(f"ws://{server}{path}", additional_headers=headers, proxy=None) as socket:
            return bool(socket.recv(10))
    except InvalidStatus:
        return False


def test_every_route_has_a_rule_and_every_rule_a_route():
    assert {*routes(get_resolver()), *(f"/{starred(route)}" for route in CONSUMERS)} == set(RULES)
    assert {route for route, rule in RULES.items() if None in rule} == OPEN
    with pytest.raises(ImproperlyConfigured, match=r"/new/\* has no rule"):
        rule_for("new/<int:id>")


@pytest.mark.parametrize("token", mostly_slow(["none", "wrong", "of a removed person"]))
def test_every_route_turns_strangers_away(db, token):
    removed = create_token(User.objects.create(username="gone", role=Role.ADMIN, is_active=False))
    headers = {} if token == "none" else {"Authorization": f"Bearer {'wrong' if token == 'wrong' else removed}"}
    client = Client(headers=headers)
    for _, method, path in walk():
        response = client.generic(method, path)
        if path.startswith("/api/"):
            assert response.status_code == 401, (method, path)
        else:
            assert response["Location"].startswith("/sign-in?next="), (method, path)


@pytest.mark.parametrize("role", mostly_slow(Role.values))
def test_every_route_serves_a_role_exactly_what_it_may_do(db, role, monkeypatch):
    monkeypatch.setattr(api, "get_openapi_schema", lambda **_: {})  # Making it would take half of the time.
    user = User.objects.create(username="someone", role=role)
    browser, script = Client(), Client(headers={"Authorization": f"Bearer {create_token(user)}"})
    browser.force_login(user)
    for route, method, path in walk():
        reads = method in ("GET", "HEAD")
        allowed = {
            "viewer": route not in MEMBERS_READ | ADMINS_READ if reads else route in VIEWERS_WRITE,
            "member": route not in (ADMINS_READ if reads else ADMINS_WRITE),
            "admin": True,
        }[role]
        for client in (browser, script) if reads or path.startswith("/api/") else (browser,):
            response = client.generic(method, path)
            assert (response.status_code == 403) != allowed, (method, path)
            assert response.status_code != 401, (method, path)
            assert "?next=" not in response.get("Location", ""), (method, path)
        if route == "/sign-out":
            browser.force_login(user)


def test_every_socket_admits_each_role_from_this_origin_and_no_stranger(server, run):
    for path in (f"/{starred(route)}".replace("*", str(run.pk)) for route in CONSUMERS):
        for role in Role.values:
            user, browser = User.objects.create(username=f"some-{role}", role=role), Client()
            browser.force_login(user)
            cookie = f"rankwise_session={browser.session.session_key}"
            assert admitted(server, path, Cookie=cookie, Origin=f"http://{server}")
            assert admitted(server, path, Authorization=f"Bearer {create_token(user)}")
            for origin in ("http://127.0.0.1:1", "null", "http://["):
                assert not admitted(server, path, Cookie=cookie, Origin=origin)
        assert not admitted(server, path, Origin=f"http://{server}")
        assert not admitted(server, path, Authorization="Bearer wrong")
    assert not admitted(server, "/ws/runs/0", Cookie=cookie)
    assert not admitted(server, "/ws/elsewhere", Cookie=cookie)


@pytest.mark.parametrize(
    ("way_in", "ending"),
    [("cookie", "removed"), ("token", "removed"), ("cookie", "reset"), ("cookie", "signed out"), ("token", "revoked")],
)
def test_a_socket_closes_when_its_way_in_ends_and_others_stay(server, run, admin, token, monkeypatch, way_in, ending):
    monkeypatch.setattr(socket_gate, "RECHECK_SECONDS", 0.05)
    user, browser, url = User.objects.create(username="someone"), Client(), f"ws://{server}/ws/runs/{run.pk}"
    browser.force_login(user)
    headers = {
        "cookie": {"Cookie": f"rankwise_session={browser.session.session_key}"},
        "token": {"Authorization": f"Bearer {create_token(user)}"},
    }[way_in]
    with (
        connect(url, additional_headers=headers, proxy=None) as theirs,
        connect(url, additional_headers={"Authorization": f"Bearer {token}"}, proxy=None) as ours,
    ):
        theirs.recv(10)
        {
            "removed": lambda: people.change(user, people.PersonChange(is_active=False), admin),
            "reset": lambda: people.reset(user, admin),
            "signed out": lambda: browser.post("/sign-out"),
            "revoked": lambda: user.token_set.all().delete(),
        }[ending]()
        with pytest.raises(ConnectionClosed, match="1008"):
            theirs.recv(10)
        assert ours.ping().wait(10)


def test_a_token_reads_pages_but_cannot_make_another_token(token, admin):
    client = Client(headers={"Authorization": f"Bearer {token}"})
    assert client.get("/api/v1/openapi.json").status_code == 200
    assert client.get("/").status_code == 200
    assert client.post("/account/tokens").status_code == 302
    assert admin.token_set.count() == 1


def test_a_session_cannot_write_to_the_api_without_its_csrf_token(admin):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin)
    assert client.post("/api/v1/runs", {"name": "x"}, "application/json").status_code == 403


def test_a_page_that_polls_reloads_once_its_session_has_ended(db, client):
    assert client.get("/", headers={"HX-Request": "true"})["HX-Refresh"] == "true"
