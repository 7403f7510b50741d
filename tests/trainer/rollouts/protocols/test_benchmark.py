import asyncio

import pytest

from benchmarks.proxy import Workload, measure
from tests.tiny import tiny_tokenizer


@pytest.mark.slow
def test_the_benchmark_plays_each_protocol_through_the_whole_proxy_without_a_fork(tmp_path):
    tiny_tokenizer().save_pretrained(tmp_path)
    workload = Workload(model=str(tmp_path), rollouts=24, turns=3, wait_seconds=0.01, prompt_chars=50, output_chars=50)
    report = asyncio.run(measure(workload))
    assert (report["turns"], report["forks"]) == (72, 0)
    assert report["final_context_tokens"] > 3 * report["reply_tokens"]
