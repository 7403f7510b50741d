"""The entries of `[[agent.harnesses]]`, and what is said of a faulty one."""

import difflib
import json
import re
import shlex
from collections import Counter
from typing import NamedTuple, Self

from pydantic import Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from rankwise.records import encodable
from rankwise.settings import Section
from rankwise.validation import shortened


class KnownHarness(NamedTuple):
    summary: str  # For the New run form.
    takes_packages: bool = False
    least_tokens: int = 0  # Of agent.max_tokens, without which its prompt leaves no room to work.


BUILT_IN = "built-in"
KNOWN_HARNESSES = {
    BUILT_IN: KnownHarness("Rankwise's own agent"),
    "mini-swe-agent": KnownHarness("Runs shell commands", takes_packages=True),
    "codex": KnownHarness("OpenAI's Codex CLI, for models with tool calls", least_tokens=8192),
}
MAX_HARNESSES = 32


class HarnessConfig(Section):
    """An agent that plays the turns of a rollout."""

    name: str
    """A known agent, or else your own name for the command."""
    command: tuple[str, ...] = ()
    """A program and its arguments. It runs in the repository, and calls the policy as it would OpenAI or Anthropic."""
    packages: tuple[str, ...] = ()
    """Python packages to install for the command, apart from the task's own."""
    settings: tuple[str, ...] = ()
    """A known agent's own settings, each KEY=VALUE as its -c option takes them, such as environment.timeout=60."""
    weight: float = Field(1, gt=0, le=1e9)
    """How often a group draws it, against the others."""
    held_out: bool = False
    """Use it only for evaluation."""

    @field_validator("name")
    @classmethod
    def _fits_a_curve(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.-]{0,39}", name):
            raise ValueError("must be up to 40 letters, digits, dots and dashes, such as my-agent")
        return name

    @field_validator("command", "packages", "settings", mode="before")
    @classmethod
    def _is_a_list(cls, words: object) -> object:
        if not isinstance(words, str):
            return words
        try:
            example = _quoted(shlex.split(shortened(words, 2000)))
        except ValueError:
            raise ValueError("has a quote that is never closed") from None
        raise ValueError(f"must be a list of words and not one string, such as {example}")

    @field_validator("command", "settings")
    @classmethod
    def _can_be_arguments(cls, words: tuple[str, ...]) -> tuple[str, ...]:
        if any(re.search("[\0\ud800-\udfff]", word) for word in words):
            raise ValueError("cannot hold a null character or half of a surrogate pair")
        return words

    @field_validator("settings")
    @classmethod
    def _are_pairs(cls, settings: tuple[str, ...]) -> tuple[str, ...]:
        for setting in settings:
            if not re.match(r"\w[^=]*=", setting):
                raise ValueError(f'{_quoted(shortened(setting))} is not KEY=VALUE, such as "environment.timeout=60"')
        return settings

    @field_validator("command")
    @classmethod
    def _names_a_program(cls, command: tuple[str, ...]) -> tuple[str, ...]:
        if command and not command[0].strip():
            raise ValueError("must start with a program")
        return command

    @field_validator("packages")
    @classmethod
    def _are_requirements(cls, packages: tuple[str, ...]) -> tuple[str, ...]:
        for package in packages:
            if not (package[:1].isalnum() and package.isprintable()):
                raise ValueError(f'{_quoted(shortened(package))} is not a package, such as "openai" or "openai>=2"')
        return packages

    @model_validator(mode="after")
    def _is_known_or_a_command(self) -> Self:
        if self.name == BUILT_IN and (self.command or self.packages or self.settings):
            raise ValueError("takes no command, packages or settings. Give an agent of your own another name.")
        if self.command:
            if self.settings:
                raise ValueError("settings: only a known agent has them. Put them among the command's arguments.")
        elif self.name not in KNOWN_HARNESSES:
            guesses = difflib.get_close_matches(self.name.lower(), KNOWN_HARNESSES, n=1)
            hint = f"Did you mean {guesses[0]}? " if guesses else ""
            known = ", ".join(KNOWN_HARNESSES)
            raise ValueError(f"no known agent has this name. {hint}Give it a command, or choose from: {known}.")
        elif self.packages and not KNOWN_HARNESSES[self.name].takes_packages:
            raise ValueError("packages: it is no Python program, so it takes none.")
        return self


def parse_harnesses(entries: object) -> tuple[HarnessConfig, ...]:
    """Raises ValueError, with a message that names the faulty entry."""
    if not isinstance(entries, list | tuple):
        raise ValueError('must be a list, such as [{name = "built-in"}]. Each [[agent.harnesses]] has two brackets.')
    if len(entries) > MAX_HARNESSES:
        raise ValueError(f"has {len(entries):,} entries, and a run may have {MAX_HARNESSES}.")
    harnesses = tuple(_parse_entry(number, entry) for number, entry in enumerate(entries, 1))
    for name, count in Counter(harness.name for harness in harnesses).items():
        if count > 1:
            raise ValueError(f'{count} entries are named "{name}". Curves go by name, so give each its own.')
    if harnesses and all(harness.held_out for harness in harnesses):
        raise ValueError(f"every entry is held out, which leaves none to train through. Add one, such as {BUILT_IN}.")
    return harnesses


def _parse_entry(number: int, entry: object) -> HarnessConfig:
    if not isinstance(entry, dict | HarnessConfig):
        name = shortened(entry) if isinstance(entry, str) else BUILT_IN
        raise ValueError(f"entry {number}: must be a table, such as {{name = {_quoted(name)}}}")
    try:
        return HarnessConfig.model_validate(entry)
    except ValidationError as error:
        given = dict(entry).get("name")
        title = _quoted(shortened(given, 60)) if given and isinstance(given, str) else f"entry {number}"
        raise ValueError(f"{title}: {_explain(error.errors()[0])}") from None


def _explain(details: ErrorDetails) -> str:
    message = details["msg"].removeprefix("Value error, ")
    if details["type"] == "missing":
        return f"needs a name: your own for a command, or one of {', '.join(KNOWN_HARNESSES)}."
    if details["type"] == "extra_forbidden":
        message = f"no such setting. An entry has {', '.join(HarnessConfig.model_fields)}."
    return f"{shortened(str(details['loc'][0]))}: {message}" if details["loc"] else message


def _quoted(value: str | list[str]) -> str:
    return encodable(json.dumps(value, ensure_ascii=False))
