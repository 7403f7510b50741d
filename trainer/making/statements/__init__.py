"""Writes a task's statement."""

from trainer.making.candidates import Candidate, Symptoms
from trainer.making.statements.writer import Writer

__all__ = ["Writer", "statement_for"]


def statement_for(candidate: Candidate, symptoms: Symptoms, writer: Writer | None = None) -> str:
    first = symptoms.failures[0]
    return f"`{first.name}` fails: {first.message}"
