"""uvicorn's quick HTTP parser, which by itself would keep an address or a header of any length."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 2**20


class HeaderLimit(HttpToolsProtocol):
    _head_bytes = 0  # Since the last piece of a body, or the end of the last request.

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The address and the headers may have {MAX_HEAD_BYTES // 2**20} MiB together.")

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()
