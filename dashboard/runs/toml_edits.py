"""Writes the form's fields into the TOML that a person typed, and keeps its comments, order and spelling."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from dashboard.runs import schema
from rankwise.errors import ConfigError
from trainer.config import InvalidSettingsError
from trainer.files.configs import parse_toml


def settings_in(text: str) -> dict[str, Any] | None:
    """Every setting's value, valid or not, by its dotted name. None if the text is not TOML."""
    try:
        with suppress(InvalidSettingsError):
            parse_toml(text)  # It refuses text that would take too long to read.
        tree = tomlkit.parse(text).unwrap()
    except (ConfigError, TOMLKitError):
        return None
    values = {}
    for name, field in schema.fields():
        section, _, key = name.rpartition(".")
        table = tree.get(_spelling(tree, section)) if section else tree
        found = table.get(_spelling(table, key), field.default) if isinstance(table, dict) else field.default
        values[name] = schema.plain_value(name, found)
    return values


def with_settings(text: str, changes: Mapping[str, Any]) -> str | None:
    """None if the text has no place for one of them, as `model = 1` has none for `model.name`."""
    document = tomlkit.parse(text)
    for name, value in changes.items():
        section, _, key = name.rpartition(".")
        table = document.setdefault(_spelling(document, section), tomlkit.table()) if section else document
        if not isinstance(table, dict):
            return None
        table[_spelling(table, key)] = _item(value)
    return document.as_string()


def _spelling(table: Mapping[str, object], key: str) -> str:
    return next((typed for typed in table if typed.lower() == key), key)


def _item(value: object) -> object:
    if not isinstance(value, dict):
        return value
    weights = tomlkit.inline_table()
    weights.update(value)
    return weights
