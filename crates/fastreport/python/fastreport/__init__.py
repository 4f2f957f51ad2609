"""perf recordings as data, for pandas, polars and DuckDB.

    recording = fastreport.open("perf.data.dir")
    polars.DataFrame(recording.table(["comm", "symbol"], children=True))
    samples = recording.samples(["time", "tid", "symbol", "stack"], time=(12.5, 12.6))
    duckdb.sql("SELECT symbol, count(*) FROM samples GROUP BY ALL")

The work is done by the `fastreport` binary. The modules `cluster` and `steps` are what `fastreport batch --scheduler`
runs on Dask; they are internal, like all that is not listed here.
"""

from ._binary import Error, TrustWarning, UsageError
from ._flame import FlameGraph
from ._options import Names, Selection
from ._recording import Recording, diff, open
from ._rows import Rows

__all__ = [
    "Error",
    "FlameGraph",
    "Names",
    "Recording",
    "Rows",
    "Selection",
    "TrustWarning",
    "UsageError",
    "diff",
    "open",
]
