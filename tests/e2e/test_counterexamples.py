import json

import pytest
from playwright.sync_api import expect

from rankwise.records import Case
from tests.almanac import TASK, almanac_group
from tests.workers.harness import rankwise
from trainer.tasks import dump_tasks


@pytest.mark.slow
def test_a_person_reads_a_counterexample_adds_it_and_sees_the_same_patch_fail(page, up, tmp_path):
    group = almanac_group()
    (tasks := tmp_path / "almanac.jsonl").write_text(dump_tasks([TASK]))
    (groups := tmp_path / "groups.jsonl").write_text(Case(step=1, group=group).model_dump_json())
    page.goto(up.link)
    page.goto(f"{up.url}/task-sets")
    page.get_by_label("Task file").set_input_files(tasks)
    page.get_by_role("button", name="Upload").click()
    page.goto(f"{up.url}/runs/import")
    page.locator("[type=file]").first.set_input_files(groups)
    page.get_by_role("button", name="Import").click()
    expect(page.locator("#run-status")).to_contain_text("finished")
    page.get_by_role("link", name="Grader", exact=True).click()
    page.get_by_role("button", name="Re-grade").click()
    expect(page.locator("#run-status")).to_contain_text("finished")
    page.locator("#results .row-link").click()

    finding = page.get_by_role("article", name="Rollout B").locator(".line + .finding:has(.counterexample)").first
    expect(finding.locator("dd")).to_contain_text(["days_in_month(", "29", "28"])
    finding.get_by_role("button", name="Add as a hidden test").dblclick()
    expect(finding).to_contain_text("already a hidden test")
    finding.get_by_role("link", name="almanac-v2").click()
    expect(page.locator("#trial")).to_contain_text("The same patch fails on this version")
    expect(page.locator("#check-result dd")).to_have_text(["1", "1", "1", "0"])

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    download.value.save_as(stronger := tmp_path / download.value.suggested_filename)
    rows = (json.dumps({"task": TASK.id, "patch": rollout.patch}) for rollout in group.passers)
    (patches := tmp_path / "patches.jsonl").write_text("\n".join(rows))
    for file, passed in ((tasks, [True, True]), (stronger, [True, False])):
        results = json.loads(rankwise(up.home, "verify", file, patches, "--json").stdout)["results"]
        assert [result["passed"] for result in results] == passed

    page.get_by_role("link", name="Train on this set").click()
    choices = page.get_by_role("group", name="Training tasks")
    expect(choices.get_by_role("checkbox")).to_have_count(3)
    expect(choices.get_by_label("almanac-v2")).to_be_checked()
