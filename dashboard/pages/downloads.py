from collections.abc import AsyncIterator, Iterator

from asgiref.sync import sync_to_async
from django.http import HttpResponse, StreamingHttpResponse
from django.utils.text import slugify


def text_download(text: str, name: str, extension: str) -> HttpResponse:
    return HttpResponse(text, headers=_headers(name, extension))


def streamed_download(chunks: Iterator[bytes], name: str, extension: str) -> StreamingHttpResponse:
    """Under ASGI, Django would read a plain iterator to its end before sending any of it."""

    async def one_by_one() -> AsyncIterator[bytes]:
        while (chunk := await sync_to_async(lambda: next(chunks, None))()) is not None:
            yield chunk

    return StreamingHttpResponse(one_by_one(), headers=_headers(name, extension))


def _headers(name: str, extension: str) -> dict[str, str]:
    """`name` may be anyone's text: only its plain letters and digits reach the header."""
    disposition = f'attachment; filename="{slugify(name)[:100] or "rankwise"}.{extension}"'
    kind = "application/octet-stream" if extension in ("parquet", "tar") else "text/plain; charset=utf-8"
    return {"Content-Type": kind, "Content-Disposition": disposition}
