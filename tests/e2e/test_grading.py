import pytest
from playwright.sync_api import expect

from rankwise.settings import GraderConfig
from tests.endpoint import fair, refusal
from tests.tiny import tiny_run

KEY = "sk-not-a-real-key"


@pytest.mark.slow
def test_a_person_adds_an_endpoint_trains_with_its_grader_reads_it_and_regrades(page, up, endpoint, tmp_path):
    page.goto(up.link)
    page.goto(f"{up.url}/endpoints")
    for label, value in {"Name": "local", "Address": endpoint.url, "Key": KEY}.items():
        page.get_by_label(label, exact=True).fill(value)
    page.get_by_role("button", name="Add endpoint").click()
    page.get_by_role("button", name="Test endpoint").click()
    expect(page.get_by_role("status").first).to_contain_text("judge answered")

    page.goto(f"{up.url}/graders/new")
    page.get_by_label("Name", exact=True).fill("judge")
    page.get_by_label("Kind").select_option("agentic")
    page.get_by_label("Model").fill("judge")
    page.get_by_label("Endpoint").select_option("local")
    page.get_by_role("button", name="Save grader").click()
    page.goto(f"{up.url}/endpoints/local")
    expect(page.get_by_label("Test with the settings of")).to_have_value("judge@1")
    endpoint.script += [fair, refusal(400, "The history is wrong.")]
    page.get_by_role("button", name="Test endpoint").click()
    expect(page.get_by_role("status").first).to_contain_text("The second turn failed")

    config = tiny_run(tmp_path, steps=2, tasks={"train": ["tiny"]})
    page.goto(f"{up.url}/task-sets")
    page.get_by_label("Task file").set_input_files(tmp_path / "tiny.jsonl")
    page.get_by_role("button", name="Upload").click()
    page.goto(f"{up.url}/runs/new")
    page.get_by_label("TOML").fill(config.model_copy(update={"grader": GraderConfig(name="judge@1")}).to_toml())
    expect(page.get_by_label("Grader", exact=True)).to_have_value("judge@1")
    page.get_by_role("button", name="Launch run").click()
    expect(page.locator("#run-status")).to_contain_text("finished")
    run = page.url

    page.locator("#latest-groups .row-link").first.click()
    page.get_by_role("link", name="Grader's transcript").click()
    expect(page.get_by_role("article")).to_contain_text("facts.txt")

    page.goto(f"{run}/grader")
    expect(page.get_by_role("heading", name="Tokens per verdict")).to_be_visible()
    page.get_by_role("button", name="Re-grade").click()
    expect(page.locator("#run-status")).to_contain_text("finished")
    expect(page.locator("#results .row-link")).to_have_count(4)
    assert set(endpoint.keys) == {KEY}
    assert not [file for file in (up.home / "runs").rglob("*.*") if KEY.encode() in file.read_bytes()]
