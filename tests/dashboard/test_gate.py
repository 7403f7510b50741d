import re
from collections.abc import Iterator

import pytest
from django.test import Client
from django.urls import URLResolver, get_resolver
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

OPEN_ROUTES = {"/sign-in", "/sign-in/1"}


def paths(resolver: URLResolver, prefix: str = "/") -> Iterator[str]:
    for entry in resolver.url_patterns:
        path = prefix + re.sub("<[^>]+>", "1", str(entry.pattern))
        yield from paths(entry, path) if isinstance(entry, URLResolver) else [path]


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
def test_every_route_turns_strangers_away(run, headers):
    guarded = set(paths(get_resolver())) - OPEN_ROUTES
    assert {"/", "/api/v1/docs", "/api/v1/openapi.json", "/api/v1/runs/1/series"} < guarded
    for path in guarded:
        for method in ("GET", "POST"):
            response = Client(headers=headers).generic(method, path)
            if path.startswith("/api/"):
                assert response.status_code == 401, path
            else:
                assert response["Location"].startswith("/sign-in?next="), path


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


def test_a_socket_needs_a_sign_in_from_this_origin_or_a_token(server, run, person, token):
    def admitted(path=f"/ws/runs/{run.pk}", **headers):
        try:
            with connect(f"ws://{server}{path}", additional_headers=headers, proxy=None) as socket:
                return bool(socket.recv(10))
        except InvalidStatus:
            return False

    cookie = f"rankwise_session={person.session.session_key}"
    assert admitted(Cookie=cookie, Origin=f"http://{server}")
    assert admitted(Authorization=f"Bearer {token}")
    assert not admitted(Origin=f"http://{server}")
    assert not admitted(Authorization="Bearer wrong")
    assert not admitted(Cookie=cookie, Origin="http://127.0.0.1:1")
    assert not admitted("/ws/runs/0", Cookie=cookie)
    assert not admitted("/ws/elsewhere", Cookie=cookie)
