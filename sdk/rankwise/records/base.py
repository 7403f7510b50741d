"""What every record is, and text that can always be stored."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

_SURROGATE = re.compile("[\ud800-\udfff]")


def encodable(text: str) -> str:
    """JSON can spell a lone surrogate, which no file, tokenizer or database accepts."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


Text = Annotated[str, BeforeValidator(lambda value: encodable(value) if isinstance(value, str) else value)]
Files = dict[Text, Text]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")
