"""From the binary's JSON to Arrow tables."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._binary import output_of

if TYPE_CHECKING:
    import pyarrow

_FIGURES = ["samples", "period", "percent"]
_DIFF_FIGURES = ["before", "after", "change", "noise", "before_percent", "after_percent"]
_NUMBERED_KEYS = ["cpu", "socket"]


def report(words: Sequence[str]) -> pyarrow.Table:
    import pyarrow

    document = json.loads(output_of(words))
    rows = [{"event": table["event"], **row} for table in document["tables"] for row in table["rows"]]
    keys = [f"{key}_key" if key in ("event", "samples", "period", "percent") else key for key in document["columns"]]
    usual = [*_FIGURES, *(f"children_{figure}" for figure in _FIGURES if "--children" in words and not rows)]
    figures = [name for name in dict.fromkeys([*usual, *(rows[0] if rows else [])]) if name not in ("event", *keys)]

    def column(name: str) -> pyarrow.Array:
        cells: list[Any] = [row.get(name) for row in rows]
        if name in figures:
            return pyarrow.array(cells, pyarrow.float64() if name.endswith("percent") else pyarrow.uint64())
        if name in _NUMBERED_KEYS:
            return pyarrow.array([int(cell) if cell.isdigit() else None for cell in cells], pyarrow.uint32())
        return pyarrow.array(cells, pyarrow.string())

    return pyarrow.table({name: column(name) for name in ["event", *keys, *figures]})


def diff(words: Sequence[str]) -> pyarrow.Table:
    import pyarrow

    text = pyarrow.string()
    schema = pyarrow.schema(
        [
            *((name, text) for name in ("event", "symbol", "dso")),
            ("stack", pyarrow.list_(text)),
            ("verdict", text),
            *((name, pyarrow.float64()) for name in _DIFF_FIGURES),
            *((name, pyarrow.uint64()) for name in ("before_samples", "after_samples")),
        ]
    )
    events = json.loads(output_of(words))["events"]
    return pyarrow.Table.from_pylist(
        [{"event": each["event"], **row} for each in events for row in each["rows"]], schema
    )
