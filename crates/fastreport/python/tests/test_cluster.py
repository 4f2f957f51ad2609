"""A batch on Dask gives what a local one gives."""

import json
import os
import shlex
import socket
import subprocess
from pathlib import Path

from conftest import BINARY, ENVIRONMENT, PATIENCE, Cluster, wait_until

FLAGS = ["--format", "text,json", "--sort", "recording,dso,sym", "--no-inline"]


def start(night: Path, out: Path, *flags: str, **environment: str) -> subprocess.Popen[str]:
    """The output folder is given as a relative path."""
    command = [str(BINARY), "-j", "2", "batch", "-o", out.name, *FLAGS, *flags, "--", str(night)]
    return subprocess.Popen(command, cwd=out.parent, env=ENVIRONMENT | environment, stderr=subprocess.PIPE, text=True)


def finish(batch: subprocess.Popen[str]) -> str:
    """What a batch said. Its status is 1, as one input is bad."""
    try:
        _, said = batch.communicate(timeout=PATIENCE)
    finally:
        batch.kill()
    assert batch.returncode == 1, said
    return said


def results(out: Path) -> dict[Path, bytes]:
    files = [*out.glob("index.*"), *out.glob("merged/*"), *out.glob("reports/*/*")]
    return {file.relative_to(out): file.read_bytes() for file in files}


def script(path: Path, body: str) -> Path:
    """A stand-in that does `body` in its own folder before it becomes the binary."""
    folder, binary = shlex.quote(str(path.parent)), shlex.quote(str(BINARY))
    path.write_text(f'#!/bin/sh\n(cd {folder}; {body})\nexec {binary} "$@"\n')
    path.chmod(0o755)
    return path


def test_the_result_is_the_local_one_and_can_be_resumed(night: Path, cluster: Cluster, tmp_path: Path) -> None:
    cluster.start_workers(*(script(tmp_path / name, f"echo >> {name}.steps") for name in ["first", "second"]))
    local, remote = tmp_path / "local", tmp_path / os.fsdecode(b"remote\xfe")
    assert "1 failed, 24 ok;" in finish(start(night, local))
    assert "1 failed, 24 ok;" in finish(start(night, remote, "--scheduler", cluster.address))
    assert Path("merged/report.parquet") in results(local)
    assert results(remote) == results(local)
    assert (tmp_path / "first.steps").exists() and (tmp_path / "second.steps").exists()

    for out, flags in [(local, []), (remote, ["--scheduler", cluster.address])]:
        (out / "reports/a1.data/report.txt").unlink()
        assert "24 ok (23 from an earlier run)" in finish(start(night, out, *flags))
    assert results(remote) == results(local)


def test_a_worker_is_killed_midway(night: Path, cluster: Cluster, tmp_path: Path) -> None:
    # The victim finishes one step and dies in its second, whose process goes on as a twin of the repeated step.
    pause = f"for i in $(seq {PATIENCE * 10}); do [ -e killed ] && break; sleep 0.1; done"
    victim = script(tmp_path / "victim", f"if [ -e begun ]; then touch midway; {pause}; fi; touch begun")
    worker, _ = cluster.start_workers(victim, script(tmp_path / "survivor", pause))
    local, remote = tmp_path / "local", tmp_path / "remote"
    batch = start(night, remote, "--scheduler", cluster.address)
    try:
        wait_until(lambda: (tmp_path / "midway").exists() or batch.poll() is not None)
        assert 0 < len(list(remote.glob("reports/*"))) < 24
        assert not json.loads((remote / "index.json").read_text())["complete"]
        worker.kill()
        worker.wait()
    finally:
        (tmp_path / "killed").touch()
        said = finish(batch)
    assert "1 failed, 24 ok;" in said
    finish(start(night, local))
    assert results(remote) == results(local)


def test_a_worker_that_cannot_run_the_binary_is_named(night: Path, cluster: Cluster, tmp_path: Path) -> None:
    cluster.start_workers(tmp_path / "absent")
    said = finish(start(night, tmp_path / "out", "--scheduler", cluster.address))
    assert "a worker failed on" in said and "absent" in said and "unfinished" in said


def test_a_scheduler_that_does_not_answer_is_named(night: Path, tmp_path: Path) -> None:
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        batch = start(night, tmp_path / "out", "--scheduler", address, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="1s")
        said = finish(batch)
    assert f"fastreport: {address}: " in said and "Traceback" not in said
