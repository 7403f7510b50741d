"""`listener.py HOST PORT HANDOVER [COMMAND...]` listens on a sandbox's loopback, and hands the socket to the trainer.

HANDOVER is a descriptor, or the path of a Unix socket. A socket stays in the network in which it was made, so the
trainer accepts the sandbox's connections from outside, and nothing inside can end the forwarder or needs to run it.
"""

import os
import signal
import socket
import sys


def main(host: str, port: str, handover: str, *command: str) -> None:
    trainer = socket.socket(socket.AF_UNIX, fileno=int(handover) if handover.isdigit() else None)
    with trainer, socket.create_server((host, int(port))) as listener:
        if not handover.isdigit():
            trainer.connect(handover)
        socket.send_fds(trainer, [b"."], [listener.fileno()])
    if command:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the command would inherit that.
            signal.signal(number, signal.SIG_DFL)
        os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
