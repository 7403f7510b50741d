from django.contrib.auth.models import AbstractUser
from django.db import models


class User(AbstractUser):
    """A person who may sign in."""


class Secret(models.Model):
    """Something that proves who its holder is. Only its digest is stored."""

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
