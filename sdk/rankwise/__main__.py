"""`python -m rankwise sync` sends what `rankwise.init` wrote and no server has yet."""

import argparse
import sys
from pathlib import Path

from rankwise.client.opening import url_from_environment
from rankwise.client.spool import Stream, default_root, note_of, streams_in
from rankwise.client.upload import RefusedError, Server, Upload
from rankwise.errors import ConfigError, InputError, RankwiseError


def sync(folder: Path, any_server: bool) -> bool:
    """Whether the server now has every run in the folder, save those that were deleted there."""
    if not (url := url_from_environment()):
        raise ConfigError("Set RANKWISE_URL to the dashboard's address, and RANKWISE_TOKEN to a token for it.")
    server = Server.at(url)
    runs = [streams for one in (folder, *sorted(folder.glob("*/"))) if (streams := streams_in(one))]
    if not runs:
        raise InputError(f"{folder} holds no run. Name a run's folder, or the one that holds it.")
    is_whole = True
    for streams in runs:
        try:
            outcome = _send(streams, server, any_server)
        except (RefusedError, InputError) as error:
            outcome, is_whole = str(error), is_whole and isinstance(error, RefusedError) and error.status == 410
        print(f"{streams[0].path.parent}: {outcome}")
    return is_whole


def _send(streams: list[Stream], server: Server, any_server: bool) -> str:
    """The run's address. A stream that the server refuses holds back no other."""
    if not any_server and (others := {note_of(stream.path).url for stream in streams} - {"", server.url}):
        raise InputError(f"It was meant for {min(others)}. To send it here too, add --any-server.")
    refusal, run = None, None
    for upload in (Upload(stream, server) for stream in streams):
        try:
            upload.complete()
            refusal, run = None if refusal and refusal.status == 410 else refusal, upload.answer.run
        except RefusedError as error:
            refusal = error
    if refusal:
        raise refusal
    return server.run_url(run or 0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m rankwise")
    about = "Send the runs in a folder to RANKWISE_URL, with RANKWISE_TOKEN. Nothing is stored twice."
    command = parser.add_subparsers(required=True, dest="command").add_parser("sync", help=about, description=about)
    command.add_argument(
        "folder", nargs="?", type=Path, default=default_root(), help="of one run, or of many (default: %(default)s)"
    )
    command.add_argument("--any-server", action="store_true", help="also send runs that were meant for another address")
    arguments = parser.parse_args()
    try:
        sys.exit(0 if sync(arguments.folder, arguments.any_server) else 1)
    except (RankwiseError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
