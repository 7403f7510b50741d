"""A server in the proxy's place, and an agent that is run against it."""

import re
import shutil
import socketserver
import subprocess
from contextlib import contextmanager
from threading import Event, Thread

from trainer.environments.sandbox import Bridge
from trainer.environments.sandbox.protocol import BRIDGE_ADDRESS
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


def shell_agent(folder, script):
    """For an image without Python: a copy of bash, which calls the bridge and then runs the script."""
    bash = shutil.which("bash")
    for path in (bash, *re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", bash], text=True))):
        shutil.copy(path, folder)
    folder.chmod(0o755)
    call = "exec 3<>/dev/tcp/{}/{}; echo hello >&3; read -r said <&3; echo $said".format(*BRIDGE_ADDRESS)
    return "/bin/sh", "-c", f'LD_LIBRARY_PATH={folder} exec {folder}/bash -c "$0"', f"{call}; {script}"


def run_agent(workspace, *argv):
    with workspace:
        return workspace.run_agent(argv, Event())
