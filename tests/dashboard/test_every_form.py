"""Every form of the product is sent from a real browser. A new form fails the test until it is sent here too."""

import re
from itertools import count

import pytest
from django.conf import settings
from django.template.loaders.filesystem import Loader
from playwright.sync_api import Page, expect

from dashboard.accounts.access import sign_in_path
from tests.dashboard.browsing import browser_page
from tests.dashboard.samples import mbpp_file
from tests.dashboard.team import CHATS, use_everything

PASSWORD = "correct horse battery"
# A form without a button, like that of a chart's view, acts on each change.
REPORT_FORMS = """
    const report = (form) => formSent(form.getAttribute("data-template"));
    addEventListener("submit", ({ target }) => report(target));
    addEventListener("change", ({ target }) => target.form?.id === "chart-view" && report(target.form));
"""


def named(name: str, template: str) -> str:
    numbers = count(1)
    return re.sub(r"<form\b", lambda _: f'<form data-template="{name}, form {next(numbers)}"', template)


def every_form() -> set[str]:
    folder = settings.ASSETS / "templates"
    templates = (named(str(path.relative_to(folder)), path.read_text()) for path in folder.rglob("*.html"))
    return {form for template in templates for form in re.findall('data-template="([^"]+)"', template)}


class Person:
    def __init__(self, page: Page) -> None:
        self.page = page

    def at(self, address):
        self.page.goto(address)
        return self

    def follows(self, link):
        with self.page.expect_navigation():
            self.page.get_by_role("link", name=link).first.click()
        return self

    def fills(self, within="main", **values):
        for name, value in values.items():
            self.page.locator(f"{within} [name='{name}']:visible").first.fill(value)
        return self

    def attaches(self, name, data):
        self.page.set_input_files("[type=file]", {"name": name, "mimeType": "text/plain", "buffer": data})
        return self

    def presses(self, button):
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=button, exact=True).first.click()
        return self

    def chooses(self, label, option):
        with self.page.expect_navigation():
            self.page.get_by_label(label, exact=True).select_option(option)
        return self

    def searches(self, text):
        with self.page.expect_navigation():
            self.fills(q=text).page.keyboard.press("Enter")
        return self

    def sees(self, text):
        expect(self.page.locator("main")).to_contain_text(text)
        return self

    def sees_no(self, text):
        expect(self.page.locator("main")).not_to_contain_text(text)
        return self


def brings_tasks(person):
    person.at("/task-sets").attaches("sums.jsonl", mbpp_file()).presses("Upload").sees("2 tasks")
    person.presses("Stop").sees("Check again").presses("Audit").sees("queued")
    person.at("/task-sets/almanac").presses("Save a set without it").sees("almanac-audited").sees("1 task")
    person.at("/task-sets").attaches("quiz.csv", b"Prompt,Gold\nTwice 2?,4\n").presses("Upload")
    person.page.get_by_label("Statement").select_option("Prompt")
    person.page.get_by_label("Answer").select_option("Gold")
    person.presses("Add the set").sees("1 task")
    person.at("/task-sets/almanac-v2").presses("Remove test").sees("no longer has the test")
    person.at("/rubrics").searches("leap").follows("leap-years")
    person.fills(text="solution:\n- Is short.").presses("Save rubric").sees("The rubric is saved")


def makes_tasks(person):
    person.at("/task-sets").follows("From a repository").page.get_by_text("More settings").click()
    person.fills(repository="https://git.example/acme/sums", token="secret").presses("Make tasks").sees("0 of 20")
    person.presses("Stop").sees("stopped").follows("Try again").presses("Make tasks").sees("queued")
    person.at("/task-sets").follows("Private repositories").presses("Remove token").sees("is removed")
    person.at("/task-sets/calc-bugs").follows("made").presses("Audit").sees("queued")


def launches_and_controls(person, run):
    person.at("/runs/new").fills(name="launched", steps="7").presses("Launch run").sees("step 0 of 7")
    person.presses("Stop").sees("stopped").follows("Delete").presses("Delete the run").sees("“launched” is deleted")
    person.at("/runs/import").attaches("mine.jsonl", CHATS + b"\n").presses("Import").sees("mine.jsonl")
    person.at(run).sees("matched").presses("Dismiss").sees_no("matched")
    person.page.get_by_label("Log scale").check()
    expect(person.page).to_have_url(re.compile("log="))
    person.follows("Checkpoints").follows("Evaluate").presses("Evaluate").sees("Evaluates")
    person.at(run).follows("Checkpoints").presses("Export model").sees("No model yet")
    person.at("/").searches("lr1e-6").sees_no("second")
    person.at("/").page.get_by_label("Tick all").check()
    person.fills(tag="week-1").presses("Add tag").sees("week-1")
    person.page.get_by_label("Tick all").check()
    person.presses("Compare").chooses("Another metric", "mine").sees("Settings that differ")


def reads_and_reviews(person, run):
    person.at(f"{run}/tasks").searches("leap").follows("leap-years").presses("Block task").sees("Blocked by admin")
    person.at(f"{run}/groups").chooses("Order", "newest").follows("scikit-learn")
    person.presses("Add as a hidden test").sees("already a hidden test")
    person.fills("#discussion", text="Worth a look.").page.get_by_role(
        "button", name="Comment", exact=True
    ).last.click()
    expect(person.page.locator("#notes")).to_contain_text("Worth a look.")
    person.at(f"{run}/search").presses("Delete").sees_no("Saved search")
    person.searches("february").fills(name="Calendars").presses("Save as a curve").sees("Calendars")
    person.at("/labels").presses("Retire").sees("Restore").fills(name="sprawling").presses("Add label").sees(
        "sprawling"
    )
    person.at(f"{run}/review").presses("Delete").sees("No queue yet").presses("New queue").presses("Review")
    for number, rank in enumerate(person.page.get_by_label("Rank", exact=True).all(), 1):
        rank.fill(str(number))
    person.presses("Submit ranking").sees("is saved").presses("Next group").page.go_back()
    person.presses("Withdraw").sees("Rank it yourself")


def grades(person, run, shadow, endpoint):
    person.at("/endpoints").fills(name="hosted", url=endpoint.url, key="sk-secret").presses("Add endpoint")
    person.at("/endpoints/hosted").presses("Save").sees("hosted is saved")
    person.at("/endpoints/local").presses("Test endpoint").sees("judge")
    person.at("/graders/new").fills(name="strict").presses("Save grader").sees("strict@1 is saved")
    person.at(f"{run}/grader").presses("Re-grade").sees("Re-grade of")
    person.at(f"{shadow}/config").searches("lr").sees("1e-06").sees_no("No setting matches")
    person.at("/").follows("chats.jsonl").follows("A re-grade shows").presses("Grade this run").sees("waiting")
    person.at(f"{run}/grader").fills(**{"rubrics-pass_rate": "0.1"}).presses("Write rubrics").sees("Rubrics from")
    person.at(f"{run}/grader").follows("Teach a grader").presses("Start teaching").sees("queued")


def runs_the_team(person, endpoint):
    person.at("/workers").presses("Drain").sees("draining")
    person.at("/webhook").fills(url=endpoint.url).presses("Save").sees("Alerts go to")
    person.at("/account").presses("Revoke").sees("The token is revoked").presses("New token").sees("Copy it now")
    person.at("/people").presses("Withdraw").sees_no("invited")
    person.chooses("Role of a.viewer@example.org", "member").presses("Remove").sees("is removed")
    invitation = person.presses("Make an invitation link").page.locator("#new-link").inner_text()
    person.at("/account").fills(new_password1=PASSWORD, new_password2=PASSWORD).presses("Set password")
    person.sees("Your password is set").presses("Sign out")
    person.fills(username="admin", password=PASSWORD).presses("Sign in").sees("Runs").page.context.clear_cookies()
    person.at(invitation).fills(username="new", password1=PASSWORD, password2=PASSWORD).presses("Join").sees("New run")


@pytest.mark.slow
def test_every_form_does_what_its_button_says(server, admin, endpoint, monkeypatch, settings):
    read = Loader.get_contents
    monkeypatch.setattr(Loader, "get_contents", lambda self, origin: named(origin.template_name, read(self, origin)))
    settings.TEMPLATES = settings.TEMPLATES  # Empties the cache of templates, now and after the test.
    runs, sent = use_everything(admin, endpoint.url), set()
    run, shadow = runs["finished"].get_absolute_url(), runs["shadow"].get_absolute_url()
    with browser_page(server, sign_in_path(admin)) as page:
        page.on("dialog", lambda question: question.accept())
        page.expose_function("formSent", lambda form: sent.add(form))
        page.add_init_script(REPORT_FORMS)
        person = Person(page)
        brings_tasks(person)
        makes_tasks(person)
        launches_and_controls(person, run)
        reads_and_reviews(person, run)
        grades(person, run, shadow, endpoint)
        runs_the_team(person, endpoint)
    assert sent == every_form()
