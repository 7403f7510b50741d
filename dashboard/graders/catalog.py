"""Saves graders, and finds what a config names. A stored config holds only the label of a saved grader."""

import re

from django.db import transaction

from dashboard.accounts.models import User
from dashboard.database import lock_name
from dashboard.graders import privileges
from dashboard.graders.models import Endpoint, GraderVersion
from dashboard.runs.models import Run
from rankwise.endpoints import Address
from rankwise.errors import ConfigError
from rankwise.settings import GraderConfig
from trainer.config import RunConfig

BUILT_IN = "evidence"


@transaction.atomic
def save(name: str, config: GraderConfig, owner: User, taught_by: Run | None = None) -> GraderVersion:
    """Saves the next version, unless the latest has these settings already."""
    privileges.check(RunConfig(grader=config), owner)
    lock_name(f"grader {name}")
    settings = config.model_dump(mode="json", exclude={"name"})
    latest = GraderVersion.objects.filter(name=name).first()
    if latest and latest.settings == settings:
        return latest
    if latest and latest.config.model == config.model:
        taught_by = taught_by or latest.taught_by
    number = latest.number + 1 if latest else 1
    return GraderVersion.objects.create(name=name, number=number, settings=settings, owner=owner, taught_by=taught_by)


def find(label: str) -> GraderVersion | None:
    """A label without a version names the latest."""
    if not (parts := re.fullmatch(r"([\w-]+)(?:@(\d{1,9}))?", label)):
        return None
    versions = GraderVersion.objects.filter(name=parts[1])
    return (versions.filter(number=parts[2]) if parts[2] else versions).first()


def name_problem(name: str) -> str:
    if not re.fullmatch(r"[\w-]{1,80}", name, re.ASCII):
        return "A name has up to 80 letters, digits, hyphens and underscores."
    return f'"{name}" is reserved. Choose another name.' if name in (BUILT_IN, "agentic", "new") else ""


def labels() -> list[str]:
    return [str(version) for version in GraderVersion.objects.defer("settings")]


def options() -> dict[str, dict[str, str]]:
    """What a form offers for each setting that names something saved."""
    endpoints = {name: name for name in Endpoint.objects.values_list("name", flat=True)}
    return {
        "grader.name": {"": "The evidence grader, or as set below"} | {label: label for label in labels()},
        "grader.endpoint": {"": "None: the worker runs the model"} | endpoints,
        "vllm.endpoint": {"": "None: the worker starts servers"} | endpoints,
    }


def problems(config: GraderConfig) -> dict[str, str]:
    if not config.name:
        return endpoint_problems("grader.endpoint", _endpoint_of(config))
    if (saved := find(config.name)) is None:
        return {"grader.name": f'No grader is saved as "{config.name}". Choose one from the Graders page.'}
    own = config.model_dump(exclude_defaults=True, exclude={"name"})
    return endpoint_problems("grader.name", _endpoint_of(saved.config)) | {
        f"grader.{key}": f"{saved} brings its own {key}. Set this back to its default, or save a new version."
        for key, value in own.items()
        if value != getattr(saved.config, key)
    }


def pinned(config: RunConfig) -> RunConfig:
    """The config with its saved grader's exact version, and none of that grader's settings."""
    saved = find(config.grader.name)
    return config.model_copy(update={"grader": GraderConfig(name=str(saved))}) if saved else config


def resolved(config: RunConfig) -> RunConfig:
    """The config with its saved grader's settings filled in, as a trainer needs it."""
    saved = find(config.grader.name)
    return config.model_copy(update={"grader": saved.config}) if saved else config


def address_of(config: GraderConfig) -> Address | None:
    return endpoint_named(name) if (name := _endpoint_of(config)) else None


def endpoint_named(name: str) -> Address:
    if endpoint := Endpoint.objects.filter(name=name).first():
        return endpoint.address
    raise ConfigError(f'No endpoint is named "{name}". An admin can add it under Graders.')


def endpoint_problems(setting: str, name: str) -> dict[str, str]:
    try:
        if name:
            endpoint_named(name)
    except ConfigError as error:
        return {setting: str(error)}
    return {}


def _endpoint_of(config: GraderConfig) -> str:
    return config.endpoint if config.kind == "agentic" else ""
