"""Scaling benchmarks. Pass `loading`, `beyond_memory` or `batch` to run only those."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from inputs import REPORTGEN_COMMAND, WORK_DIRECTORY, compile_bytecode, measure_command, simulate_predictions

ROW_COUNT = 10_000_000


_TIMING_SCRIPT = """
import time, pandas
from reportgen.ingestion.loader import load_predictions
from reportgen.settings import Settings
start = time.perf_counter()
result = {}
print(time.perf_counter() - start)
"""


def measure_expression(expression: str) -> float:
    """Return the seconds that `expression` takes in a new process, excluding imports."""
    return float(subprocess.check_output([sys.executable, "-c", _TIMING_SCRIPT.format(expression)]))


def benchmark_loading() -> None:
    """Compare the time to load a clean and a messy CSV file with that of `pandas.read_csv`."""
    clean_path, messy_path = Path(f"{ROW_COUNT}.csv"), Path("messy.csv")
    if not (clean_path.exists() and messy_path.exists()):
        table = simulate_predictions(ROW_COUNT)
        table.to_csv(clean_path, index=False)
        text_labels = table.y_true.map({0: "no ", 1: "Yes"})
        percents = (table.y_score * 100).round(2).astype(str).str.replace(".", ",") + "%"
        body = pd.DataFrame({"Actual": text_labels, "Probability": percents}).to_csv(
            sep=";", index=False, lineterminator="\r\n"
        )
        messy_path.write_text(f"\ufeffExport;\r\n;\r\n{body};\r\n", encoding="utf-8", newline="")
    for path, options in ((clean_path, ""), (messy_path, "sep=';', skiprows=2")):
        expressions = (
            f"(context := load_predictions('{path}', Settings())).__enter__()",
            f"pandas.read_csv('{path}', {options})",
        )
        runs = [list(map(measure_expression, expressions)) for _ in range(11)]
        statistics = {"best": np.min(runs, axis=0), "median": np.median(runs, axis=0)}
        for statistic, (seconds, pandas_seconds) in statistics.items():
            ratio = seconds / pandas_seconds
            print(f"Loading {path}, {statistic} of 11: {seconds:.2f} s, {ratio:.2f} times pandas.read_csv")


def benchmark_beyond_memory() -> None:
    """Compare DuckDB's time and memory for 100 million rows with those for 10 million."""
    durations = []
    for chunk_count in (1, 10):
        path = Path(f"{chunk_count * ROW_COUNT}.parquet")
        if not path.exists():
            with pq.ParquetWriter(path, pa.table(simulate_predictions(1)).schema) as writer:
                for seed in range(chunk_count):
                    writer.write(pa.table(simulate_predictions(ROW_COUNT, seed)))
        seconds, megabytes = measure_command(
            [*REPORTGEN_COMMAND, "build", path, "--engine", "duckdb", "-o", "out.html", "--quiet"]
        )
        durations.append(seconds)
        ratio = seconds / durations[0]
        print(f"DuckDB, {chunk_count * ROW_COUNT:,} rows: {seconds:.1f} s, {ratio:.1f} times, {megabytes:,.0f} MB")


def benchmark_batch() -> None:
    """Compare a batch of 50 reports with 50 separate commands."""
    shutil.rmtree("small", ignore_errors=True)
    Path("small").mkdir()
    for seed in range(50):
        simulate_predictions(2000, seed).to_csv(f"small/{seed}.csv", index=False)
    Path("small/r.toml").write_text('[reports.r]\ninput = "*.csv"\nmatch = "each"\n')
    batch_seconds = measure_command([*REPORTGEN_COMMAND, "batch", "small/r.toml", "--quiet"])[0]
    separate_seconds = sum(
        measure_command([*REPORTGEN_COMMAND, "build", f"small/{seed}.csv", "-o", "out.html", "--quiet"])[0]
        for seed in range(50)
    )
    ratio = batch_seconds / separate_seconds
    print(f"Fifty reports: {batch_seconds:.1f} s as a batch, {ratio:.2f} of the time of fifty commands")


if __name__ == "__main__":
    WORK_DIRECTORY.mkdir(exist_ok=True)
    compile_bytecode(sys.executable)
    os.chdir(WORK_DIRECTORY)
    for benchmark in (benchmark_loading, benchmark_beyond_memory, benchmark_batch):
        if benchmark.__name__.removeprefix("benchmark_") in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
