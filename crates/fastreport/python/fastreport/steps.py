"""The steps of a batch, and running one on a worker.

A step makes one partial profile on the shared storage. Only its number travels through Dask.
"""

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = 0
"""The part that is the sum of all others."""
FAN_IN = 4
"""How many parts a step merges."""
MOST_INPUTS = 64
MOST_BYTES = 256 << 20
STEPS_PER_THREAD = 4


class StepError(Exception):
    """A step could not be done. A bad input is not such a case: it has an entry in the index."""


@dataclass(frozen=True)
class Step:
    part: int
    inputs: range = range(0)
    parts: tuple[int, ...] = ()


@dataclass(frozen=True)
class Command:
    """The batch's command line, and where it was given."""

    program: str
    arguments: tuple[str, ...]
    directory: str


def plan(sizes: Sequence[int], threads: int) -> list[Step]:
    """A tree of steps over inputs of these sizes. Each comes after those that it merges, and the last is the root."""
    steps = [Step(part, inputs) for part, inputs in enumerate(_groups(sizes, threads), ROOT + 1)]
    level = [step.part for step in steps]
    while len(level) > FAN_IN:
        starts = enumerate(range(0, len(level), FAN_IN), len(steps) + 1)
        merges = [Step(part, parts=tuple(level[start : start + FAN_IN])) for part, start in starts]
        steps += merges
        level = [step.part for step in merges]
    return [*steps, Step(ROOT, parts=tuple(level))]


def _groups(sizes: Sequence[int], threads: int) -> Iterator[range]:
    """Long groups load symbols less often; short ones spread evenly. Inputs that are done need only be merged."""
    pending = sum(size > 0 for size in sizes)
    most_pending = max(1, pending // (STEPS_PER_THREAD * max(threads, 1)))
    start = count = total = 0
    for end, size in enumerate(sizes, 1):
        count, total = count + (size > 0), total + size
        if count >= most_pending or total >= MOST_BYTES or end - start >= MOST_INPUTS or end == len(sizes):
            yield range(start, end)
            start, count, total = end, 0, 0


def run(command: Command, inputs: tuple[int, int], part: int, *parts: int) -> int:
    """Does a step, and returns its part."""
    flags = [f"--step-part={part}", f"--step-inputs={inputs[0]}..{inputs[1]}", *(f"--step-parts={n}" for n in parts)]
    # A batch with absolute paths needs no directory, and one with relative paths says which it cannot find.
    directory = command.directory if Path(command.directory).is_dir() else None
    words = [_binary(command), "batch", *flags, *command.arguments]
    try:
        done = subprocess.run(words, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise StepError(f"{os.uname().nodename}: {error}") from None
    if done.returncode != 0:
        said = done.stderr.decode(errors="replace").strip().removeprefix("fastreport: ")
        ending = f"signal {-done.returncode}" if done.returncode < 0 else f"status {done.returncode}"
        raise StepError(f"{os.uname().nodename}: {said or f'fastreport ended with {ending}'}")
    return part


def _binary(command: Command) -> str:
    """The one that the worker names, else the one that started the batch, else the worker's own."""
    places = [command.program, str(Path(sysconfig.get_path("scripts"), "fastreport"))]
    return os.environ.get("FASTREPORT_BINARY") or next(filter(shutil.which, places), "fastreport")
