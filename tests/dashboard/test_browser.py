"""The scripts of the pages, in a real browser. Any error in its console fails the test."""

import re
from unittest.mock import Mock

import pytest
from playwright.sync_api import expect

from dashboard.accounts.access import sign_in_path
from dashboard.ingest import store_events
from dashboard.launching.launch import queue_run
from dashboard.runs import lifecycle
from dashboard.search import queries, views
from dashboard.search.queries import SlowSearchError
from rankwise.events import Measured
from tests.dashboard.browsing import browser_page
from tests.dashboard.samples import events, graded_group, report, reward
from trainer.config import RunConfig

pytestmark = pytest.mark.slow


@pytest.fixture
def page(server, admin, run, token):
    """Playwright's event loop rules out the ORM, so `run` gets its data first and tests go on through the API."""
    for step in range(1, 21):
        report(run, reward(step, step / 100), Measured(step=step, values={"policy/entropy": step}), graded_group(step))
    with browser_page(server, sign_in_path(admin)) as page:
        yield page


@pytest.fixture
def post(page, token):
    headers = {"Authorization": f"Bearer {token}"}
    return lambda path, body=None: page.request.post(f"/api/v1/{path}", data=body, headers=headers).json()


def test_the_list_and_the_curves_update_themselves_and_survive_a_dropped_socket(page, post):
    def send(step, value):
        post(f"runs/{run_id}/metrics", {"steps": [{"step": step, "values": {"reward/mean": value, "<b>k": 1}}]})

    page.add_init_script("WebSocket = class extends WebSocket { constructor(url) { super(url); self.socket = this } }")
    run_id = post("runs", {"name": "outside"})["id"]
    page.get_by_role("link", name="outside").click()
    expect(page.get_by_text("No points yet")).to_be_visible()
    chart = page.locator("#curves [data-key='reward/mean']")
    send(1, 0.25)
    expect(chart).to_contain_text("0.250")
    page.evaluate("socket.close()")
    send(2, "NaN")
    send(3, 0.75)
    expect(chart).to_contain_text("0.7501 not finite")
    assert chart.locator(".plot").evaluate("plot => plot.data[0].y") == [0.25, None, 0.75]
    expect(page.locator("#run-status")).to_contain_text("step 3")
    page.get_by_label("Find a metric").fill("<b>")
    expect(page.get_by_role("heading", name="<b>k")).to_be_visible()


def test_charts_share_hover_and_zoom_and_a_click_opens_the_step(page, run):
    page.goto(f"/runs/{run.pk}")
    entropy = page.locator("#curves [data-key='policy/entropy']")
    expect(entropy).to_contain_text("step 20")

    def move_to(step):
        box = page.locator("#curves [data-key='reward/mean'] .nsewdrag").bounding_box()  # A notice may have moved it.
        page.mouse.move(box["x"] + box["width"] * ((step - 1) / 19 + 0.025) / 1.05, box["y"] + 40, steps=4)

    move_to(5)
    expect(entropy).to_contain_text("step 5")
    page.mouse.down()
    move_to(12)
    page.mouse.up()
    page.wait_for_url(re.compile("zoom="))
    page.reload()
    expect(entropy).to_contain_text("step 20")
    assert entropy.locator(".plot").evaluate("plot => plot.layout.xaxis.range") == pytest.approx([5, 12], abs=0.2)

    page.get_by_role("button", name="Reset zoom").click()
    page.wait_for_function("() => document.querySelector('.plot').layout.xaxis.range[1] > 20")
    move_to(7)
    expect(entropy).to_contain_text("step 7")
    page.mouse.down()
    page.mouse.up()
    page.wait_for_url("**/groups?step=7")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile(r"/groups/\d+"))
    page.keyboard.press("2")
    expect(page.get_by_text("listed plain").first).to_be_visible()


def test_the_form_and_its_toml_follow_each_other(page):
    page.goto("/runs/new")
    steps, toml = page.locator("[name=steps]"), page.get_by_label("TOML")
    steps.fill("0")
    expect(page.locator("#error-steps")).to_contain_text("greater than or equal to 1")
    steps.fill("33")
    expect(toml).to_have_value(re.compile("steps = 33"))
    expect(page.locator("#error-steps")).to_be_hidden()
    page.locator("#toml-file").set_input_files({"name": "a.toml", "mimeType": "text/plain", "buffer": b"steps = 44"})
    expect(steps).to_have_value("44")

    model = page.locator("[name='model.name']")
    model.fill("nobody/model")
    model.blur()
    expect(page.locator("#problems")).to_contain_text("no model named nobody/model")
    model.fill("somebody/model")
    page.get_by_role("button", name="Launch run").click()
    expect(page.locator("#run-status")).to_contain_text("step 0 of 44")
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#run-status")).to_contain_text("paused")


def test_the_openapi_page_loads_from_local_files(page):
    page.goto("/api/v1/docs")
    page.get_by_text("Get Series").click()
    expect(page.get_by_text("Spikes stay")).to_be_visible()


def test_a_long_curve_keeps_its_spike_and_a_zoom_shows_every_point(page, post):
    run_id = post("runs", {"name": "long"})["id"]
    steps = [{"step": step, "values": {"reward/mean": 9 if step == 12_345 else step % 7 / 7}} for step in range(30_000)]
    post(f"runs/{run_id}/metrics", {"steps": steps})
    drawn = "document.querySelector(\"#curves [data-key='reward/mean'] .plot\")?.data?.[0]"
    page.goto(f"/runs/{run_id}")
    page.wait_for_function(f"() => {drawn}?.y.includes(9) && {drawn}.x.length <= 4000")
    page.goto(f"/runs/{run_id}?zoom=20000,20500")
    page.wait_for_function(f"() => {drawn}?.x.filter(step => 20000 <= step && step <= 20500).length == 501")
    page.goto(f"/compare?run={run_id}&run={post('runs', {'name': 'other'})['id']}&zoom=20000,20500")
    compared = "document.querySelector('.plot')?.data?.[0]"
    page.wait_for_function(f"() => {compared}?.x.filter(step => 20000 <= step && step <= 20500).length == 501")


def drawn(page, key=None):
    """Waits until the chart of a key, or the first of a comparison, has these points."""
    chart = page.locator(f"#curves [data-key='{key}']" if key else ".chart").first
    has = """([chart, x, y]) => {
        const trace = chart.querySelector(".plot").data?.find((one) => one.meta);
        return trace && JSON.stringify([trace.x, trace.y]) === JSON.stringify([x, y]);
    }"""

    def wait(x, y):
        page.wait_for_function(has, arg=[chart.element_handle(), x, y])
        return chart

    return wait


def test_any_metric_is_an_axis_that_is_live_and_kept_in_the_address(page, post):
    def send(*steps):
        post(f"runs/{run_id}/metrics", {"steps": [{"step": step, "values": values} for step, values in steps]})

    run_id = post("runs", {"name": "outside"})["id"]
    send(*((step, {"reward/mean": step / 10}) for step in range(1, 6)), (9, {"policy/entropy": 1}))
    send((1, {"time": 3e-5}), (2, {"time": "NaN"}), (3, {"time": 1e-5}), (5, {"time": 2e-5}))
    page.goto(f"/runs/{run_id}")
    page.get_by_label("Horizontal axis").select_option("metric:time")
    reward_chart = drawn(page, "reward/mean")
    reward_chart([3e-5, 1e-5, 2e-5], [0.1, 0.3, 0.5])
    expect(page.locator("#curves [data-key='policy/entropy']")).to_contain_text("No step has both this and time.")
    page.reload()
    reward_chart([3e-5, 1e-5, 2e-5], [0.1, 0.3, 0.5])
    send((4, {"time": 4e-5}))
    plot = reward_chart([3e-5, 1e-5, 4e-5, 2e-5], [0.1, 0.3, 0.4, 0.5]).locator(".plot")
    assert plot.evaluate("plot => plot.data[0].mode") == "markers"
    plot.evaluate("plot => void Plotly.relayout(plot, {'xaxis.range': [1.5e-5, 3.5e-5]})")
    page.wait_for_url(re.compile("zoom=0.000015%2C0.000035"))

    page.goto(f"/compare?run={run_id}&run={post('runs', {'name': 'other'})['id']}")
    page.get_by_label("Horizontal axis").select_option("metric:time")
    drawn(page)([3e-5, 1e-5, 4e-5, 2e-5], [0.1, 0.3, 0.4, 0.5])
    page.get_by_label("Another metric").select_option("time")
    page.wait_for_url(re.compile("key=time"))
    drawn(page)([3e-5, 1e-5, 4e-5, 2e-5], [3e-5, 1e-5, 4e-5, 2e-5])


def test_a_thinned_curve_keeps_every_step_of_a_sparse_axis(page, post):
    run_id, marked = post("runs", {"name": "long"})["id"], range(7, 9000, 500)
    steps = [{"step": n, "values": {"reward/mean": 0.5} | ({"epoch": n} if n in marked else {})} for n in range(9000)]
    post(f"runs/{run_id}/metrics", {"steps": steps})
    page.goto(f"/runs/{run_id}?x=epoch")
    drawn(page, "reward/mean")(list(marked), [0.5] * len(marked))


@pytest.fixture
def timed(admin):
    """A minute passes between events, and the first is of a metric that no chart in sight shows."""
    run = lifecycle.claim(queue_run("timed", RunConfig(), admin).pk, "worker-2")
    steps = (Measured(step=step, values={"reward/mean": step, "length/tokens_total": 100 * step}) for step in (1, 2))
    bodies = [Measured(step=0, values={"setup/seconds": 1}), reward(0, 0), *steps, graded_group(2), graded_group(3)]
    store_events(run.pk, run.attempt, events(run, *bodies, seconds_apart=60), 1)
    return run


def test_a_run_s_page_and_a_comparison_have_the_same_clock_and_tokens(timed, page, post):
    other = post("runs", {"name": "other"})["id"]
    for path, key in ((f"/runs/{timed.pk}?", "reward/mean"), (f"/compare?run={timed.pk}&run={other}&", None)):
        page.goto(f"{path}x=time")
        drawn(page, key)([1, 2, 3], [0, 1, 2])
        page.get_by_label("Horizontal axis").select_option("tokens")
        drawn(page, key)([0, 100, 200], [0, 1, 2])
    page.goto(f"/runs/{timed.pk}/task?source=demo&task=clamp+plain&x=time")
    drawn(page)([4, 5], [0.75, 0.75])


def test_a_page_follows_a_run_that_ends_without_points_or_stops_learning(page, post):
    run_id = post("runs", {"name": "outside"})["id"]
    page.goto(f"/runs/{run_id}")
    expect(page.get_by_text("No points yet")).to_be_visible()
    post(f"runs/{run_id}/stop")
    expect(page.get_by_role("heading", name="No curves")).to_be_visible()
    post(f"runs/{run_id}/resume")
    post(f"runs/{run_id}/metrics", {"steps": [{"step": step, "values": {"reward/mean": 0}} for step in range(5)]})
    expect(page.get_by_role("heading", name="Nothing passes")).to_be_visible()
    expect(page.locator("#diagnosis circle")).to_have_count(5)
    expect(page.locator("#no-curves")).to_be_hidden()


def test_a_slow_search_shows_its_progress_and_can_be_stopped_and_taken_up_again(page, monkeypatch):
    monkeypatch.setattr(views, "time_limit", Mock(side_effect=SlowSearchError))
    monkeypatch.setattr(queries, "QUICK_SECONDS", 0)
    monkeypatch.setattr(queries, "SLICE_ROLLOUTS", 25)
    page.route("**/search/more*", lambda route: route.continue_() if "before=&" in route.request.url else None)
    page.goto("/search?q=fixed")
    expect(page.locator("#scan")).to_contain_text("5 found in the newest 25% of the rollouts. Searching.")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#scan")).to_contain_text("Stopped.")
    page.unroute_all(behavior="ignoreErrors")
    page.get_by_role("button", name="Search on").click()
    expect(page.locator("#scan")).to_contain_text("20 found. All rollouts are searched.")
    expect(page.locator("#hits mark")).to_have_count(20)


def test_an_invited_viewer_reads_a_run_and_is_offered_no_action(page, run):
    page.goto("/people")
    page.locator("form[action='/invitations'] select").select_option("viewer")
    page.get_by_role("button", name="Make an invitation link").click()
    link = page.locator("#new-link").inner_text()
    expect(page).to_have_url("/people")  # The page's script runs after the link is shown.
    page.reload()
    expect(page.get_by_role("button", name="Withdraw")).to_have_count(1)
    page.context.clear_cookies()
    page.goto(link)
    page.locator("[name=username]").fill("reader")
    for field in page.locator("[type=password]").all():
        field.fill("correct horse battery")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="repair")).to_be_visible()
    expect(page.get_by_role("link", name="New run")).to_be_hidden()
    page.get_by_role("link", name="repair").click()
    expect(page.locator("#curves [data-key='reward/mean']")).to_contain_text("0.200")
    expect(page.get_by_role("button", name="Pause")).to_be_hidden()


def test_a_sweep_is_launched_from_the_form_and_stopped_from_the_list(page):
    page.goto("/runs/new")
    page.get_by_text("Launch every combination").click()
    page.get_by_label("Settings to vary").fill("credit.mode = [binary]")
    expect(page.locator("#error-sweep")).to_contain_text("Words need quotes")
    page.get_by_label("Settings to vary").fill('credit.mode = ["binary", "redistribute"]')
    page.get_by_label("Seeds", exact=True).fill("2")
    page.get_by_role("button", name="Launch 4 runs").click()
    page.get_by_role("link", name="See their progress").click()
    page.get_by_label("Tick all").check()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#runs").get_by_text("stopped")).to_have_count(4)
