"""Settings come from the environment. Importing them needs no service and writes nothing."""

import os
import secrets
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit

import dj_database_url
from django.http.request import split_domain_port

PACKAGE = Path(__file__).resolve().parent
# A wheel holds templates/ and static/ inside the package. A checkout holds them beside it.
ASSETS = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent

DEBUG = False
LASTING_SECRET_KEY = os.environ.get("RANKWISE_SECRET_KEY", "")  # Stored secrets are encrypted under no other.
# Commands that serve nothing sign nothing, so any key will do for them.
SECRET_KEY = LASTING_SECRET_KEY or secrets.token_urlsafe(50)
ALLOWED_HOSTS = (os.environ.get("RANKWISE_ALLOWED_HOSTS") or "localhost,127.0.0.1,[::1]").replace(",", " ").split()

# Where people reach the dashboard, when a proxy stands in front of it.
PUBLIC_URL = os.environ.get("RANKWISE_URL", "").rstrip("/")
_public = urlsplit(PUBLIC_URL)
if _public.hostname:
    ALLOWED_HOSTS.append(split_domain_port(_public.netloc)[0])
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
if _public.scheme == "https":
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = SECURE_HSTS_INCLUDE_SUBDOMAINS = True
    SECURE_SSL_HOST = _public.netloc
    SECURE_REDIRECT_EXEMPT = ["^health$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SILENCED_SYSTEM_CHECKS = ["security.W021"]  # Only a domain's owner can choose to have browsers preload it.

INSTALLED_APPS = [
    "workers",
    "dashboard.accounts",
    "dashboard.activity",
    "dashboard.alerts",
    "dashboard.encryption",
    "dashboard.graders",
    "dashboard.jobs",
    "dashboard.metrics",
    "dashboard.review",
    "dashboard.rollouts",
    "dashboard.runs",
    "dashboard.search",
    "dashboard.tasksets",
    "dashboard.uploads",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",
    "ninja",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "dashboard.accounts.gate.Gate",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "dashboard.server.middleware.protect_pages",
    "dashboard.server.middleware.ActOnce",
]

ROOT_URLCONF = "dashboard.urls"
ASGI_APPLICATION = "dashboard.asgi.application"

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": [
                "dashboard.pages.formats",
                "dashboard.pages.glossary",
                "dashboard.metrics.plots",
                "django.templatetags.static",
            ],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]

STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS / "static", ("plotly", str(distribution("plotly").locate_file("plotly/package_data")))]
WHITENOISE_USE_FINDERS = True
WHITENOISE_MAX_AGE = 0  # Names carry no hash, so browsers ask whether a file has changed.

_database = dj_database_url.parse(os.environ.get("DATABASE_URL") or "postgresql:///rankwise", conn_health_checks=True)
_database.setdefault("OPTIONS", {})["pool"] = {"min_size": 1, "max_size": 16, "timeout": 10}
DATABASES = {"default": _database}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

REDIS_URL = os.environ.get("REDIS_URL") or "redis://localhost:6379/0"
CHANNEL_LAYERS = {
    "default": {
        "BACKEND": "channels_redis.core.RedisChannelLayer",
        # redis-py 8 would otherwise time out a receive that waits on a quiet run.
        "CONFIG": {"hosts": [{"address": REDIS_URL, "socket_timeout": None, "max_connections": 1000}]},
    }
}

AUTH_USER_MODEL = "accounts.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign_in"
LOGIN_REDIRECT_URL = "runs"
# Cookies ignore ports, and other Django sites may share this host.
SESSION_COOKIE_NAME = "rankwise_session"
CSRF_COOKIE_NAME = "rankwise_csrf"
DATA_UPLOAD_MAX_MEMORY_SIZE = 32 * 2**20
DATA_UPLOAD_MAX_NUMBER_FILES = 1000

NINJA_PAGINATION_PER_PAGE = 100
NINJA_PAGINATION_MAX_LIMIT = 100_000
CACHES = {
    "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache", "OPTIONS": {"MAX_ENTRIES": 2000}},
}

TIME_ZONE = "UTC"
USE_I18N = False

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "loggers": {
        "dashboard": {"handlers": ["console"], "level": "WARNING", "propagate": False},
        "django": {"handlers": ["console"], "level": "ERROR", "propagate": False},
    },
}
