import re

import pytest
from playwright.sync_api import Page, expect

from tests.tiny import tiny_run
from tests.workers.harness import ENDLESS, eventually

REWARD_POINTS = """() => document.querySelector('[data-key="reward/mean"] .plot')
    ?.data?.find((trace) => trace.meta === "reward/mean")?.y.length ?? 0"""


def reward_points(page: Page) -> int:
    assert not page.get_by_role("alert").count(), page.get_by_role("alert").inner_text()
    return page.evaluate(REWARD_POINTS)


@pytest.mark.slow
def test_a_person_launches_a_run_watches_it_and_opens_a_ranked_group(page, up, tmp_path):
    config = tiny_run(tmp_path, **ENDLESS)

    page.goto(up.link)
    page.get_by_role("link", name="Task sets").first.click()
    page.get_by_label("Task file").set_input_files(tmp_path / "tiny.jsonl")
    page.get_by_role("button", name="Upload").click()
    expect(page.locator("#check-result")).to_contain_text(re.compile(r"Reference solution passes\s*8"))

    page.goto(f"{up.url}/runs/new")
    page.get_by_label("TOML").fill(config.to_toml())
    expect(page.locator("[name='model.name']")).to_have_value(config.model.name)
    page.locator("#name").fill("my first run")
    page.get_by_role("button", name="Launch run").click()
    expect(page.get_by_role("heading", name="my first run")).to_be_visible()

    page.evaluate("window.neverReloaded = true")
    first = eventually(lambda: reward_points(page), seconds=300)
    eventually(lambda: reward_points(page) >= first + 2)
    assert page.evaluate("window.neverReloaded")

    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#run-status")).to_contain_text("stopped")
    page.get_by_role("link", name="Most credit moved").click()
    page.locator("#groups .row-link").first.click()
    best = page.get_by_role("article").first
    expect(best).to_contain_text("#1")
    expect(best).to_contain_text("return a + b")
    expect(best).to_contain_text("→")  # Its advantage, before and after grading.
