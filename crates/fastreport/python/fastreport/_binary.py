"""Running the binary, and turning what it says into exceptions and warnings."""

import contextlib
import fcntl
import functools
import importlib.metadata
import os
import subprocess
import sys
import tempfile
import warnings
import weakref
from collections.abc import Sequence
from typing import IO

_PREFIX = "fastreport: "
_WARNING = f"{_PREFIX}warning: "
_PIPE_BYTES = 1 << 20


class Error(Exception):
    """fastreport could not give a result. The message says why."""


class UsageError(Error, ValueError):
    """Something was asked for that fastreport, or the recording, does not have."""


class TrustWarning(UserWarning):
    """A result is doubtful: records are damaged or lost, names are missing, or stacks are broken."""


@functools.cache
def _installed() -> str:
    """The binary that came in the same wheel, or else the one on the PATH."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("fastreport") or []:
            if file.name == "fastreport" and os.access(file.locate(), os.X_OK):
                return str(file.locate())
    return "fastreport"


def _stop(process: subprocess.Popen[bytes], errors: IO[bytes]) -> None:
    process.kill()
    with process, errors:
        pass


class Run:
    """One run of the binary. It is ended when this object is dropped."""

    def __init__(self, words: Sequence[str]) -> None:
        program = os.environ.get("FASTREPORT_BINARY") or _installed()
        # A file, as a pipe that is read last could fill up first.
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [program, *words], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=self._errors
            )
        except OSError as error:
            self._errors.close()
            raise Error(f"cannot start {program}: {error.strerror}; FASTREPORT_BINARY can name the binary") from None
        self.stop = weakref.finalize(self, _stop, self._process, self._errors)
        assert self._process.stdout is not None
        self.output: IO[bytes] = self._process.stdout
        with contextlib.suppress(OSError):
            fcntl.fcntl(self.output, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def finish(self) -> None:
        """Waits for the end, gives the run's warnings, and raises its failure."""
        self.output.close()
        status = self._process.wait()
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").splitlines()
        self.stop()
        for line in lines:
            if line.startswith(_WARNING):
                warnings.warn(line.removeprefix(_WARNING), TrustWarning, stacklevel=_callers_level())
        said = "\n".join(line.removeprefix(_PREFIX) for line in lines if not line.startswith(_WARNING)).strip()
        if status == 2:
            # What follows is about the command line.
            raise UsageError(said.removeprefix("error: ").split("\n\n")[0])
        if status != 0:
            ending = f"signal {-status}" if status < 0 else f"status {status}"
            raise Error(said or f"fastreport ended with {ending}")


def _callers_level() -> int:
    """The `stacklevel` of the nearest caller outside this package."""
    frame = sys._getframe(1)
    level = 1
    while frame.f_back is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
        level += 1
    return level


def output_of(words: Sequence[str]) -> bytes:
    run = Run(words)
    try:
        output = run.output.read()
        run.finish()
    finally:
        run.stop()
    return output
