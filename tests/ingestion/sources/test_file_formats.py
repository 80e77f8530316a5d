"""Every file format and engine gives the same result for the same rows."""

import csv
import gzip
import hashlib
import json
from collections import Counter
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from helpers import (
    SIX_ROW_COUNTS,
    build_json_result,
    build_model_result,
    get_confusion_counts,
    get_error_message,
    make_six_row_csv,
    run_command,
    write_file,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import reportgen
from reportgen.ingestion import limits

ARFF_HEADER = "% A comment\n@RELATION r\n@attribute actual {0,1}\n@attribute score numeric\n@data"
WRITERS = {
    "p.feather": lambda table, path: table.to_feather(path),
    "p.dta": lambda table, path: table.to_stata(path, write_index=False),
    "p.xpt": lambda table, path: pyreadstat.write_xport(table, str(path), file_format_version=5),
    "p.npy": lambda table, path: np.save(path, table.to_records(index=False)),
    "p.npz": lambda table, path: np.savez(path, classes=np.arange(2), **table),
    "p.arff": lambda table, path: path.write_text(make_six_row_csv(ARFF_HEADER, "{y},{p}")),
}


def make_table():
    return pd.read_csv(write_file(make_six_row_csv("actual,score", "{y},{p}")))


@pytest.mark.parametrize("name", WRITERS)
def test_scientific_formats_are_read(name):
    WRITERS[name](make_table(), Path(name))
    assert get_confusion_counts(build_model_result(Path(name))) == SIX_ROW_COUNTS


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("fraction", [0.1, 0.3, 0.6])
def test_truncated_file_error_names_the_file(name, fraction):
    WRITERS[name](make_table(), Path(name))
    content = Path(name).read_bytes()
    assert name in get_error_message(write_file(content[: int(len(content) * fraction)], name))


def test_arrays_in_two_files():
    table = make_table()
    np.save("truth.npy", table.actual)
    np.save("probabilities.npy", np.column_stack([1 - table.score, table.score]))
    assert get_confusion_counts(build_model_result(Path("probabilities.npy"), truth_file="truth.npy")) == SIX_ROW_COUNTS


class UnpickleDetector:
    """Creates the file `unpickled` if it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_a_pickle_is_never_opened():
    np.save("p.npy", np.array([UnpickleDetector()]))
    np.savez("p.npz", actual=np.array([UnpickleDetector()]))
    assert all("never opens a pickle" in get_error_message(Path(name)) for name in ("p.npy", "p.npz"))
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    "magic_bytes", [b"\x89HDF\r\n\x1a\n", b"\x80\x04\x95", b"SQLite format 3\x00", b"%PDF-1.7\n\xe2\xe3"]
)
def test_unsupported_binary_file_error_lists_the_supported_formats(magic_bytes):
    message = get_error_message(write_file(magic_bytes + bytes(range(256)) * 2, "p.bin"))
    assert "Parquet" in message
    assert "--encoding" not in message


def make_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


@pytest.mark.slow
def test_visible_sheet_is_preferred_to_a_hidden_sheet_and_is_named():
    rows = [["actual", "score"], *make_table().to_numpy().tolist()]
    workbook = make_workbook(Stale=[["actual", "score"], [1, 0.1], [0, 0.9]], Latest=rows)
    workbook["Stale"].sheet_state, workbook.active = "hidden", 1
    workbook.save("p.xlsx")
    assert get_confusion_counts(build_model_result(Path("p.xlsx"))) == SIX_ROW_COUNTS
    assert "Latest" in run_command("build p.xlsx").output
    assert get_confusion_counts(build_model_result(Path("p.xlsx"), sheet="Stale")) == (0, 1, 1, 0)


def test_workbook_error_cell_is_rejected():
    make_workbook(Sheet=[["actual", "score"], [1, 0.9], [0, "#DIV/0!"], [0, 0.2]]).save("p.xlsx")
    assert "#DIV/0!" in get_error_message(Path("p.xlsx"))


AMBIGUOUS_TEXTS = [
    *("038", "38", "401.1", "401.10", "1e3", "1000", "0x1F", "1", "1.0", "true", "T", "NA", "none", "", "Cat", "cat "),
    *("2026-01-31", "10:30", "12345678901234567890", "12345678901234567891", "caf\u00e9", "cafe\u0301", "it's", 'a"b'),
    *("a,b", "\\N", "inf", "-0", "+1"),
]


def save_in_all_formats(table):
    """Return `table` itself, followed by the path of a copy in each file format."""
    table.to_csv("p.csv", index=False)
    table.to_csv("p.tsv", index=False, sep="\t", quoting=csv.QUOTE_ALL)
    table.to_parquet("p.parquet")
    table.to_feather("p.feather")
    table.to_excel("p.xlsx", index=False)
    write_file(json.dumps(table.to_dict("records")), "p.json")
    write_file("\n".join(map(json.dumps, table.to_dict("records"))), "p.jsonl")
    np.savez("p.npz", **{name: table[name].to_numpy(str) for name in table})
    return [
        table,
        *(Path(f"p.{suffix}") for suffix in ("csv", "tsv", "parquet", "feather", "xlsx", "json", "jsonl", "npz")),
    ]


def summarize_result(data, **options):
    """Return the class, model and group counts for `data`, or "rejected" if it raises an error."""
    try:
        result = build_json_result(data, **options)
    except reportgen.ReportgenError:
        return "rejected"
    model_result = result["models"][0]
    groups = {name: group["counts"] for name, group in model_result["groups"]["group"].items()}
    return result["data"]["class_counts"], model_result["counts"], groups


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(AMBIGUOUS_TEXTS), min_size=3, max_size=4, unique=True), st.integers(0, 9), st.booleans()
)
def test_engines_and_formats_agree_on_ambiguous_text(texts, seed, is_filtered):
    generator = np.random.default_rng(seed)
    actual, random_labels, group = generator.choice(texts, (3, 90))
    table = pd.DataFrame({"actual": actual, "predicted": np.where(generator.random(90) < 0.8, actual, random_labels)})
    table = table.assign(group=group, row=[f"r{row}" for row in range(90)])
    options = {"by": "group", "where": [f"group!={texts[0]}"] if is_filtered else []}
    expected, *summaries = (summarize_result(data, **options) for data in save_in_all_formats(table))
    summaries += [summarize_result(Path(name), engine="duckdb", **options) for name in ("p.csv", "p.parquet")]
    assert summaries == [expected] * len(summaries)


@pytest.mark.parametrize("engine", ["memory", "duckdb"])
def test_codes_stay_text_in_groups_and_filters(engine):
    rows = [("1.1", 1, 1)] * 12 + [("1.10", 1, 0)] * 10 + [("1.10", 0, 0)] * 3
    text = pd.DataFrame(rows, columns=["v", "actual", "predicted"]).to_csv(index=False)
    groups = build_model_result(text, by="v", engine=engine)["groups"]["v"]
    assert {name: sum(get_confusion_counts(group)) for name, group in groups.items()} == Counter(row[0] for row in rows)
    assert get_confusion_counts(build_model_result(text, where="v=1.10", engine=engine)) == (0, 0, 10, 3)


def test_oversized_npz_error_names_its_format(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 100)
    WRITERS["p.npz"](make_table(), Path("p.npz"))
    assert "limit for .npz files" in get_error_message(Path("p.npz"))


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_compressed_file_has_the_checksum_and_partition_of_its_original_path(suffix):
    table, path = make_table(), Path(f"p.{suffix}")
    (table.to_parquet if suffix == "parquet" else table.to_excel)(path, index=False)
    content = gzip.compress(path.read_bytes())
    paths = [write_file(content, f"parts/site={site}/{path}.gz") for site in "ab"]
    assert hashlib.sha256(content).hexdigest() in json.dumps(build_json_result(paths[0]))
    assert get_confusion_counts(build_model_result(Path("parts"), where="site=a")) == SIX_ROW_COUNTS
