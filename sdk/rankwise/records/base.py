"""What every record is, and text that can always be stored."""

import re
from typing import Annotated

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, GetPydanticSchema
from pydantic_core import CoreSchema, core_schema

_SURROGATE = re.compile("[\ud800-\udfff]")


def encodable(text: str) -> str:
    """JSON can spell a lone surrogate, which no file, tokenizer or database accepts."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _text_schema(source: type[str], handler: GetCoreSchemaHandler) -> CoreSchema:
    """pydantic's JSON parser refuses lone surrogates, so only text from Python needs the slow call that mends them."""
    mended = core_schema.no_info_before_validator_function(
        lambda value: encodable(value) if isinstance(value, str) else value, handler(source)
    )
    return core_schema.json_or_python_schema(json_schema=handler(source), python_schema=mended)


Text = Annotated[str, GetPydanticSchema(_text_schema)]
Files = dict[Text, Text]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")
