"""The real server, on a loop of its own, over a policy whose replies are given. The clients check every shape."""

import asyncio
import queue
import socket
import threading

import anthropic
import httpx2
import openai
import pytest

from trainer.rollouts.proxy.exchanges import MAX_BODY_BYTES, ChatMessage, ChatReply, OverBudgetError, UnknownKeyError
from trainer.rollouts.proxy.server import ProxyServer

ADDRESS = "http://localhost"


class Served:
    KEY, OTHER_KEY = "made-up-key", "another-made-up-key"
    BODY_BYTES = MAX_BODY_BYTES

    def __init__(self):
        self.replies, self.requests, self.faults = [], [], []
        self.started, self.cancelled = queue.Queue(), queue.Queue()
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever)
        self.thread.start()
        self.gate = asyncio.Event()
        self.gate.set()
        self.server = ProxyServer(self, lambda key, error: self.faults.append((key, error)))
        self.path = self.run(self.server.socket())
        self.http = httpx2.Client(transport=httpx2.HTTPTransport(uds=str(self.path)), base_url=ADDRESS, timeout=120)
        options = {"api_key": self.KEY, "http_client": self.http, "_strict_response_validation": True}
        self.openai = openai.OpenAI(base_url=f"{ADDRESS}/v1", **options)
        self.anthropic = anthropic.Anthropic(base_url=ADDRESS, **options)

    def admit(self, key, body_bytes):
        if key not in (self.KEY, self.OTHER_KEY):
            raise UnknownKeyError
        if body_bytes > self.BODY_BYTES:
            raise OverBudgetError("context", "The request is too large.")

    async def complete(self, key, request):
        self.requests.append(request)
        self.started.put(key)
        try:
            await self.gate.wait()
        except asyncio.CancelledError:
            self.cancelled.put(key)
            raise
        reply = self.replies.pop(0) if self.replies else ChatMessage("assistant", "Done.")
        if isinstance(reply, Exception):
            raise reply
        return reply if isinstance(reply, ChatReply) else ChatReply(reply, 11, 7, is_cut_short=False)

    def count_tokens(self, key, request):
        return sum(len(message.text) for message in request.messages)

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def hold(self):
        """Sampling waits from now until `release`."""
        self.gate.clear()

    def release(self):
        self.loop.call_soon_threadsafe(self.gate.set)

    def post(self, path, body=None, key=KEY, **options):
        return self.http.post(f"/v1/{path}", json=body, headers={"x-api-key": key}, **options)

    def connect(self, sent=b""):
        client = socket.socket(socket.AF_UNIX)
        client.connect(str(self.path))
        client.settimeout(120)
        client.sendall(sent)
        return client

    def close(self):
        self.http.close()
        self.run(self.server.close())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()


@pytest.fixture
def served(caplog):
    served = Served()
    yield served
    served.close()
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]
