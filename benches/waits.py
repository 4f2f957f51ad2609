#!/usr/bin/env python3
"""The part of side_by_side.py that times waits and latency, on two million context switches.

Usage: waits.py FOLDER

The last of PERFS records and is raced, and must have `report --latency`. It needs the right to use tracepoints.
"""

import re
import subprocess
import sys
from pathlib import Path

from side_by_side import HERE, OURS, PERFS, TABLE, made, once, ours, row, table, versions

SWITCHES = 2_100_000
EVENTS = ["-e", "cpu-clock/freq=999/", "-e", "sched:sched_switch", "--switch-events", "--sample-cpu", "-g"]
SELF = [*TABLE, "--no-children", "-g", "none"]


def record(folder: Path, switches: int) -> Path:
    program = folder / "ping_pong"
    made(program, ["gcc", "-O1", "-fno-omit-frame-pointer", "-pthread", HERE / "workloads/ping_pong.c", "-o", program])
    path = folder / f"switches-{switches}.data"
    return made(path, [PERFS[-1], "record", "-q", "-m", "64M", *EVENTS, "-o", path, "--", program, str(switches)])


def count_switches(path: Path) -> int:
    """Each has a record for its way out and one for its way in."""
    stats = subprocess.check_output([OURS, "report", "--stats", "-i", path], text=True)
    return sum(map(int, re.findall(r"SWITCH events: +(\d+)", stats))) // 2


def run(folder: Path) -> None:
    many = record(folder, SWITCHES)
    few = record(folder, SWITCHES // 10)
    timehist = once([PERFS[-1], "sched", "timehist", "-f", "-i", many])
    table(versions()[-1], f"{count_switches(many):,} switches")
    row("`sched timehist`", timehist)
    # Each job races the faster of that and of perf's latency report with the same flags.
    kinds = {"call graphs": TABLE, "Self": SELF}
    rivals = {kind: once([PERFS[-1], *flags, "--latency", "-f", "-i", many]) for kind, flags in kinds.items()}
    for kind, cost in rivals.items():
        row(f"`report --latency`, {kind}", cost)
    table("fastreport", "The same", "Speed", f"{count_switches(few):,} switches")
    for kind, flags in kinds.items():
        for view in ("--off-cpu", "--wall", "--latency"):
            cost = ours(*flags, view, "-i", many)
            speed = min(timehist, rivals[kind]).seconds / cost.seconds
            row(f"`{view}`, {kind}", cost, f"{speed:.1f}x", ours(*flags, view, "-i", few))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    run(Path(sys.argv[1]).resolve())
