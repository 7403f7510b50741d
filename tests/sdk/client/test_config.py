import json
import math
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import rankwise
from rankwise.client.config import plain_config
from tests.sdk.client.scripts import bodies, opened

SECRET = "Zq81mmTr0pXw"


@pytest.mark.parametrize(
    "config",
    [
        *({name: SECRET} for name in ("api_key", "apiKey", "hub_token", "HF_TOKEN", "token", "db_password", "key")),
        *({name: SECRET} for name in ("wandb_key", "client_secret", "aws_secret_access_key", "judge.token")),
        {"headers": {"Authorization": f"Basic {SECRET}"}},
        {"api_keys": [SECRET]},
        {"url": f"postgres://me:{SECRET}@db/runs"},
        {"url": f"redis://me:{SECRET}/+@db"},
        {"url": f"https://judge/v1?model=a&api_key={SECRET}"},
        {"command": f"serve --port 1 --api-key {SECRET} --fast"},
        {"command": ["serve", "--api-key", SECRET]},
        {"command": [f"OPENAI_API_KEY={SECRET}"]},
        {"environment": json.dumps({"WANDB_API_KEY": SECRET})},
        {"note": f"hf_{SECRET}{SECRET}"},
        {"path": Path(f"/data/sk-{SECRET}{SECRET}")},
        {"nested": [Namespace(password=SECRET)]},
    ],
    ids=str,
)
def test_secrets_are_left_out(config):
    assert SECRET not in json.dumps(plain_config(config))


def test_settings_that_only_sound_secret_stay():
    config = {
        "max_tokens": 64,
        "eos_token": "END",
        "pad_token_id": 0,
        "tokenizer": "a/b",
        "mask_token": "<mask>",
        "prompt_key": "prompt",
        "reward_fn_key": "data_source",
        "loss_agg_mode": "token-mean",
        "monkey": "A1",
        "use_auth_token": False,
        "max_token_len_per_gpu": 4096,
        "url": "http://judge:8000/v1?model=a",
        "out": "/runs/hf_model_step_1000_merged",
        "author": "me",
        "pass_reward": 1.0,
        "command": "train --max-tokens 64 --input-key prompt lr=1e-5",
    }
    assert plain_config(config) == config


def test_a_secret_of_the_environment_is_hidden_under_any_name(monkeypatch):
    monkeypatch.setenv("RANKWISE_TOKEN", SECRET)
    run = rankwise.init(config={"odd": f"a {SECRET} b"})
    run.log_text(f"Calling with {SECRET}")
    run.finish(ValueError(f"{SECRET} was refused"))
    assert opened(run.dir)[0].config == {"odd": "a … b"}
    assert bodies(run.dir, "ended")[0].cause == "ValueError: … was refused"
    assert not any(SECRET in path.read_text() for path in run.dir.iterdir())


def test_any_object_becomes_json():
    @dataclass
    class Settings:
        dtype: torch.dtype
        inner: Namespace

    (loop := []).append(loop)
    inner = Namespace(path=Path("a"), clip=math.inf, rate=np.float32(0.5), sizes=(1, 2), reward=len, loop=loop)
    with rankwise.init(config=Settings(torch.bfloat16, inner)) as run:
        pass
    plain = {"path": "a", "clip": "inf", "rate": 0.5, "sizes": [1, 2], "reward": "len", "loop": ["…"]}
    assert opened(run.dir)[0].config == {"dtype": "torch.bfloat16", "inner": plain}
