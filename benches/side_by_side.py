#!/usr/bin/env python3
"""Times fastreport beside perf, in one run, and prints Markdown tables.

Usage: side_by_side.py FOLDER [PART...]

The parts are perf, scaling, image, trace, intel-pt, waits, exports, annotate and data, or else all. Workloads that
FOLDER lacks are recorded into it first, which takes about seven minutes and needs perf, g++, a JDK and python3. PERFS
lists the perfs to race, separated by spaces. samply and inferno-collapse-perf take part if they are installed. The
figures for fastreport are medians of three or five runs (one, if it takes over five seconds), and those for other
programs are of one.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import data_frames
import interactive

HERE = Path(__file__).resolve().parent
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target")) / "release"
OURS = str(BUILT / "fastreport")
PERFS = os.environ.get("PERFS", "perf").split()
ENVIRONMENT = {**os.environ, "DEBUGINFOD_URLS": "", "PERF_CONFIG": "/dev/null"}

TABLE = ["report", "--stdio", "--no-inline"]
CHILDREN = [*TABLE, "--children", "-g", "none"]
JOBS = [
    ("flat", "flat", TABLE),
    ("self", "build", [*TABLE, "--no-children", "-g", "none"]),
    ("graph", "build", TABLE),
    ("deep", "service", CHILDREN),
    ("zstd", "zstd", CHILDREN),
    ("dwarf", "dwarf", CHILDREN),
    ("script", "build", ["script", "--no-inline"]),
]

PT_MILLIONS = 300

Words = Sequence[str | Path]


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def once(command: Words) -> Cost:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=ENVIRONMENT) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


def ours(*arguments: str | Path) -> Cost:
    """The first run brings the files into memory, for both sides. It counts only if it is too long for that to show."""
    first = once([OURS, *arguments])
    runs = [first] if first.seconds > 5 else [once([OURS, *arguments]) for _ in range(3)]
    return median(runs)


def median(runs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*runs, strict=True)))


def in_turn(*commands: Words) -> list[Cost]:
    """For runs that are compared with each other: a noisy spell then falls on all alike."""
    rounds = [[once(command) for command in commands] for _ in range(5)]
    return [median(runs) for runs in zip(*rounds, strict=True)]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*headings: str) -> None:
    print()
    row(*headings)
    row(*["---"] * len(headings))


def versions() -> list[str]:
    return [subprocess.check_output([perf, "--version"], text=True).replace("version ", "").strip() for perf in PERFS]


def race(name: str, arguments: Words) -> None:
    own, theirs = ours(*arguments), [once([perf, *arguments]) for perf in PERFS]
    row(name, own, *theirs, f"{min(theirs).seconds / own.seconds:.1f}x")


def workload(folder: Path, name: str) -> Path:
    if not (folder / name).exists():
        subprocess.run([HERE / "workloads/record", folder, name], check=True)
    return folder / name


def made(path: Path, command: Words) -> Path:
    if not path.exists():
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=ENVIRONMENT)
    return path


def beside_perf(folder: Path) -> None:
    inputs = [workload(folder, name) for _, name, _ in JOBS]
    table("Job", "fastreport", *versions(), "Speed")
    for (job, _, arguments), path in zip(JOBS, inputs, strict=True):
        race(job, [*arguments, "-f", "-i", path])
    race("example", [*TABLE, "-f", "-i", HERE.parent / "testdata/perf.data.dir"])
    table("With inlined functions", "fastreport")
    row("service, default report", ours(folder / "service"))
    row("dwarf", ours(folder / "dwarf", "--children", "-g", "none"))
    if shutil.which("samply"):
        table("To a Firefox profile", "fastreport", "fastreport's table", "samply import")
        for name in ("flat", "build", "service"):
            file = made(folder / f"{name}.data", [OURS, "rewrite", folder / name, "-o", folder / f"{name}.data"])
            theirs = once(["samply", "import", "--save-only", "-o", folder / "samply.json", file])
            own = ours(file, "--no-inline", "-o", folder / "firefox.json", "--format", "firefox")
            row(name, own, ours(*TABLE, "-g", "none", "-i", file), theirs)


def scaling(folder: Path) -> None:
    build = workload(folder, "build")

    def dealt(name: str, copies: int, shares: list[int]) -> Path:
        return made(folder / name, [BUILT / "generate", "deal", build, folder / name, str(copies), *map(str, shares)])

    def on_one_core(*arguments: str | Path) -> Words:
        """Helper threads, such as the one that reads kallsyms, must not have a second core."""
        return ["taskset", "-c", str(min(os.sched_getaffinity(0))), OURS, *arguments, "-j1"]

    wide, jobs = dealt("wide", 10, [1] * 20), (JOBS[1], JOBS[2], JOBS[6])
    table("Job", "Ten times the samples: time", "Memory", "Two threads on it")
    for job, _, arguments in jobs:
        usual, two, one = in_turn(
            [OURS, *arguments, "-i", build, "-j2"],
            [OURS, *arguments, "-i", wide, "-j2"],
            on_one_core(*arguments, "-i", wide),
        )
        memory = f"{usual.megabytes:.0f} to {two.megabytes:.0f} MB"
        row(job, f"{two.seconds / usual.seconds:.1f}x", memory, f"{one.seconds / two.seconds:.2f}x")
    inputs = {
        "one file": made(folder / "single", [OURS, "rewrite", build, "-o", folder / "single"]),
        "90% in one of two files": dealt("skewed", 1, [9, 1]),
    }
    table("Input", "Job", "One thread", "Two threads", "Gain")
    for name, path in inputs.items():
        for job, _, arguments in jobs:
            one, two = in_turn(on_one_core(*arguments, "-i", path), [OURS, *arguments, "-i", path, "-j2"])
            row(name, job, one, two, f"{one.seconds / two.seconds:.2f}x")
    # While one of two threads works alone, the other core is idle.
    table("Job", "Serial share")
    for job, name, arguments in JOBS:
        [two] = in_turn([OURS, *arguments, "-i", workload(folder, name), "-j2"])
        row(job, f"{2 * two.seconds / two.cpu_seconds - 1:.0%}")
    table("Job", "40 seconds", "160 seconds")
    row("deep", *(ours(*CHILDREN, "-i", workload(folder, name)) for name in ("service", "long")))
    table("Job on 256 files", "2 workers", "256 workers", "Added by each")
    for job, _, arguments in jobs:
        few, many = (ours(*arguments, "-i", dealt("many", 1, [1] * 256), "-j", count) for count in ("2", "256"))
        row(job, few, many, f"{(many.megabytes - few.megabytes) / 254:.2f} MB")


def image(folder: Path) -> None:
    table("Side-band records", "fastreport")
    for kind in ("forks", "mappings", "chain", "processes", "million", "switching", "binaries-2000", "binaries-20000"):
        path = made(folder / kind, [BUILT / "generate", kind, folder / kind])
        row(kind, ours(*TABLE, "-i", path / "perf.data", "--symfs", path))


def trace(folder: Path) -> None:
    table("50 MB of trace", "One thread", "Two threads", versions()[-1], "Speed")
    for kind in ("etm", "spe"):
        path = made(folder / kind, [BUILT / "examples/trace", folder / kind, kind, "50"])
        arguments: Words = [*TABLE, "-f", "-i", path / "perf.data", "--symfs", path / "symfs"]
        one, two, perf = ours(*arguments, "-j1"), ours(*arguments, "-j2"), once([PERFS[-1], *arguments])
        row(kind, one, two, perf, f"{perf.seconds / two.seconds:.1f}x")


def pt_trace(folder: Path, millions: int) -> Path:
    program = made(folder / "traced", ["gcc", "-O2", "-static", "-o", folder / "traced", HERE / "workloads/traced.c"])
    return made(folder / f"pt{millions}.data", [BUILT / "examples/intel_pt", folder, str(millions), program])


def intel_pt(folder: Path) -> None:
    """perf takes many minutes over the dense jobs. With PT_SHARE=N it gets an Nth of the trace, and its time is scaled,
    but for its start.
    """
    share = int(os.environ.get("PT_SHARE", "1"))
    whole = pt_trace(folder, PT_MILLIONS)
    part = pt_trace(folder, PT_MILLIONS // share)
    start = once([PERFS[-1], *TABLE, "--itrace=iqq", "-f", "-i", part]).seconds
    jobs: list[tuple[Words, Path]] = [
        ([*TABLE, "--itrace=i100000i"], whole),
        ([*TABLE, "--itrace=i1i"], part),
        (["script", "--itrace=b"], part),
    ]
    table(f"{PT_MILLIONS} million instructions", "One thread", "Two threads", "Gain", versions()[-1], "Speed")
    for arguments, theirs in jobs:
        command: Words = [OURS, *arguments, "-i", whole]
        on_one_core: Words = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *command, "-j1"]
        one, two = once(on_one_core), once([*command, "-j2"])
        if one.seconds < 2:
            one, two = in_turn(on_one_core, [*command, "-j2"])
        perf = once([PERFS[-1], *arguments, "-f", "-i", theirs])
        seconds = perf.seconds if theirs == whole else start + (perf.seconds - start) * share
        shown = perf if theirs == whole else f"{seconds:.0f} s, from {perf}"
        gain = f"{one.seconds / two.seconds:.2f}x"
        row(f"{arguments[0]} {arguments[-1]}", one, two, gain, shown, f"{seconds / two.seconds:.1f}x")


def exports(folder: Path) -> None:
    table("Job", "fastreport", "The other way", "Speed")

    def compare(name: str, own: Cost, other: Cost) -> None:
        row(name, own, other, f"{other.seconds / own.seconds:.1f}x")

    def shell(line: str, *words: str | Path) -> Cost:
        return once(["bash", "-eo", "pipefail", "-c", line, *words])

    build, packed, small = (workload(folder, name) for name in ("build", "zstd", "small"))
    if shutil.which("inferno-collapse-perf"):
        for flags in ([], ["--no-inline"]):
            own = ours(build, *flags, "--format", "folded")
            for perf, version in zip(PERFS, versions(), strict=True):
                line = 'path=$1; shift; "$0" script -f -i "$path" "$@" | inferno-collapse-perf'
                compare(" ".join(["folded stacks,", version, *flags]), own, shell(line, perf, build, *flags))
    shutil.rmtree(folder / "reports", ignore_errors=True)
    own = once([OURS, "batch", small, "-o", folder / "reports", "--no-inline"])
    loop = 'for each in "$1"/*; do "$0" report -f --stdio --no-inline -i "$each"; done'
    compare("batch", own, min(shell(loop, perf, small) for perf in PERFS))
    split = made(folder / "split", [OURS, "rewrite", "--split", "-z", packed, "-o", folder / "split"])
    compare("zstd, split", *in_turn([OURS, *CHILDREN, "-i", split], [OURS, *CHILDREN, "-i", packed]))


def waits(folder: Path) -> None:
    subprocess.run([sys.executable, HERE / "waits.py", folder], check=True)


def annotate(folder: Path) -> None:
    python, service, build = (workload(folder, name) for name in ("dwarf", "service", "build"))
    arguments: Words = ["annotate", "--stdio", "-f", "-i", python]
    table("Job", "fastreport", versions()[-1], "Speed")
    own = ours(*arguments)
    row(
        "annotate all functions of dwarf",
        own,
        *interactive.within_a_limit([PERFS[-1], *arguments], ENVIRONMENT, own.seconds),
    )
    deep, first = interactive.beside_deep([OURS, *CHILDREN, "-i", service], [OURS, "--no-inline", service], ENVIRONMENT)
    table("Job", "deep", "The browser's first table", "Ratio")
    row("service", f"{deep:.2f} s", f"{first:.2f} s", f"{first / deep:.2f}x")
    long_table: Words = [OURS, "-i", build, "--children", "-s", "pid,dso,symoff"]
    rows = sum(
        line.startswith(b" ")
        for line in subprocess.check_output([*long_table, "-qg", "none", "--group-stripped"]).splitlines()
    )
    keys = interactive.key_times(long_table, ENVIRONMENT)
    table("Rows", "Median key", "Slowest key")
    row(rows, f"{1000 * keys.median:.1f} ms", f"{1000 * keys.slowest:.1f} ms ({keys.slowest_key})")


def data(folder: Path) -> None:
    """Needs polars and pyarrow, and that the last of PERFS runs Python scripts."""
    build = workload(folder, "build")
    table("Job", "text", "parquet", "arrows", "jsonl", "Parquet to text")
    for cells in data_frames.parquet_beside_text(OURS, build, in_turn):
        row(*cells)
    table("Samples", "To a polars frame", f"{versions()[-1]}, script -s", "Speed")
    row(*data_frames.frame_beside_perf(OURS, build, PERFS[-1], ENVIRONMENT))


PARTS: dict[str, Callable[[Path], None]] = {
    "perf": beside_perf,
    "scaling": scaling,
    "image": image,
    "trace": trace,
    "intel-pt": intel_pt,
    "exports": exports,
    "waits": waits,
    "annotate": annotate,
    "data": data,
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= PARTS.keys():
        raise SystemExit(__doc__)
    for part in sys.argv[2:] or PARTS:
        Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
        PARTS[part](Path(sys.argv[1]).resolve())
