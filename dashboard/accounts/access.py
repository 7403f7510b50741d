"""Makes and checks the ways in: one-time links, invitations and API tokens."""

import hashlib
import secrets
from datetime import timedelta

from django.contrib.auth.hashers import make_password
from django.db.models import QuerySet
from django.utils import timezone

from dashboard.accounts.models import Invitation, Role, SignInLink, Token, User

LINK_LIFETIME = timedelta(hours=24)
INVITATION_LIFETIME = timedelta(days=7)


def ensure_first_admin() -> User:
    """The oldest admin, made without a usable password if there is none."""
    if admin := User.objects.filter(role=Role.ADMIN, is_active=True).order_by("pk").first():
        return admin
    defaults = {"role": Role.ADMIN, "password": make_password(None)}
    return User.objects.get_or_create(username="admin", defaults=defaults)[0]


def sign_in_path(user: User) -> str:
    secret = secrets.token_urlsafe(32)
    SignInLink.objects.filter(created_at__lt=timezone.now() - LINK_LIFETIME).delete()
    SignInLink.objects.create(user=user, digest=_digest(secret))
    return f"/sign-in/{secret}"


def open_link(secret: str) -> SignInLink | None:
    fresh = SignInLink.objects.filter(created_at__gte=timezone.now() - LINK_LIFETIME, user__is_active=True)
    return fresh.filter(digest=_digest(secret)).select_related("user").first()


def redeem_link(secret: str) -> User | None:
    """Uses the link up. Of two requests at once, only the one that deletes it gets the user."""
    link = open_link(secret)
    return link.user if link and link.delete()[0] else None


def create_token(user: User) -> str:
    secret = f"rw_{secrets.token_urlsafe(32)}"
    Token.objects.create(user=user, digest=_digest(secret), ending=secret[-4:])
    return secret


def bearer_of(authorization: str) -> User | None:
    """The owner of the token in an Authorization header, with its id as `token_id`."""
    scheme, _, secret = authorization.partition(" ")
    if scheme.lower() != "bearer":
        return None
    # Every API request asks this, and the ORM would take longer to write the query than PostgreSQL to answer it.
    query = """SELECT u.*, t.id AS token_id FROM accounts_user u JOIN accounts_token t ON t.user_id = u.id
        WHERE t.digest = %s AND u.is_active"""
    return next(iter(User.objects.raw(query, [_digest(secret.strip())])), None)


def invitation_path(role: Role, note: str, admin: User) -> str:
    secret = secrets.token_urlsafe(32)
    Invitation.objects.create(user=admin, digest=_digest(secret), role=role, note=note)
    return f"/join/{secret}"


def open_invitations() -> QuerySet[Invitation]:
    """An invitation lapses when its maker is no longer an admin."""
    fresh = Invitation.objects.filter(created_at__gte=timezone.now() - INVITATION_LIFETIME)
    return fresh.filter(user__is_active=True, user__role=Role.ADMIN).select_related("user").order_by("pk")


def open_invitation(secret: str) -> Invitation | None:
    return open_invitations().filter(digest=_digest(secret)).first()


def _digest(secret: str) -> str:
    # A secret is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
