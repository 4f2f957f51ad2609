"""Results as Arrow streams."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from ._binary import Error, Run

# pyarrow is imported where it is used, as Dask's workers import this package too.
if TYPE_CHECKING:
    import pyarrow


class Rows(ABC):
    """A table that is worked out when it is read, and that can be read any number of times.

    `polars.DataFrame(rows)`, `pandas.DataFrame.from_arrow(rows)` and DuckDB's `FROM rows` all take it.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words
        # DuckDB reads from threads of its own.
        self._lock = threading.Lock()

    @property
    @abstractmethod
    def schema(self) -> pyarrow.Schema:
        """The columns. The first call reads the recording, and raises if that cannot be done."""

    @abstractmethod
    def batches(self) -> Iterator[pyarrow.RecordBatch]:
        """The rows, some thousands at a time."""

    def to_arrow(self) -> pyarrow.Table:
        import pyarrow

        return pyarrow.Table.from_batches(self.batches(), self.schema)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow

        return pyarrow.RecordBatchReader.from_batches(self.schema, self.batches()).__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return f"<Rows of: fastreport {' '.join(self._words)}>"


class Streamed(Rows):
    """Rows that the binary writes as Arrow IPC. Each reading is a run of its own, and none is kept."""

    def __init__(self, words: Sequence[str]) -> None:
        super().__init__(words)
        self._schema: pyarrow.Schema | None = None
        # The run that gave the schema waits here for the first reader.
        self._unread: tuple[Run, pyarrow.RecordBatchReader] | None = None

    def _start(self) -> tuple[Run, pyarrow.RecordBatchReader]:
        import pyarrow.ipc

        run = Run(self._words)
        try:
            return run, pyarrow.ipc.open_stream(run.output)
        except (pyarrow.ArrowInvalid, OSError) as error:
            unreadable = str(error)
        run.finish()
        raise Error(f"fastreport's output cannot be read: {unreadable}")

    @property
    def schema(self) -> pyarrow.Schema:
        with self._lock:
            if self._schema is None:
                self._unread = self._start()
                self._schema = self._unread[1].schema
            return self._schema

    def batches(self) -> Iterator[pyarrow.RecordBatch]:
        import pyarrow

        with self._lock:
            run, reader = self._unread or self._start()
            self._unread = None
        try:
            try:
                yield from reader
            except (pyarrow.ArrowInvalid, OSError):
                # A stream that is cut short is the sign of a failure, not its cause.
                run.finish()
                raise
            run.finish()
        finally:
            run.stop()


class Summed(Rows):
    """Rows that are few, as they sum over samples. They are worked out once."""

    def __init__(self, words: Sequence[str], read: Callable[[Sequence[str]], pyarrow.Table]) -> None:
        super().__init__(words)
        self._read = read
        self._table: pyarrow.Table | None = None

    def to_arrow(self) -> pyarrow.Table:
        with self._lock:
            if self._table is None:
                self._table = self._read(self._words)
            return self._table

    @property
    def schema(self) -> pyarrow.Schema:
        return self.to_arrow().schema

    def batches(self) -> Iterator[pyarrow.RecordBatch]:
        yield from self.to_arrow().to_batches()
