"""A task in Harbor's format: a container to work in, and a script that gives the reward."""

import base64
from typing import Annotated

from pydantic import Field, field_validator

from rankwise.records.base import Record, Text

TEST_SCRIPT, SOLVE_SCRIPT, DOCKERFILE = "test.sh", "solve.sh", "Dockerfile"

User = Annotated[str, Field(pattern=r"^(\w[\w.-]*(:\w[\w.-]*)?)?$")]  # Empty for the image's own.
Variables = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][\w.-]*$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]]


class PackedFile(Record):
    """Any file, in a form that JSON and a database can hold."""

    text: Text = ""
    binary: str = ""  # Base64, in place of the text.
    executable: bool = False

    @classmethod
    def of(cls, data: bytes, executable: bool = False) -> "PackedFile":
        if (text := as_text(data)) is None:
            return cls(binary=base64.b64encode(data).decode(), executable=executable)
        return cls(text=text, executable=executable)

    @field_validator("binary")
    @classmethod
    def _decodes(cls, binary: str) -> str:
        base64.b64decode(binary, validate=True)
        return binary

    @property
    def data(self) -> bytes:
        return base64.b64decode(self.binary) if self.binary else self.text.encode()


Folder = dict[Text, PackedFile]


class HarborTask(Record):
    image: str = Field("", pattern=r"^(\w[\w./:@-]*)?$")  # Preferred to the Dockerfile, where it can be had.
    environment: Folder = {}  # The Dockerfile with its context.
    tests: Folder
    solution: Folder = {}
    workdir: str = Field("", pattern=r"^(/[^\x00-\x1f]*)?$")  # By default, the image's.
    env: Variables = {}
    verifier_env: Variables = {}
    solution_env: Variables = {}
    user: User = ""
    verifier_user: User = ""
    verifier_installs: bool = True  # Whether the tests may download their tools, once and before any rollout.
    agent_seconds: float | None = Field(None, gt=0, allow_inf_nan=False)
    test_seconds: float = Field(600, gt=0, allow_inf_nan=False)
    build_seconds: float = Field(600, gt=0, allow_inf_nan=False)
    memory_mb: int | None = Field(None, ge=64)  # By default, the sandbox's.


def as_text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None
