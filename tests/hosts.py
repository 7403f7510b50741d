"""A real git server and a real image registry, on loopback."""

import base64
import os
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.repository import git
from tests.trainer.environments.commands import wait_until


class Host(ThreadingHTTPServer):
    """Stands before a server, to note its requests, and to ask for a login, redirect or stall if it is told to."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.name}"
        self.paths, self.logins = [], set()
        self.login = self.redirect = ""
        self.public = ()  # Paths that need no login.
        self.stall_after = None  # Bytes of an answer.
        self.resume = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.resume.set()
        self.shutdown()
        self.server_close()


class GitHost(Host):
    def __init__(self, root):
        super().__init__()
        self.root = root

    def commit(self, name, text=b"one"):
        """Adds a commit to that repository, which it makes if need be. Returns its hash."""
        (folder := self.root / name).mkdir(parents=True, exist_ok=True)
        git(folder, "init", "--quiet", "--initial-branch=main")
        (folder / "file").write_bytes(text)
        git(folder, "add", "--all")
        git(folder, "commit", "--quiet", "--message=Change")
        return git(folder, "rev-parse", "HEAD").strip()

    def answer(self, request):
        path, _, query = request.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": request.command,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }
        sent = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        done = subprocess.run(["git", "http-backend"], input=sent, env=variables, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, body


class RegistryHost(Host):
    def __init__(self, registry):
        super().__init__()
        self._registry, self.wants_token = registry, False

    def answer(self, request):
        if request.path.startswith("/token"):
            return 200, {}, b'{"token": "public"}'
        if self.wants_token and request.headers.get("Authorization") != "Bearer public":
            return 401, {"WWW-Authenticate": f'Bearer realm="{self.url}/token",service="tests"'}, b""
        accepted = {"Accept": ", ".join(request.headers.get_all("Accept", ()))}
        reply = self._registry.get(request.path, headers=accepted)
        return reply.status_code, {"Content-Type": reply.headers["Content-Type"]}, reply.content


@contextmanager
def running_registry(folder):
    """Gives a client of Debian's docker-registry."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        name = f"127.0.0.1:{free.getsockname()[1]}"
    settings = f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}/blobs}}}}\nhttp: {{addr: '{name}'}}\n"
    (folder / "registry.yml").write_text(settings + "validation: {disabled: true}\n")
    command = ["docker-registry", "serve", folder / "registry.yml"]
    client = httpx.Client(base_url=f"http://{name}", trust_env=False)

    def answers():
        with suppress(httpx.TransportError):
            return client.get("/v2/").is_success

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process, client:
        try:
            wait_until(answers)
            yield client
        finally:
            process.kill()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host = self.server
        host.paths.append(self.path)
        if login := base64.b64decode(self.headers.get("Authorization", "").partition("Basic ")[2]).decode():
            host.logins.add(login)
        if host.login and login != host.login and self.path not in host.public:
            status, headers, body = 401, {"WWW-Authenticate": 'Basic realm="tests"'}, b""
        elif host.redirect:
            status, headers, body = 302, {"Location": host.redirect + self.path}, b""
        else:
            status, headers, body = host.answer(self)
        self.send_response(status)
        for name, text in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, text)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(start := body[: host.stall_after])
            if start != body:
                host.resume.wait()
                self.wfile.write(body[len(start) :])

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass
