"""The installed wheel, with pandas, polars and DuckDB. `.ci/check-installs` runs these away from the checkout."""

import gc
import os
import re
import subprocess
import warnings
import xml.etree.ElementTree
from pathlib import Path
from typing import Any

import duckdb
import pandas
import polars
import pyarrow
import pyarrow.ipc
import pyarrow.parquet
import pytest
from polars.testing import assert_frame_equal

import fastreport
from fastreport._binary import output_of

CHECKOUT = Path(__file__).resolve().parents[4]
# Phases are measured in CPU time, so the order of their costs holds on a busy machine.
SERVICE = r"""
#include <stdio.h>
#include <time.h>
#include <unistd.h>
static double now(clockid_t clock) { struct timespec t; clock_gettime(clock, &t); return t.tv_sec + t.tv_nsec / 1e9; }
#define SPIN(name) void name(double seconds) { \
    for (double end = now(CLOCK_THREAD_CPUTIME_ID) + seconds; now(CLOCK_THREAD_CPUTIME_ID) < end;) \
        for (volatile int i = 0; i < 100000; i++); }
SPIN(answer) SPIN(collect_garbage)
void handle(int slow) { if (slow) collect_garbage(0.2); else answer(0.01); }
// The timer starts before the thread leaves its CPU, so the wait can be shorter than the sleep.
void nap(void) { usleep(200000); }
int main(void) {
    FILE *log = fopen("requests.csv", "w");
    fputs("start,end\n", log);
    for (int request = 0; request < 5; request++) {
        double start = now(CLOCK_MONOTONIC);
        handle(request == 2);
        fprintf(log, "%.9f,%.9f\n", start, request == 2 ? now(CLOCK_MONOTONIC) : start + 0.01);
    }
    nap();
}
"""

pytestmark = pytest.mark.filterwarnings("ignore::fastreport.TrustWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("service")
    (folder / "service.c").write_text(SERVICE)
    subprocess.run(["gcc", "-O0", "service.c", "-o", "service"], cwd=folder, check=True)
    record = ["record", "-q", "-N", "-g", "-k", "mono", "--switch-events", "--sample-cpu", "-e", "cpu-clock:u"]
    subprocess.run([os.environ.get("PERF", "perf"), *record, "./service"], cwd=folder, check=True)
    return folder


@pytest.fixture
def recording(folder: Path) -> fastreport.Recording:
    return fastreport.open(folder / "perf.data")


def children() -> list[str]:
    return [pid for file in Path("/proc/self/task").glob("*/children") for pid in file.read_text().split()]


def test_the_package_is_the_installed_one() -> None:
    assert "FASTREPORT_BINARY" not in os.environ
    assert CHECKOUT not in Path(fastreport.__file__).parents


def test_the_code_in_the_docs_finds_the_slow_function(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(folder)
    names: dict[str, Any] = {}
    for block in re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text(), re.DOTALL):
        exec(block, names)
    assert names["ran"].fetchall()[0][:2] == ("collect_garbage", "handle")
    assert "answer" not in names["compared"]["symbol"]
    assert "collect_garbage" in (folder / "slowest.svg").read_text()


def test_each_library_reads_the_samples_again_and_again(recording: fastreport.Recording) -> None:
    table = polars.DataFrame(recording.table(["symbol"], children=True))
    own = {symbol: count for symbol, count in table.select("symbol", "samples").rows() if count > 0}
    samples = recording.samples(["time", "tid", "symbol", "stack"])
    for _ in range(2):
        frame = polars.DataFrame(samples)
        assert frame.columns == ["time", "tid", "symbol", "stack"] and frame["time"].is_sorted()
        assert frame.height == table["samples"].sum()
        counts = dict(duckdb.execute("SELECT symbol, count(*) FROM samples GROUP BY ALL").fetchall())
        assert counts == pandas.DataFrame.from_arrow(samples)["symbol"].value_counts().to_dict()
        assert [counts[name] for name in ("answer", "collect_garbage")] == [own["answer"], own["collect_garbage"]]
    [(below,)] = duckdb.execute("SELECT count(*) FROM samples WHERE list_contains(stack, 'handle')").fetchall()
    assert below == table.filter(symbol="handle")["children_samples"].item() > 0


def test_all_formats_hold_the_same_rows(tmp_path: Path) -> None:
    example = CHECKOUT / "testdata/perf.data.dir"
    for ending in ("parquet", "arrow", "arrows", "jsonl", "csv"):
        output_of(["script", str(example), "-F", "+ip,+symoff,+srcline", "-o", str(tmp_path / f"a.{ending}")])
    parquet = pyarrow.parquet.read_table(tmp_path / "a.parquet")
    rows = parquet.to_pylist()
    assert len(rows) > 100 and parquet.schema.metadata[b"fastreport.schema_version"] == b"1"
    assert pyarrow.ipc.open_file(tmp_path / "a.arrow").read_all().to_pylist() == rows
    assert pyarrow.ipc.open_stream(tmp_path / "a.arrows").read_all().to_pylist() == rows
    assert duckdb.read_parquet(str(tmp_path / "a.parquet")).fetchall() == [tuple(row.values()) for row in rows]
    frame = polars.read_parquet(tmp_path / "a.parquet")
    assert frame.to_dicts() == rows
    assert_frame_equal(polars.read_ndjson(tmp_path / "a.jsonl", schema=frame.schema), frame)
    joined = frame.with_columns(polars.col("stack").list.join(";"))
    assert_frame_equal(polars.read_csv(tmp_path / "a.csv").drop("schema_version").cast(joined.schema), joined)

    output_of([str(example), "-o", str(tmp_path / "saved.parquet")])
    saved = polars.read_parquet(tmp_path / "saved.parquet").drop("frames")
    assert frame.select(saved.columns).schema == saved.schema
    keys = [name for name in saved.columns if name not in ("time", "samples", "period")]
    sums = [each.group_by(keys).agg(polars.sum("samples", "period")).sort(keys) for each in (frame, saved)]
    assert_frame_equal(*sums)


def test_nothing_runs_until_rows_are_read_or_after_they_are_dropped(recording: fastreport.Recording) -> None:
    gc.collect()
    samples = recording.samples()
    assert children() == []
    assert samples.schema.field("time").type == pyarrow.uint64()
    assert len(children()) == 1
    del samples
    assert children() == []
    batches = recording.samples().batches()
    next(batches)
    del batches
    assert children() == []


def test_filters_choose_samples(recording: fastreport.Recording) -> None:
    everything = polars.DataFrame(recording.samples(["time", "symbol"]))
    first, last = everything["time"][10], everything["time"][20]
    assert recording.samples("time", time=(first / 1e9, last / 1e9)).to_arrow().num_rows == 11
    assert recording.samples("time", time=(None, last / 1e9)).to_arrow().num_rows == 21
    assert set(polars.DataFrame(recording.samples("symbol", symbols=["answer"]))["symbol"]) == {"answer"}
    assert polars.DataFrame(recording.samples(["tid"], comms="nobody")).shape == (0, 1)
    assert polars.DataFrame(recording.table("cpu", comms="nobody")).schema["cpu"] == polars.UInt32


def test_waits_info_diff_and_the_flame_graph(recording: fastreport.Recording) -> None:
    waits = polars.DataFrame(recording.waits())
    assert waits.filter(polars.col("state") != "preempted", polars.col("period") >= 50_000_000).height >= 1
    waited = polars.DataFrame(recording.table("comm", off_cpu=True))["period"].sum()
    assert waited == waits["period"].sum()

    assert recording.info()["events"][0]["name"] == "cpu-clock:u"
    changes = polars.DataFrame(fastreport.diff(recording, [recording.path]))
    row = changes.filter(symbol="collect_garbage").row(0, named=True)
    assert (row["verdict"], row["change"]) == ("noise", 0) and row["before_samples"] > 0

    graph = recording.flame_graph()
    page = xml.etree.ElementTree.fromstring(graph._repr_html_())
    assert "collect_garbage" in graph._repr_svg_() and "<title>collect_garbage" in page.attrib["srcdoc"]


def test_failures_are_exceptions_and_doubts_are_warnings(recording: fastreport.Recording, tmp_path: Path) -> None:
    with pytest.raises(FileNotFoundError):
        fastreport.open(tmp_path / "missing")
    with pytest.raises(TypeError, match="commz"):
        recording.table(commz="a")  # type: ignore[call-arg]
    with pytest.raises(fastreport.UsageError, match="no column `nonsense`"):
        polars.DataFrame(recording.samples(["nonsense"]))
    with pytest.raises(fastreport.UsageError, match="unknown sort key"):
        pandas.DataFrame.from_arrow(recording.table(["nonsense"]))
    with pytest.raises(fastreport.Error, match="not a"):
        fastreport.open(__file__).samples().to_arrow()

    whole = recording.path.read_bytes()
    (tmp_path / "cut.data").write_bytes(whole[: len(whole) // 2])
    for rows in (fastreport.open(tmp_path / "cut.data").samples(), fastreport.open(tmp_path / "cut.data").table()):
        with pytest.warns(fastreport.TrustWarning, match="cut.data") as given:
            assert polars.DataFrame(rows).height > 0
        assert "fastreport/_" not in given[0].filename
    with warnings.catch_warnings(), pytest.raises(fastreport.TrustWarning):
        warnings.simplefilter("error", fastreport.TrustWarning)
        fastreport.open(tmp_path / "cut.data").samples().to_arrow()
    # This failure comes after the last row, so it passes through the reader.
    strict = fastreport.open(tmp_path / "cut.data", strict=True).samples()  # noqa: F841
    with pytest.raises(duckdb.Error, match="--strict"):
        duckdb.execute("SELECT count(*) FROM strict").fetchall()
