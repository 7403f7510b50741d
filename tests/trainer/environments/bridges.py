"""A server in the proxy's place, and an agent that is run against it."""

import socketserver
from contextlib import contextmanager
from threading import Event, Thread

from trainer.environments.sandbox import Bridge
from trainer.environments.sandbox.protocol import BRIDGE_ADDRESS
from trainer.environments.sandbox.view import make_bare_environment
from trainer.files.disk import scratch_folder


class Shouting(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            self.wfile.write(line.upper())


@contextmanager
def shouting_bridge(*folders):
    with scratch_folder() as folder, socketserver.ThreadingUnixStreamServer(f"{folder}/proxy", Shouting) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield Bridge(folder / "proxy", folders)
        finally:
            server.shutdown()


def python_agent(folder, code):
    """It lies in a virtual environment of the host's Python, calls the bridge, and then runs the code."""
    make_bare_environment(folder)
    folder.chmod(0o755)
    call = f"client = socket.create_connection({BRIDGE_ADDRESS}); client.send(b'hello\\n'); print(client.recv(5))"
    return str(folder / "bin" / "python"), "-c", f"import os, socket, ssl, sys\n{call}\n{code}"


def run_agent(workspace, *argv):
    with workspace:
        return workspace.run_agent(argv, Event())
