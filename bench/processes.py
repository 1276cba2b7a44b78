"""A `tradeonce` command that serves, as a child process."""

import subprocess
import sys
from pathlib import Path


class Served:
    """`url` is where it says that it listens. Its log goes to a file."""

    def __init__(self, log: Path, *arguments: object) -> None:
        self.log, self._arguments = log, [str(argument) for argument in arguments]
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            command = [sys.executable, "-m", "tradeonce", *self._arguments]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        with self.process.stdout as output:
            if not (words := output.readline().split()):
                self.process.wait()
                raise RuntimeError(f"tradeonce {self._arguments[0]} did not start: {self.log.read_text()[-2000:]}")
        self.url = words[-1]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> "Served":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
