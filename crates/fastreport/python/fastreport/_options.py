"""Keyword arguments, and the flags that they stand for."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

StrPath: TypeAlias = str | os.PathLike[str]


class Names(TypedDict, total=False):
    """Where names come from, and how the work is run. Each is the flag of that name."""

    symfs: StrPath
    kallsyms: StrPath
    vmlinux: StrPath
    buildid_dir: StrPath
    inline: bool
    demangle: bool
    itrace: str
    jobs: int
    strict: bool
    flags: Sequence[str]
    """Any other flags, as on the command line."""


class Selection(TypedDict, total=False):
    """Which samples count. Each is the flag of that name, and a list may be a single item."""

    time: tuple[float | None, float | None] | str
    """The first and the last time, in seconds on the recording's clock; or shares, such as `"10%/2"`."""
    event: str
    comms: str | Sequence[str]
    pid: int | Sequence[int]
    tid: int | Sequence[int]
    cpu: int | Sequence[int]
    dsos: str | Sequence[str]
    symbols: str | Sequence[str]
    focus: str
    ignore: str
    max_stack: int
    off_cpu: bool
    wall: bool
    state: str | Sequence[str]


def listed(name: str, items: object) -> str:
    """The flag for an item, or for several."""
    if isinstance(items, os.PathLike):
        return f"--{name}={os.fspath(items)}"
    texts = (
        [str(item) for item in items] if isinstance(items, Iterable) and not isinstance(items, str) else [str(items)]
    )
    if not texts:
        raise ValueError(f"`{name}` is an empty list")
    return f"--{name}={','.join(texts)}"


def flags(options: Mapping[str, Any], *kinds: type[Names] | type[Selection]) -> list[str]:
    words: list[str] = []
    for name, value in options.items():
        if not any(name in kind.__annotations__ for kind in kinds):
            known = ", ".join(known for kind in kinds for known in kind.__annotations__)
            raise TypeError(f"unexpected keyword argument `{name}`; the choices are {known}")
        flag = name.replace("_", "-")
        if value is None:
            continue
        if name == "flags":
            words += value
        elif name == "time" and not isinstance(value, str):
            first, last = value
            words.append(listed(flag, ["" if seconds is None else f"{seconds:.9f}" for seconds in (first, last)]))
        elif isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words.append(listed(flag, value))
    return words
