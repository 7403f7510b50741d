import re

import pytest
from django.test import Client
from django.utils import timezone

from dashboard.accounts import access, forms
from dashboard.accounts.models import FailedSignIn, Invitation, Role, User
from tests.dashboard.conftest import ApiClient
from tests.dashboard.samples import words

PASSWORD = "correct horse battery"


@pytest.fixture
def member(db) -> User:
    user = User(username="member")
    user.set_password(PASSWORD)
    user.save()
    return user


def link_in(response) -> str:
    return re.search(r"http://testserver(/(join|sign-in)/[\w-]+)", response.text)[1]


def join(path, name, password=PASSWORD):
    return Client().post(path, {"username": name, "password1": password, "password2": password}, follow=True)


def sign_in(name="member", password=PASSWORD, address="127.0.0.1") -> int:
    return Client(REMOTE_ADDR=address).post("/sign-in", {"username": name, "password": password}).status_code


def test_an_invitation_lets_one_person_in_with_its_role(person):
    path = link_in(person.post("/invitations", {"role": "viewer", "note": "the new hire"}))
    assert path.rpartition("/")[2] not in person.get("/people").text + str(Invitation.objects.values())
    assert "Somebody has that name" in join(path, "ADMIN").text
    assert "too common" in join(path, "first", "password").text
    assert join(path, "first").wsgi_request.user.role == "viewer"
    assert join(path, "second").status_code == 410
    assert "joined as viewer, invited by admin" in words(person.get("/activity"))


@pytest.mark.parametrize("how", ["expired", "withdrawn", "its maker was demoted"])
def test_an_invitation_lapses(person, admin, how):
    path = link_in(person.post("/invitations", {"role": "admin"}))
    if how == "expired":
        Invitation.objects.update(created_at=timezone.now() - access.INVITATION_LIFETIME)
    elif how == "withdrawn":
        person.post("/invitations", {"withdraw": Invitation.objects.get().pk})
    else:
        User.objects.update(role=Role.MEMBER)
    assert join(path, "late").status_code == 410
    assert User.objects.count() == 1


def test_a_reset_ends_every_way_in_but_its_link(person, member, client):
    client.force_login(member)
    script, earlier = ApiClient(access.create_token(member)), access.sign_in_path(member)
    path = link_in(person.post(f"/people/{member.pk}", {"reset": ""}))
    assert [client.get("/").status_code, script.get("/api/v1/runs").status_code, sign_in()] == [302, 401, 200]
    assert Client().get(earlier).status_code == 410
    assert "Set a password" in client.get(path, follow=True).text
    client.post("/account", {"new_password1": "another long phrase", "new_password2": "another long phrase"})
    assert sign_in(password="another long phrase") == 302


def test_a_removed_person_is_shut_out_even_once_brought_back(api, member, client):
    client.force_login(member)
    script = ApiClient(access.create_token(member))
    for is_active in (False, True):
        assert api.send(f"people/{member.pk}", {"is_active": is_active}, "PATCH").json()["is_active"] == is_active
        assert [client.get("/").status_code, script.get("/api/v1/runs").status_code, sign_in()] == [302, 401, 200]


def test_a_new_role_holds_at_once(person, member):
    script = ApiClient(access.create_token(member))
    person.post(f"/people/{member.pk}", {"role": "viewer"})
    assert script.send("runs", {"name": "run"}).json() == {"detail": "This needs the role member, and yours is viewer."}


@pytest.mark.parametrize("change", [{"role": "member"}, {"is_active": False}])
def test_the_last_admin_stays(api, admin, member, change):
    assert "last admin" in api.send(f"people/{admin.pk}", change, "PATCH").json()["detail"]
    assert api.read("activity")["count"] == 0
    api.send(f"people/{member.pk}", {"role": "admin"}, "PATCH")
    assert api.send(f"people/{admin.pk}", change, "PATCH").status_code == 200


def test_guessing_is_throttled_without_locking_the_person_out_elsewhere(member):
    assert {sign_in(password="guess") for _ in range(forms.MAX_OF_PAIR)} == {200}
    assert (sign_in(), sign_in(address="127.0.0.2")) == (429, 302)
    FailedSignIn.objects.update(time=timezone.now() - forms.WINDOW)
    assert sign_in() == 302


@pytest.mark.slow
def test_one_address_cannot_try_many_names_nor_many_addresses_one_name(member):
    for number in range(forms.MAX_OF_ADDRESS):
        sign_in(f"name{number}")
    assert sign_in() == 429
    for number in range(forms.MAX_OF_NAME):
        sign_in(password="guess", address=f"127.0.1.{number}")
    assert sign_in(address="127.0.0.2") == 429


def test_the_record_says_who_launched_stopped_and_deleted_what(api, colleague, person):
    run = colleague.send("runs", {"name": "<b>mine</b>", "config": {}}).json()["id"]
    api.send(f"runs/{run}/stop")
    api.send(f"runs/{run}/stop")
    colleague.send(f"runs/{run}", method="DELETE")
    listed = [(one["person"], one["verb"]) for one in api.read("activity", run=run)["items"]]
    assert listed == [("colleague", "deleted"), ("admin", "stopped"), ("colleague", "launched")]
    assert person.get("/activity?person=colleague").text.count("&lt;b&gt;mine") == 2
