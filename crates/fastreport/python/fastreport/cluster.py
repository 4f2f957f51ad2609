"""Submits a batch to a Dask scheduler. The binary runs this module, and gives it the order as a line of JSON."""

import json
import os
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from fastreport import steps

SCHEMA_VERSION = 1
EXPLAINED = 3
"""The exit status that tells the binary that the cause has been printed."""
RETRIES = 2


def submit(scheduler: str, command: steps.Command, sizes: Sequence[int]) -> None:
    """Returns once the root part is written. Dask repeats the steps of a worker that is lost."""
    try:
        from distributed import Client, Future
    except ImportError as error:
        _fail(f"--scheduler needs Dask ({error}); install the fastreport wheel with its `dask` extra")

    with Client(scheduler, name="fastreport", set_as_default=False) as client:
        threads = sum(client.nthreads().values())
        if threads == 0:
            _say(f"{scheduler}: waiting for workers")
        futures: dict[int, Future[int]] = {}
        for step in steps.plan(sizes, threads):
            inputs, parts = (step.inputs.start, step.inputs.stop), [futures[part] for part in step.parts]
            futures[step.part] = client.submit(
                steps.run, command, inputs, step.part, *parts, pure=False, retries=RETRIES
            )
        futures[steps.ROOT].result()


def main() -> None:
    order = json.loads(sys.stdin.buffer.readline())
    if order["schema_version"] != SCHEMA_VERSION:
        _fail("the Python package and the binary are of different versions; install both from one wheel")
    threading.Thread(target=_end_with_parent, daemon=True).start()
    arguments = tuple(map(_text, order["arguments"]))
    command = steps.Command(_text(order["program"]), arguments, _text(order["directory"]))
    try:
        submit(order["scheduler"], command, order["sizes"])
    except steps.StepError as error:
        _fail(f"a worker failed on {error}")
    except KeyboardInterrupt:
        sys.exit(EXPLAINED)
    except Exception as error:  # Dask has no base class for what can go wrong in a cluster.
        _fail(f"{order['scheduler']}: {str(error) or type(error).__name__}")


def _text(raw: list[int]) -> str:
    return os.fsdecode(bytes(raw))


def _end_with_parent() -> None:
    """Standard input closes when the binary dies. The scheduler then drops the tasks of this client."""
    os.read(0, 1)
    os._exit(EXPLAINED)


def _say(message: str) -> None:
    print(f"fastreport: {message}", file=sys.stderr)


def _fail(message: str) -> NoReturn:
    _say(message)
    sys.exit(EXPLAINED)


if __name__ == "__main__":
    main()
