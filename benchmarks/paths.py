"""Timings for each input format, option and output format, at a typical size and at ten times that size.

Pass case names to run only those. The first column of times is the whole command; the second is `build` and `save`
in a process that has already made a report.
"""

import math
import os
import shutil
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from inputs import REPORTGEN_COMMAND, WORK_DIRECTORY, compile_bytecode, measure_command, simulate_predictions

import reportgen

generator = np.random.default_rng(7)


class Case(NamedTuple):
    """A benchmark: `transform` derives its input table from the simulated predictions."""

    transform: Callable[[pd.DataFrame], pd.DataFrame] = lambda table: table
    options: dict[str, Any] | None = None
    suffix: str = "csv"
    outputs: tuple[str, ...] = ("html",)
    row_count: int = 100_000


def make_random_column_transform(*names: str) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Return a transform that adds a uniform random column for each of `names`."""
    return lambda table: table.assign(**{name: generator.random(len(table)) for name in names})


def add_group_and_date_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with random region, shop, age and day columns."""
    group_counts = {"region": 5, "shop": 30}
    groups = {
        name: np.char.add(name, generator.integers(0, size, len(table)).astype(str))
        for name, size in group_counts.items()
    }
    timestamps = np.datetime64("2026-01-01T00:00:00") + generator.integers(0, 365 * 86400, len(table)).astype(
        "timedelta64[s]"
    )
    return table.assign(**groups, age=generator.integers(18, 90, len(table)), day=timestamps)


def make_multiclass_confidences(table: pd.DataFrame) -> pd.DataFrame:
    """Return labels and confidences for 1,000 classes, with as many rows as `table`."""
    truth, random_labels = generator.integers(0, 1000, (2, len(table)))
    predicted = np.where(generator.random(len(table)) < 0.8, truth, (truth + random_labels % 20) % 1000)
    return pd.DataFrame({"truth": truth, "pred": predicted, "confidence": table.y_score})


def make_class_probabilities(table: pd.DataFrame) -> pd.DataFrame:
    """Return a probability column for each of 1,000 classes, with as many rows as `table`."""
    truth, probabilities = generator.integers(0, 1000, len(table)), generator.random((len(table), 1000)) ** 8
    probabilities[np.arange(len(table)), truth] += generator.random(len(table)) * 2
    return (
        pd.DataFrame(probabilities / probabilities.sum(axis=1, keepdims=True)).add_prefix("prob_").assign(truth=truth)
    )


def make_multiclass_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Return labels for 10,000 classes, with as many rows as `table`."""
    truth, random_labels = generator.integers(0, 10_000, (2, len(table)))
    return pd.DataFrame({"truth": truth, "pred": np.where(generator.random(len(table)) < 0.8, truth, random_labels)})


def add_text_timestamps(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with timestamps that contain weekday and month names."""
    return table.assign(day=add_group_and_date_columns(table).day.dt.strftime("%a %b %d %H:%M:%S %Y"))


def add_cluster_ids(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with a patient id that occurs in about ten rows."""
    return table.assign(patient_id=generator.integers(0, len(table) // 10, len(table)))


def add_score_drift(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with dates, and with scores that shift upward after a change point."""
    table = add_group_and_date_columns(table)
    return table.assign(y_score=table.y_score.mask(table.day > "2026-09-01", table.y_score**0.6))


SCORE_COLUMNS = ["y_score", "b", "c", "d", "e"]
CASES = {
    "plain CSV": Case(),
    "gzip": Case(suffix="csv.gz"),
    "Parquet": Case(suffix="parquet"),
    "JSON Lines": Case(suffix="jsonl"),
    "JSON": Case(suffix="json"),
    "Excel": Case(suffix="xlsx", row_count=20_000),
    "text labels": Case(
        lambda table: table.assign(y_true=table.y_true.map({0: "stay", 1: "churn"})), {"positive": "churn"}
    ),
    "text ids": Case(lambda table: table.assign(id=[f"c{index:x}" for index in generator.permutation(len(table))])),
    "50 extra columns": Case(make_random_column_transform(*(f"x{index}" for index in range(50)))),
    "weights": Case(make_random_column_transform("w"), {"weight": "w"}),
    "costs": Case(
        make_random_column_transform("loss"),
        {"amount": "loss", "cost_false_alarm": 0.1, "min_recall": 0.9, "prevalence": 0.01},
    ),
    "five models": Case(make_random_column_transform(*SCORE_COLUMNS[1:]), {"score": SCORE_COLUMNS}),
    "three groups and a date": Case(add_group_and_date_columns, {"by": ["region", "shop", "age"], "date": "day"}),
    "times in words": Case(add_text_timestamps, {"date": "day"}),
    "costs after a change": Case(add_score_drift, {"date": "day", "cost_miss": 20, "cost_false_alarm": 5}),
    "clusters": Case(add_cluster_ids),
    "weak spots in 20 columns": Case(
        make_random_column_transform(*(f"x{index}" for index in range(20))), {"weak_spots": True}
    ),
    "examples": Case(options={"examples": 10}),
    "history": Case(options={"history": "runs"}),
    "SQLite query": Case(options={"database": "sqlite:///cases.db"}, suffix="sql"),
    "10,000 classes": Case(make_multiclass_labels),
    "1,000 classes": Case(make_multiclass_confidences),
    "1,000 class columns": Case(make_class_probabilities, suffix="parquet", row_count=5_000),
    "DuckDB": Case(options={"engine": "duckdb"}, suffix="parquet"),
    "to JSON": Case(outputs=("json",)),
    "to PDF": Case(outputs=("pdf",)),
    "to Markdown": Case(outputs=("md",)),
    "to mail": Case(outputs=("eml",)),
    "to Word": Case(outputs=("docx",)),
    "to PowerPoint": Case(outputs=("pptx",)),
    "to PNG": Case(outputs=("png",)),
    "to five formats": Case(outputs=("html", "json", "pdf", "md", "eml")),
}


def write_input_file(name: str, case: Case, row_count: int) -> Path:
    """Write the input for `case` with `row_count` rows unless it exists, and return its path."""
    path = Path(f"{name if case.transform != Case().transform else 'plain'} {row_count}.{case.suffix}")
    if not path.exists():
        table = case.transform(simulate_predictions(row_count, seed=3, prevalence=0.2))
        if case.suffix == "sql":
            with closing(sqlite3.connect("cases.db")) as database:
                table.to_sql(f"cases{row_count}", database, index=False, if_exists="replace")
            path.write_text(f"select * from cases{row_count}", encoding="utf-8")
        elif case.suffix in ("json", "jsonl"):
            table.to_json(path, orient="records", lines=case.suffix == "jsonl", double_precision=15)
        else:
            {"parquet": table.to_parquet, "xlsx": table.to_excel}.get(case.suffix, table.to_csv)(path, index=False)
    return path


def measure_case(path: Path, case: Case) -> list[float]:
    """Return the seconds that `case` takes on `path` as a command (best of two) and through the Python API."""
    options, outputs = case.options or {}, [f"out.{suffix}" for suffix in case.outputs]
    flags = [f"--output={output}" for output in outputs]
    for key, value in options.items():
        flag, values = f"--{key.replace('_', '-')}", value if isinstance(value, list) else [value]
        flags += [flag] if value is True else [f"{flag}={item}" for item in values]
    command_seconds = math.inf
    for _ in range(2):
        command_seconds = min(
            command_seconds, measure_command([*REPORTGEN_COMMAND, "build", path, "--quiet", *flags])[0]
        )
        shutil.rmtree("runs", ignore_errors=True)
    start = time.perf_counter()
    reportgen.build(path, **options).save(*outputs)
    return [command_seconds, time.perf_counter() - start]


def main() -> None:
    """Print a Markdown table of the timings."""
    WORK_DIRECTORY.mkdir(exist_ok=True)
    compile_bytecode(sys.executable)
    os.chdir(WORK_DIRECTORY)
    reportgen.build(simulate_predictions(100)).save("out.html", "out.pdf", "out.docx", "out.pptx")
    print("| Path | Rows | Command | Python | Command, 10× rows | Python, 10× rows |\n|---|--:|--:|--:|--:|--:|")
    for name in sys.argv[1:] or CASES:
        case = CASES[name]
        timings = []
        for row_count in (case.row_count, case.row_count * 10):
            timings += measure_case(write_input_file(name, case, row_count), case)
        timing_cells = " | ".join(f"{seconds:.1f}" for seconds in timings)
        print(f"| {name} | {case.row_count:,} | {timing_cells} |", flush=True)


if __name__ == "__main__":
    main()
