"""Real recordings, and a real Dask cluster on the loopback address."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[1]
BINARY = Path(os.environ.get("FASTREPORT", PACKAGE.parents[2] / "target/debug/fastreport")).resolve()
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith(("DASK_", "FASTREPORT_"))},
    "HOME": "/nonexistent",
    "DEBUGINFOD_URLS": "",
    "PYTHONPATH": str(PACKAGE),
    "FASTREPORT_PYTHON": sys.executable,
}
PATIENCE = 180
# Without a host, Dask listens on every interface, and opens a socket towards a public resolver to learn its address.
LOOPBACK = ["--host", "127.0.0.1", "--protocol", "tcp://", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Cluster:
    """A scheduler and its workers, each a process of this test."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: list[subprocess.Popen[bytes]] = []
        self.address = ""

    def start_scheduler(self) -> None:
        file = self.folder / "scheduler.json"
        self._start(["scheduler", "--port", "0", "--scheduler-file", str(file)], {})
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        assert self.address.startswith("tcp://127.0.0.1:")

    def start_workers(self, *binaries: Path) -> list[subprocess.Popen[bytes]]:
        """With no nanny, the process that is returned is the worker itself, and nothing restarts it."""
        words = ["worker", self.address, "--no-nanny", "--nthreads", "1", "--local-directory", str(self.folder)]
        workers = [self._start(words, {"FASTREPORT_BINARY": str(binary)}) for binary in binaries]
        logs = [self._log(self.processes.index(worker)) for worker in workers]
        wait_until(lambda: all("Registered to" in log.read_text() for log in logs))
        return workers

    def _log(self, number: int) -> Path:
        return self.folder / f"{number}.log"

    def _start(self, words: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
        with self._log(len(self.processes)).open("w") as log:
            command = [sys.executable, "-m", "dask", *words, *LOOPBACK]
            process = subprocess.Popen(command, cwd=self.folder, env=ENVIRONMENT | environment, stdout=log, stderr=log)
        self.processes.append(process)
        return process


@pytest.fixture
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start_scheduler()
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="session")
def night(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder of 24 recordings, some under awkward names, and a file that is not one."""
    folder = tmp_path_factory.mktemp("night")
    for number, event in enumerate(["cpu-clock:u", "cpu-clock:u", "task-clock:u"]):
        first, loop = folder / f"{number}.data", f"i=0; while [ $i -lt {number + 2}0000 ]; do i=$((i+1)); done"
        record = ["record", "-q", "-N", "-g", "-e", event, "-o", str(first), "--", "sh", "-c", loop]
        try:
            subprocess.run([os.environ.get("PERF", "perf"), *record], env=ENVIRONMENT, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            if "CI" in os.environ:
                raise
            pytest.skip(f"perf cannot record: {error}")
        for name in ["a", "b", "c", "d", "e f", "-g", os.fsdecode(b"\xff")]:
            shutil.copy(first, folder / f"{name}{number}.data")
    (folder / "bad.data").write_text("not a recording")
    return folder
