"""The script's end of the sender: it starts that process, starts it again if it is killed, and passes its news on."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rankwise.client.upload import Server
from rankwise.client.voice import Voice

STARTS = 5
SILENT_SECONDS = 20  # How long `close` waits for a server that neither answers nor fails.
FAULT_SECONDS = 2  # How long it waits for one that fails.

# The package's folder comes last on the path, so nothing in it or in the user's folder shadows the standard library.
_PROGRAM = "import sys; sys.path.append(sys.argv[1]); from rankwise.client.sender import main; main(sys.argv[2])"


class Link:
    def __init__(self, stream: Path, server: Server, voice: Voice) -> None:
        self.url: str | None = None
        self.step: int | None = None  # The highest that the server had when it first answered.
        self.fault = ""
        self.is_refused = False
        self._stream, self._server, self._voice = stream, server, voice
        self._heard, self._is_closed, self._is_done = time.monotonic(), False, False
        self._has_left, self._patience = False, SILENT_SECONDS
        self._answered, self._settled = threading.Event(), threading.Event()
        self._process = self._start()
        threading.Thread(target=self._listen, name="rankwise-link", daemon=True).start()

    def wait_for_answer(self, seconds: float) -> None:
        self._answered.wait(seconds)

    def close(self, seconds: float) -> bool:
        """Whether the server has everything. It waits only while that gets nearer. The sender may go on after it."""
        self._is_closed, self._heard = True, time.monotonic()
        self._hang_up()
        deadline = self._heard + seconds
        while not self._settled.wait(0.05):
            if time.monotonic() > min(deadline, self._heard + self._patience):
                break
        return self._is_done

    def after_fork(self) -> None:
        """Or a worker that outlives the script would hide its death from the sender."""
        self._hang_up()

    def _hang_up(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def _start(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _PROGRAM, Path(__file__).absolute().parents[2], self._stream],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={name: value for name, value in os.environ.items() if name != "RANKWISE_TOKEN"},
            start_new_session=True,
        )
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(f"{json.dumps(asdict(self._server))}\n".encode())
        return process

    def _listen(self) -> None:
        for starts in range(1, STARTS + 1):
            with self._process as process:
                assert process.stdout
                while lines := process.stdout.read(2**16):  # Unbuffered, since a fork would copy a buffer's lock.
                    for line in lines.splitlines():
                        with suppress(ValueError):  # Such as a line that a wrapper of Python prints.
                            self._take(json.loads(line))
            if self._has_left:
                break
            try:
                if starts == STARTS:
                    raise OSError(f"it ends with status {process.returncode}")
                self._process = self._start()
            except OSError as error:
                self._take({"fault": f"The process that sends the run fails ({error}).", "is_refusal": True})
                break
            if self._is_closed:
                self._hang_up()
        self._answered.set()
        self._settled.set()

    def _take(self, news: dict[str, Any]) -> None:
        if news.get("leaving"):
            self._has_left = True
            return
        self.fault, self.is_refused = news.get("fault", ""), news.get("is_refusal", False)
        self._patience = FAULT_SECONDS if self.fault and self._is_closed else SILENT_SECONDS
        if not self.fault:
            self._heard = time.monotonic()
        if news.get("run") is not None and not self.url:
            self.url, self.step = self._server.run_url(news["run"]), news["step"]
            if not self._is_closed:
                self._voice.say(f"Follow the run at {self.url}")
        if self.fault and not self._is_closed:
            if self.is_refused:
                self._voice.say(f"{self.fault} Training goes on.")
            else:
                self._voice.say(f"{self.fault} The run waits in {self._stream.parent} until it is back.", "unreachable")
        self._answered.set()
        if news.get("done"):
            self._is_done = True
            self._settled.set()
