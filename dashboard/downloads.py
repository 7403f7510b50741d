from django.http import HttpResponse
from django.utils.text import slugify


def text_download(text: str, name: str, extension: str) -> HttpResponse:
    """`name` may be anyone's text: only its plain letters and digits reach the header."""
    disposition = f'attachment; filename="{slugify(name)[:100] or "rankwise"}.{extension}"'
    return HttpResponse(text, content_type="text/plain; charset=utf-8", headers={"Content-Disposition": disposition})
