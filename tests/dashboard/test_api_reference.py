"""docs/api.md follows the routes. `python -m tests.dashboard.test_api_reference` writes the page again."""

import json
import os
import re
from functools import cache
from pathlib import Path

import django

PAGE = Path(__file__).parents[2] / "docs" / "api.md"
PREFIX = "/api/v1/"
TITLES = {"CounterexampleOut": "Offered counterexample", "IoCase": "Case"}
PAGING = ("limit", "offset")
INTRODUCTION = """# API

Scripts and other trainers reach Rankwise through the routes under `/api/v1/`. This page is generated from the code. A
running server also has the schema at `/api/v1/openapi.json`, and a page to try the routes at `/api/v1/docs`.

Invitations, password resets, endpoints, editing a rubric and teaching a grader have pages only.
[`/health`](deployment.md#health) lies outside the API.

## Tokens

Every request needs the header `Authorization: Bearer TOKEN`. A [token](deployment.md#tokens) has its owner's
[role](deployment.md#roles), and each route below names the least role that it needs. This example queues a run:

```sh
export TOKEN=$(rankwise token | tail -n 1)
curl -H "Authorization: Bearer $TOKEN" http://127.0.0.1:8000/api/v1/runs \\
    --json '{"name": "short", "config": {"steps": 5, "warm_start": {"steps": 24}}}'
```

A `config` has the tables and keys of [the TOML file](configuration.md), and what it leaves out keeps its default.
`tasks.train` and `tasks.held_out` name uploaded task sets or `demo`, never files, and `grader.name` names a
[saved grader](graders.md#saved-graders). The API refuses what [the form refuses](training.md#launching-a-run).
A job, such as a re-grade or an evaluation, is read and controlled as a run is.

## Paging

A route that returns a page answers `{"items": [...], "count": N}`. It takes `limit`, which is 100 unless you give it,
and `offset`.

## Errors

| Status | Meaning |
|---|---|
| 400 | The request cannot be read, for example because its body is not JSON. |
| 401 | The token is missing or unknown. |
| 403 | Your role is too low, or the route is for the run's owner or the annotation's author. |
| 404 | Nothing has this id. |
| 409 | The run's state forbids it, as when you pause a finished run or delete one that is still needed. |
| 410 | The run that a stream belongs to was deleted. |
| 413 | The request passes one of the [limits](#limits), which `detail` names. Nothing of it was kept. |
| 422 | The input is wrong, or the body has an unknown key. `detail` says why. |
| 503 | The database is down. Try again after `Retry-After` seconds. |

A 422 lists at most 20 faults in `detail`, and only the first bad item of each list or mapping. For a config, it also
has `problems`, with one message for each setting.

## Limits

These limits hold for pages too. A body is refused on its `Content-Length` or, if it is chunked, as soon as it passes
its limit. [Formats](formats.md#limits) has the limits on what a file may hold.

| Limit | Value |
|---|---|
| A body for `POST imports` or the Import page | 8 GiB, in 1,000 files |
| A body for `POST task-sets` or the Task sets page | 2 GiB |
| A body for `POST runs/{run_id}/metrics`, `POST runs/{run_id}/groups` or `POST streams/{stream}` | 32 MiB |
| Any other body, and any body from someone who may not post there | 1 MiB |
| One JSON body | 500,000 objects and lists, and 2,000,000 values |
| Different keys of curves in one request | 20,000 |
| Fields in a form or a query | 1,000 |
| The address and the headers together | 1 MiB |
| Settings that a sweep varies | 200 |

## Sending points

From Python, [`rankwise.init`](other-trainers.md) does this for you, in the background and through outages. Any other
program opens a run without a config and sends its points, one step or many at a time:

```python
import os

import httpx

token = os.environ["TOKEN"]
api = httpx.Client(base_url="http://127.0.0.1:8000/api/v1/", headers={"Authorization": f"Bearer {token}"})
run = api.post("runs", json={"name": "my trainer"}).json()["id"]
api.post(f"runs/{run}/metrics", json={"steps": [{"step": 1, "values": {"reward/mean": 0.5}}]})
api.post(f"runs/{run}/stop")
```

Keys have the form `area/name`. A key that is sent again for a step replaces its earlier value, so a retry is safe. NaN
and infinities travel as the strings `"NaN"`, `"Infinity"` and `"-Infinity"`, in both directions.

`GET runs/{run_id}/series` returns every point from `start` to `end`. With `points=N`, it cuts that range into N
stretches and keeps the lowest and the highest point of each, so a spike of one step stays.

## The live socket

The WebSocket `/ws/runs/{run_id}?cursor=N` takes the same header. An `Origin` header, if you send one, must name this
host and port. Each message is `{"cursor", "reset", "status", "series"}`, and holds every point since the message
before. After a break, connect with the last `cursor` that you received.

A message with `reset` replaces all that the client holds. It comes for cursor 0, and after a resume has superseded
points. Its `keys` name every curve, and its series are thinned to 4,000 points each. With `&lazy=1` it has no series,
and the client reads those that it wants from `GET runs/{run_id}/series`.

The server closes a socket with code 1008 once its token is revoked or its owner is removed.

## Routes

Parameters go in the query of a `GET`, and in a JSON body otherwise, unless a route says so. Those in **bold** are
required. [Reviewing](reviewing.md) explains counterexamples, searches, rankings, sweeps, alerts and exports.
"""


@cache
def openapi():
    from dashboard.api.root import api  # It needs Django set up.

    return json.loads(json.dumps(api.get_openapi_schema()))


def routes():
    return [(method.upper(), path, one) for path, ones in openapi()["paths"].items() for method, one in ones.items()]


def name_of(schema):
    return schema.get("$ref", "").rpartition("/")[2]


def resolved(schema):
    """The schema with a named schema filled in, and without null as an alternative."""
    if len(others := [one for one in schema.get("anyOf") or schema.get("allOf", ()) if one != {"type": "null"}]) == 1:
        schema = others[0] | schema
    return openapi()["components"]["schemas"].get(name_of(schema), {}) | schema


def title_of(name):
    name = TITLES.get(name, name.removesuffix("Out"))
    return re.sub(r"(?<=[a-z])[A-Z]", lambda letter: f" {letter[0].lower()}", name)


class Reference:
    def __init__(self):
        self.objects = []  # The names of those that the page has linked to so far.

    def link(self, schema):
        """A link to the object that a value is, or is a list of. Empty for any other value."""
        schema = resolved(schema)
        if inner := schema.get("items") or schema.get("additionalProperties"):
            return self.link(inner) if isinstance(inner, dict) else ""
        if "properties" not in schema:
            return ""
        if (name := name_of(schema)) not in self.objects:
            self.objects.append(name)
        return f"[{title_of(name)}](#{title_of(name).lower().replace(' ', '-')}-object)"

    def field(self, name, schema, is_parameter, is_required):
        own, schema = schema.get("description", ""), resolved(schema)
        choices = schema.get("enum") or resolved(schema.get("items", {})).get("enum", ())
        notes = [", ".join(f"`{choice}`" for choice in choices), self.link(schema)]
        if is_parameter and schema.get("default"):
            notes.append(f"default `{schema['default']}`")
        text = f"**`{name}`**" if is_required else f"`{name}`"
        if any(notes):
            text += f" ({'; '.join(filter(None, notes))})"
        return text, own

    def fields(self, schema, are_parameters=True):
        """The fields that need no words share a line, and each of the others has its own."""
        required = schema.get("required", ()) if are_parameters else ()
        found = [self.field(name, one, are_parameters, name in required) for name, one in schema["properties"].items()]
        plain = ", ".join(text for text, about in found if not about)
        return ([f"- {plain}"] if plain else []) + [f"- {text}: {about}" for text, about in found if about]

    def answer(self, route):
        status, response = max(route["responses"].items())
        if status == "204":
            return " and answers 204"
        schema = response.get("content", {}).get("application/json", {}).get("schema", {})
        if name_of(schema).startswith("Paged"):
            return f" and returns a page of {self.link(resolved(schema)['properties']['items'])} objects"
        if link := self.link(schema):
            return f" and returns one {link} object{' with status 201' if status == '201' else ''}"
        return ""

    def route(self, method, path, route):
        from dashboard.accounts.rules import rule_for

        rule = rule_for(re.sub(r"\{(\w+)\}", r"<\1>", path.removeprefix("/")))
        is_paged = any(one["name"] == "limit" for one in route["parameters"])
        query = [
            one for one in route["parameters"] if one["in"] == "query" and not (is_paged and one["name"] in PAGING)
        ]
        taken = {
            "properties": {one["name"]: one["schema"] for one in query},
            "required": [one["name"] for one in query if one["required"]],
        }
        role = rule.read if method == "GET" else rule.write
        sentences = [route["description"], f"This route needs the {role} role{self.answer(route)}."]
        if query and method != "GET":
            sentences.append("Its parameters go in the query.")
        lines = self.fields(taken)
        for kind, body in route.get("requestBody", {}).get("content", {}).items():
            if kind == "application/x-ndjson":
                sentences.append(f"Its body is `{kind}`.")
                continue
            lines += self.fields(resolved(body["schema"]))
            if kind == "multipart/form-data":
                sentences.append("Its body is a multipart form.")
        heading = f"#### `{method} {path.removeprefix(PREFIX)}`"
        return "\n\n".join(filter(None, [heading, " ".join(sentences), "\n".join(lines)]))

    def page(self):
        parts = [INTRODUCTION.strip()]
        for tag in dict.fromkeys(route["tags"][0] for _, _, route in routes()):
            parts.append(f"### {tag.capitalize()}")
            parts += [self.route(*one) for one in routes() if one[2]["tags"] == [tag]]
        parts.append("## Objects\n\nThese are the keys of the objects that the routes take and return.")
        described = {}
        for name in self.objects:  # The list grows as objects name others.
            schema = openapi()["components"]["schemas"][name]
            lines = "\n".join(self.fields(schema, are_parameters=False))
            described[name] = [f"### {title_of(name)} object", " ".join(schema.get("description", "").split()), lines]
        return "\n\n".join([*parts, *(part for name in sorted(described) for part in described[name] if part)]) + "\n"


def test_every_route_says_what_it_does():
    assert [(method, path) for method, path, route in routes() if not route.get("description")] == []


def test_the_reference_of_the_api_is_current():
    assert PAGE.read_text() == Reference().page(), "Run: python -m tests.dashboard.test_api_reference"


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    django.setup()
    PAGE.write_text(Reference().page())
