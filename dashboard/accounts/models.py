from typing import ClassVar

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.hashers import make_password
from django.contrib.auth.validators import UnicodeUsernameValidator
from django.db import models

from dashboard.fields import AnyTextField


class Role(models.TextChoices):
    """Each role may do all that the one before it may."""

    VIEWER = "viewer"
    MEMBER = "member"
    ADMIN = "admin"


class Users(BaseUserManager["User"]):
    def create_superuser(self, username: str, password: str | None = None) -> "User":
        """For Django's `createsuperuser`."""
        return self.create(username=username, password=make_password(password), role=Role.ADMIN)


class User(AbstractBaseUser):
    """A person. One who is removed stays as the author of their work, and cannot sign in."""

    USERNAME_FIELD = "username"

    username = models.CharField(
        "name",
        max_length=60,
        unique=True,
        validators=[UnicodeUsernameValidator()],
        error_messages={"unique": "Somebody has that name already."},
    )
    role = models.CharField(choices=Role, default=Role.MEMBER)
    is_active = models.BooleanField(default=True)
    joined_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[Users] = Users()
    token_id: int  # Only on one whom a token has named.

    def set_password(self, raw_password: str | None) -> None:
        """Ends the sign-in links too, since one may lie in a log."""
        super().set_password(raw_password)
        if self.pk:
            self.signinlink_set.all().delete()

    def may(self, role: Role) -> bool:
        return Role.values.index(self.role) >= Role.values.index(role)

    @property
    def is_admin(self) -> bool:
        return self.may(Role.ADMIN)


class Secret(models.Model):
    """A random text that lets its holder in. Only its digest is stored."""

    user = models.ForeignKey(User, models.CASCADE)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        abstract = True


class SignInLink(Secret):
    def __str__(self) -> str:
        return f"sign-in link of {self.user}"


class Token(Secret):
    ending = models.CharField(max_length=4)  # Lets its owner tell tokens apart.

    def __str__(self) -> str:
        return f"…{self.ending}"


class Invitation(Secret):
    """An invitation's `user` is the admin who made it."""

    role = models.CharField(choices=Role)
    note = AnyTextField(default="")  # Whom it is for.

    def __str__(self) -> str:
        return f"{self.note or 'someone'} as {self.role}"


class FailedSignIn(models.Model):
    name = AnyTextField()
    address = models.CharField()
    time = models.DateTimeField(auto_now_add=True, db_index=True)

    def __str__(self) -> str:
        return f"{self.name} from {self.address}"
