"""The part `data` of side_by_side.py: samples as Parquet beside the text, and in a data frame beside perf.

Run as a program, it makes the data frame once, and prints the seconds that this took and the number of rows. Imports
are not timed, as a notebook has made them already.
"""

import importlib
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parents[1] / "crates/fastreport/python"
COLUMNS = ["time", "tid", "symbol", "stack"]

# perf only gathers the columns in lists. Its Python may have no library of data frames, so it is spared that step.
PERF_SCRIPT = """
times, tids, symbols, stacks = [], [], [], []

def process_event(event):
    times.append(event["sample"]["time"])
    tids.append(event["sample"]["tid"])
    symbols.append(event.get("symbol", "[unknown]"))
    stacks.append([frame["sym"]["name"] if "sym" in frame else "[unknown]" for frame in reversed(event["callchain"])])

def trace_end():
    print(len(times))
"""

Words = Sequence[str | Path]


def parquet_beside_text(binary: str, recording: Path, in_turn: Callable[..., list[Any]]) -> list[list[str]]:
    """Each output goes to /dev/null, which favours the text: it is many times the size."""
    formats = ["text", "parquet", "arrows", "jsonl"]
    rows = []
    for flags in (["--no-inline"], []):
        costs = in_turn(*([binary, "script", recording, *flags, "--format", each] for each in formats))
        rows.append([" ".join(["script", *flags]), *map(str, costs), f"{costs[1].seconds / costs[0].seconds:.2f}x"])
    return rows


def frame_beside_perf(binary: str, recording: Path, perf: str, environment: dict[str, str]) -> list[str]:
    environment = {**environment, "FASTREPORT_BINARY": binary, "PYTHONPATH": str(PACKAGE)}
    words: Words = [sys.executable, __file__, recording]
    runs = [subprocess.check_output(words, env=environment, text=True).split() for _ in range(5)]
    own = statistics.median(float(seconds) for seconds, _ in runs)

    script = recording.with_name("gather_samples.py")
    script.write_text(PERF_SCRIPT)
    start = time.perf_counter()
    command: Words = [perf, "script", "-f", "--no-inline", "-i", recording, "-s", script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    theirs = time.perf_counter() - start
    if done.stdout.split()[-1:] != [runs[0][1]]:
        raise SystemExit(f"{perf} did not give {runs[0][1]} samples: {done.stdout[-200:]}{done.stderr[-500:]}")
    return [runs[0][1], f"{own:.2f} s", f"{theirs:.2f} s", f"{theirs / own:.1f}x"]


def main() -> None:

    fastreport, polars, _ = map(importlib.import_module, ["fastreport", "polars", "pyarrow.ipc"])
    warnings.simplefilter("ignore", fastreport.TrustWarning)
    start = time.perf_counter()
    frame = polars.DataFrame(fastreport.open(sys.argv[1], inline=False).samples(COLUMNS))
    print(time.perf_counter() - start, frame.height)


if __name__ == "__main__":
    main()
