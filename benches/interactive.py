"""Times annotation, and the browser as a person meets it: from the start or a key until the screen has the answer."""

import fcntl
import os
import pty
import select
import statistics
import struct
import subprocess
import termios
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ROWS = 50
COLUMNS = 160
PERF_SECONDS = 120
# The screen counts as drawn once nothing has come for this long. That wait is not part of any figure.
SILENCE_SECONDS = 0.25
KEYS = {
    "Down": "\x1b[B",
    "PgDn": "\x1b[6~",
    "End": "\x1b[F",
    "PgUp": "\x1b[5~",
    "Home": "\x1b[H",
    "/": "/",
    "a letter": "e",
}


class Browser:
    def __init__(self, command: Sequence[str | Path], environment: Mapping[str, str]) -> None:
        self.terminal, own = pty.openpty()
        fcntl.ioctl(own, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
        self.started = time.perf_counter()
        environment = {**environment, "TERM": "xterm"}
        self.child = subprocess.Popen(
            ["setsid", "--ctty", *command], stdin=own, stdout=own, stderr=own, env=environment
        )
        os.close(own)

    def wait_for(self, text: bytes) -> float:
        """Returns the seconds since the start."""
        written = b""
        while text not in written:
            written += os.read(self.terminal, 1 << 16)
        return time.perf_counter() - self.started

    def settle(self) -> None:
        while select.select([self.terminal], [], [], SILENCE_SECONDS)[0]:
            os.read(self.terminal, 1 << 16)

    def press(self, key: str) -> float:
        """Returns the seconds until the screen changes. A frame is written in one piece."""
        self.settle()
        pressed = time.perf_counter()
        os.write(self.terminal, key.encode())
        os.read(self.terminal, 1 << 16)
        return time.perf_counter() - pressed

    def quit(self) -> None:
        os.write(self.terminal, b"\x03")
        self.child.wait()
        os.close(self.terminal)


def first_table(command: Sequence[str | Path], environment: Mapping[str, str]) -> float:
    browser = Browser(command, environment)
    seconds = browser.wait_for(b"Symbol")
    browser.quit()
    return seconds


class KeyTimes(NamedTuple):
    median: float
    slowest: float
    slowest_key: str


def key_times(command: Sequence[str | Path], environment: Mapping[str, str]) -> KeyTimes:
    browser = Browser(command, environment)
    browser.wait_for(b"Symbol")
    times = []
    for _ in range(3):
        times += [(browser.press(key), name) for name, key in KEYS.items()]
        times.append((browser.press("\x1b"), "Esc"))
    browser.quit()
    return KeyTimes(statistics.median(seconds for seconds, _ in times), *max(times))


def beside_deep(
    deep: Sequence[str | Path], browser: Sequence[str | Path], environment: Mapping[str, str]
) -> tuple[float, float]:
    """The median seconds of a report, and until the browser's first table. They run in turn."""
    reports, tables = [], []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run(deep, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment, check=True)
        reports.append(time.perf_counter() - started)
        tables.append(first_table(browser, environment))
    return statistics.median(reports), statistics.median(tables)


def within_a_limit(perf: Sequence[str | Path], environment: Mapping[str, str], own_seconds: float) -> tuple[str, str]:
    """perf's time, and how many times `own_seconds` that is. perf is stopped if it takes very long."""
    started = time.perf_counter()
    try:
        subprocess.run(
            perf,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environment,
            check=True,
            timeout=PERF_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"stopped at {PERF_SECONDS} s", f"over {PERF_SECONDS / own_seconds:.0f}x"
    seconds = time.perf_counter() - started
    return f"{seconds:.2f} s", f"{seconds / own_seconds:.1f}x"
