"""The forms for signing in and joining. Wrong passwords are counted in the database, so a restart forgets none."""

from datetime import timedelta
from typing import Any

from django.contrib.auth.forms import AuthenticationForm, BaseUserCreationForm
from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.utils import timezone

from dashboard.accounts.models import FailedSignIn, User
from dashboard.fields import storable

WINDOW = timedelta(minutes=15)
MAX_OF_PAIR, MAX_OF_ADDRESS, MAX_OF_NAME = 5, 30, 50  # One stranger alone cannot lock a person out.
NAME_RULE = "Letters, digits and @ . + - _, with no spaces."


def begin_try(name: str, address: str) -> bool:
    """Whether the password may be checked. The try counts as failed until `forgive`, so many at once gain nothing."""
    FailedSignIn.objects.filter(time__lt=timezone.now() - WINDOW).delete()
    this = FailedSignIn.objects.create(name=name, address=address)
    of_name = FailedSignIn.objects.filter(name=storable(name))
    allowed = (
        of_name.filter(address=address).count() <= MAX_OF_PAIR
        and FailedSignIn.objects.filter(address=address).count() <= MAX_OF_ADDRESS
        and of_name.count() <= MAX_OF_NAME
    )
    if not allowed:
        this.delete()
    return allowed


def forgive(name: str, address: str) -> None:
    FailedSignIn.objects.filter(name=storable(name), address=address).delete()


class SignInForm(AuthenticationForm):
    error_messages = AuthenticationForm.error_messages | {"invalid_login": "That name and password do not match."}

    def clean(self) -> dict[str, Any]:
        name, address = self.cleaned_data.get("username"), self.request.META["REMOTE_ADDR"] if self.request else ""
        if self.errors or not name:
            raise self.get_invalid_login_error()
        if not begin_try(name, address):
            minutes = WINDOW.seconds // 60
            raise ValidationError(f"Too many wrong passwords. Wait {minutes} minutes, or ask an admin.", "throttled")
        cleaned = super().clean()
        forgive(name, address)
        return cleaned


class JoinForm(BaseUserCreationForm):  # type: ignore[type-arg]
    class Meta:
        model = User
        fields = ["username"]
        help_texts = {"username": NAME_RULE}
        error_messages = {"username": {"invalid": NAME_RULE}}

    def __init__(self, data: QueryDict | None) -> None:
        super().__init__(data)
        self.fields["password1"].help_text = "At least 8 characters, and not a common one."
        self.fields["password2"].help_text = ""

    def clean_username(self) -> str:
        name: str = self.cleaned_data["username"]
        if User.objects.filter(username__iexact=name).exists():
            raise self.instance.unique_error_message(User, ["username"])
        return name
