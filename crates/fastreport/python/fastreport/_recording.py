"""What can be asked of a recording."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from . import _tables
from ._binary import output_of
from ._flame import FlameGraph
from ._options import Names, Selection, StrPath, flags, listed
from ._rows import Rows, Streamed, Summed

if TYPE_CHECKING:
    from typing_extensions import Unpack

    class _DiffOptions(Names, Selection):
        pass


_WAIT_COLUMNS = ("time", "period", "state", "pid", "tid", "comm", "symbol", "stack")


class Recording:
    """A recording or a saved profile, which `open` gives. It holds nothing but the path and the options."""

    def __init__(self, path: StrPath, **names: Unpack[Names]) -> None:
        self.path = Path(path).absolute()
        self.path.stat()
        self._flags = flags(names, Names)

    def __repr__(self) -> str:
        return f"fastreport.open({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    def _words(self, command: str, selection: Selection, *more: str) -> list[str]:
        return [command, f"--input={self.path}", *more, *flags(selection, Selection), *self._flags]

    def table(
        self, keys: str | Sequence[str] | None = None, *, children: bool = False, **selection: Unpack[Selection]
    ) -> Rows:
        """The rows of `fastreport report --sort KEYS`, each event's heaviest first.

        The columns are `event`, the keys, `samples`, `period` and `percent`. With `children`, a recording that has
        stacks also gives those three with `children_` in front, for the samples that have the row in their stack.
        """
        sort = [] if keys is None else [listed("sort", keys)]
        words = self._words("report", selection, "--format=json", "--children" if children else "--no-children", *sort)
        return Summed(words, _tables.report)

    def samples(self, columns: str | Sequence[str] | None = None, **selection: Unpack[Selection]) -> Rows:
        """A row for each sample, in order of time. The columns are those of `fastreport script -o FILE`."""
        chosen = [] if columns is None else [listed("columns", columns)]
        return Streamed(self._words("script", selection, "--format=arrows", *chosen))

    def waits(self, columns: str | Sequence[str] = _WAIT_COLUMNS, **selection: Unpack[Selection]) -> Rows:
        """A row for each time that a thread was off the CPU: from `time`, for `period` nanoseconds, in `state`."""
        selection["off_cpu"] = True
        return self.samples(columns, **selection)

    def flame_graph(self, **selection: Unpack[Selection]) -> FlameGraph:
        return FlameGraph(output_of(self._words("report", selection, "--format=svg")).decode())

    def info(self) -> dict[str, Any]:
        """The document of `fastreport info --json`: the header, the events, the objects and the trust summary."""
        document: dict[str, Any] = json.loads(output_of(self._words("info", {}, "--json")))
        return document


def open(path: StrPath = "perf.data", **names: Unpack[Names]) -> Recording:
    """Names a recording or a saved profile. Nothing is read until a result is."""
    return Recording(path, **names)


_Side: TypeAlias = StrPath | Sequence[StrPath]


def diff(
    before: _Side, after: _Side, *, by: Literal["function", "stack"] = "function", **options: Unpack[_DiffOptions]
) -> Rows:
    """The rows of `fastreport diff`. Each side is a path or a `Recording`, or several for repeated runs.

    Options that the recordings were opened with apply to both sides.
    """
    words = ["diff", "--format=json", f"--by={by}"]
    opened_with: dict[tuple[str, ...], None] = {}
    for flag, side in (("before", before), ("after", after)):
        for run in [side] if isinstance(side, str | os.PathLike) else side:
            words.append(listed(flag, Path(run).absolute()))
            if isinstance(run, Recording):
                opened_with[tuple(run._flags)] = None
    words += [word for each in opened_with for word in each]
    return Summed([*words, *flags(options, Names, Selection)], _tables.diff)
