import base64
import json

import pytest
import redis
from django.db import transaction

from dashboard import queue
from dashboard.launching.launch import queue_run
from dashboard.runs.models import Run
from trainer.config import RunConfig


def test_a_run_reaches_the_broker_by_name_and_only_on_commit(transactional_db, admin, settings):
    with redis.Redis.from_url(settings.REDIS_URL) as broker:
        broker.delete("celery")
        with transaction.atomic():
            run = queue_run("repair", RunConfig(), admin)
            assert broker.llen("celery") == 0
        message = json.loads(broker.lpop("celery"))
    assert message["headers"]["task"] == "rankwise.train"
    assert json.loads(base64.b64decode(message["body"]))[0] == [run.pk]


def test_a_run_is_queued_and_controlled_while_the_broker_is_down(transactional_db, person, settings, tmp_path):
    settings.REDIS_URL = f"unix://{tmp_path}/gone"
    layer = settings.CHANNEL_LAYERS["default"] | {"CONFIG": {"hosts": [settings.REDIS_URL]}}
    settings.CHANNEL_LAYERS = {"default": layer}
    assert person.post("/runs/new", {"name": "repair"}).status_code == 302
    run = Run.objects.get(status="queued")
    person.post(f"/runs/{run.pk}/control", {"command": "pause"})
    assert Run.objects.get().status == "paused"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("redis://host:1/2", "redis://host:1/2"),
        ("unix:///run/v.sock?db=3", "redis+socket:///run/v.sock?virtual_host=3"),
    ],
)
def test_the_broker_url_follows_redis_url(settings, given, expected):
    settings.REDIS_URL = given
    assert queue.broker_url() == expected


@pytest.mark.parametrize(
    ("query", "spelt"),
    [("", "?ssl_cert_reqs=required"), ("?ssl_ca_certs=a", "?ssl_ca_certs=a&ssl_cert_reqs=required")],
)
def test_a_brokers_certificate_is_checked(settings, query, spelt):
    settings.REDIS_URL = f"rediss://broker.invalid/0{query}"
    assert queue.broker_url() == f"rediss://broker.invalid/0{spelt}"
