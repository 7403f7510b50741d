from collections.abc import AsyncIterator

from django.http import HttpResponse, StreamingHttpResponse
from django.utils.text import slugify


def text_download(text: str, name: str, extension: str) -> HttpResponse:
    return HttpResponse(text, headers=_headers(name, extension))


def streamed_download(chunks: AsyncIterator[bytes], name: str, extension: str) -> StreamingHttpResponse:
    return StreamingHttpResponse(chunks, headers=_headers(name, extension))


def _headers(name: str, extension: str) -> dict[str, str]:
    """`name` may be anyone's text: only its plain letters and digits reach the header."""
    disposition = f'attachment; filename="{slugify(name)[:100] or "rankwise"}.{extension}"'
    return {"Content-Type": "text/plain; charset=utf-8", "Content-Disposition": disposition}
