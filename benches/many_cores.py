#!/usr/bin/env python3
"""Simulates fastreport on a machine that has a core for each of 64 workers, and prints a Markdown table.

Usage: many_cores.py FOLDER

The command is confined to one real core, where its threads take short turns, and perf records who is ready to run. If
each of N ready threads had a core, all would advance at once, so a turn counts for its length divided by N. That shows
serial steps, uneven shares and waiting for locks. It is blind to memory bandwidth and to cache lines that move between
cores. It needs root for the scheduler's tracepoints, and Linux 6.12 or later for the short turns.
"""

import ctypes
import os
import platform
import re
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from side_by_side import (
    BUILT,
    CHILDREN,
    ENVIRONMENT,
    JOBS,
    OURS,
    PT_MILLIONS,
    TABLE,
    Words,
    made,
    once,
    pt_trace,
    row,
    table,
    workload,
)

WORKERS = 64
CORE = min(os.sched_getaffinity(0))
TURN_NANOSECONDS = 200_000
GLANCE_SECONDS = 50e-6
SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
TRACEPOINTS = "sched:sched_waking,sched:sched_wakeup_new,syscalls:sys_enter_sched_yield"
EVENT = re.compile(r" *(?P<tid>-?\d+) +(?P<time>[\d.]+): +(?P<text>.*)")
WAKEUP = re.compile(r"sched:sched_wak(?P<kind>ing|eup_new):.* pid=(?P<tid>\d+)")


class Machine:
    """Follows the scheduler's events, and adds up real and simulated time."""

    def __init__(self, first: int, time: float) -> None:
        self.threads = {first}
        self.ready = {first}
        self.running: int | None = first
        self.now = time
        self.yielded_at: dict[int, float] = {}
        self.cpu_seconds = 0.0
        self.seconds = 0.0
        self.turn_started = time
        self.before_turn = (0.0, 0.0)

    def step(self, tid: int, time: float, text: str) -> None:
        if self.running is not None:
            self.cpu_seconds += time - self.now
            self.seconds += (time - self.now) / len(self.ready | {self.running})
        self.now = time
        if wakeup := WAKEUP.match(text):
            woken = int(wakeup["tid"])
            if wakeup["kind"] == "eup_new":
                self.threads.add(woken)
            self.ready |= self.threads & {woken}
        elif "sched_yield" in text:
            self.yielded_at[tid] = time
        elif "SWITCH IN" in text:
            self.running = tid
            self.ready.add(tid)
            self.turn_started = time
            self.before_turn = (self.cpu_seconds, self.seconds)
        elif "SWITCH OUT" in text or "PERF_RECORD_EXIT" in text:
            self.running = None
            # A worker that yields is looking for work, and has none.
            has_yielded = time - self.yielded_at.get(tid, 0) < GLANCE_SECONDS
            if "preempt" not in text or has_yielded:
                self.ready.discard(tid)
            # If that was all of its turn, it would have held up nobody on a core of its own.
            if has_yielded and time - self.turn_started < GLANCE_SECONDS:
                self.cpu_seconds, self.seconds = self.before_turn


def replay(lines: Iterable[str]) -> Machine:
    """The command starts at the last exec."""
    machine = Machine(0, 0)
    for event in filter(None, map(EVENT.match, lines)):
        if "PERF_RECORD_COMM exec" in event["text"]:
            machine = Machine(int(event["tid"]), float(event["time"]))
        else:
            machine.step(int(event["tid"]), float(event["time"]), event["text"])
    return machine


@contextmanager
def ticking() -> Iterator[None]:
    """The kernel ends a turn only when it looks, perhaps every 4 ms. A thread that wakes on the core makes it look."""
    stop = threading.Event()

    def tick() -> None:
        os.sched_setaffinity(0, [CORE])
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        while not stop.wait(TURN_NANOSECONDS / 1e9):
            pass

    ticker = threading.Thread(target=tick)
    ticker.start()
    try:
        yield
    finally:
        stop.set()
        ticker.join()


def confine_and_run(command: list[str]) -> None:
    os.sched_setaffinity(0, [CORE])
    sched_attr = struct.pack("=IIQiIQQQ", 48, os.SCHED_BATCH, 0, 0, 0, TURN_NANOSECONDS, 0, 0)
    if ctypes.CDLL(None).syscall(SCHED_SETATTR[platform.machine()], 0, sched_attr, 0) != 0:
        raise SystemExit("the kernel refuses short turns")
    os.execv(command[0], command)


def simulate(command: Words) -> Machine:
    with tempfile.TemporaryDirectory() as scratch:
        trace = Path(scratch, "trace")
        record: Words = ["perf", "record", "-qNB", "-m64M", "--switch-events", "-e", TRACEPOINTS, "-o", trace]
        confined: Words = [sys.executable, __file__, "--confine", *command]
        with ticking():
            subprocess.run([*record, "--", *confined], check=True, stdout=subprocess.DEVNULL, env=ENVIRONMENT)
        fields = ["--ns", "-F", "tid,time,event,trace", "--show-switch-events", "--show-task-events"]
        script: Words = ["perf", "script", "-f", "-i", trace, *fields]
        return replay(subprocess.check_output(script, text=True, stderr=subprocess.DEVNULL).splitlines())


def main(folder: Path) -> None:
    build = workload(folder, "build")
    crowd = made(folder / "64-files", [BUILT / "generate", "deal", build, folder / "64-files", "8", *["1"] * WORKERS])
    packed = made(folder / "64-packed", [OURS, "rewrite", "--split", "-z", crowd, "-o", folder / "64-packed"])
    million = made(folder / "million", [BUILT / "generate", "million", folder / "million"])
    trace = pt_trace(folder, PT_MILLIONS)
    arguments = {job: words for job, _, words in JOBS}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        jobs: dict[str, Words] = {
            **{job: [*arguments[job], "-i", crowd] for job in ("self", "graph", "script")},
            "folded": ["report", "--format", "folded", "-i", crowd],
            "compressed": [*CHILDREN, "-i", packed],
            "rewrite": ["rewrite", crowd, "-o", Path(scratch, "copy")],
            "batch": ["batch", "--redo", workload(folder, "small"), "-o", Path(scratch, "reports")],
            "a million processes": [*arguments["self"], "-i", million / "perf.data", "--symfs", million],
            "Intel PT, i100000i": [*TABLE, "--itrace=i100000i", "-i", trace],
            "the same, five times as long": [*TABLE, "--itrace=i100000i", "-i", pt_trace(folder, 5 * PT_MILLIONS)],
            "Intel PT, i1i": [*TABLE, "--itrace=i1i", "-i", trace],
            "Intel PT, script": ["script", "--itrace=b", "-i", trace],
        }
        table("Job", "CPU", "Simulated time", "Cores busy", "Memory")
        for job, words in jobs.items():
            command = [OURS, *words, "-q", f"-j{WORKERS}"]
            machine = simulate(command)
            busy = machine.cpu_seconds / machine.seconds
            memory = f"{once(command).megabytes:.0f} MB"
            row(job, f"{machine.cpu_seconds:.1f} s", f"{machine.seconds:.2f} s", f"{busy:.0f}", memory)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--confine"]:
        confine_and_run(sys.argv[2:])
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]).resolve())
