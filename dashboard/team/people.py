"""Every change to who may sign in, and as what."""

from django.db import transaction
from pydantic import Field

from dashboard.accounts import access
from dashboard.accounts.forms import JoinForm
from dashboard.accounts.models import FailedSignIn, Invitation, Role, User
from dashboard.activity.log import record
from dashboard.pages.inputs import Posted
from rankwise.errors import InputError


class NewInvitation(Posted):
    role: Role = Role.MEMBER
    note: str = Field("", max_length=200)


class PersonChange(Posted):
    role: Role | None = None
    is_active: bool | None = Field(None, description="False removes the person. Their work stays.")


def invite(new: NewInvitation, admin: User) -> str:
    record(admin, "invited", f"{new.note or 'someone'} as {new.role}")
    return access.invitation_path(new.role, new.note, admin)


@transaction.atomic
def join(invitation: Invitation, form: JoinForm) -> User | None:
    """Of two who send one invitation at once, only the one who deletes it gets in."""
    if not Invitation.objects.filter(pk=invitation.pk).delete()[0]:
        return None
    form.instance.role = invitation.role
    person: User = form.save()
    record(person, "joined", f"as {person.role}, invited by {invitation.user}")
    return person


@transaction.atomic
def change(person: User, changes: PersonChange, admin: User) -> None:
    admins = User.objects.filter(role=Role.ADMIN, is_active=True)
    list(admins.select_for_update(no_key=True).order_by("pk"))  # Otherwise two admins could demote each other at once.
    person.refresh_from_db()
    if changes.role not in (None, person.role):
        person.role = str(changes.role)
        record(admin, "changed the role of", f"{person} to {person.role}")
    if changes.is_active not in (None, person.is_active):
        person.is_active = bool(changes.is_active)
        record(admin, "brought back" if person.is_active else "removed", str(person))
        _shut_out(person)
    person.save()
    if not admins.exists():
        raise InputError(f"{person} is the last admin. Make someone else an admin first.")


@transaction.atomic
def reset(person: User, admin: User) -> str:
    """Returns the path of a sign-in link, which is now the person's only way in."""
    if person == admin or not person.is_active:
        raise InputError("Set your own password on your account page." if person.is_active else f"{person} is removed.")
    _shut_out(person)
    person.save(update_fields=["password"])
    record(admin, "reset the password of", str(person))
    return access.sign_in_path(person)


def _shut_out(person: User) -> None:
    """The caller saves the person. Sessions end with the password that they were made under."""
    person.set_unusable_password()
    for secrets in (person.token_set, person.signinlink_set, person.invitation_set):
        secrets.all().delete()
    FailedSignIn.objects.filter(name=person.username).delete()
