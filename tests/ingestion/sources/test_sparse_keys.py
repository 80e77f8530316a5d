"""JSON whose rows have distinct keys is read into a bounded number of columns."""

import json

import pytest
from helpers import build_model_result, get_confusion_counts, get_error_message, write_file

from reportgen.ingestion.sources import json_reader
from reportgen.ingestion.sources.header_detection import build_header_hints
from reportgen.ingestion.sources.sparse_keys import SparseKeyFilter
from reportgen.settings import Settings


def format_json_lines(records):
    return "\n".join(map(json.dumps, records))


def read_text(text, **options):
    key_filter = SparseKeyFilter(Settings(**options), build_header_hints([]))
    return json_reader.read_json("p.json", write_file(text, "p.json"), key_filter)


@pytest.mark.parametrize("serialize", [format_json_lines, json.dumps])
@pytest.mark.parametrize("is_nested", [False, True])
def test_distinct_keys_add_no_columns(serialize, is_nested):
    extras = [{"extra": {f"token_{index}": 1}} if is_nested else {f"token_{index}": 1} for index in range(25_000)]
    text = serialize([{"actual": index % 2, "predicted": 1, **extra} for index, extra in enumerate(extras)])
    assert get_confusion_counts(build_model_result(write_file(text, "p.json"))) == (12_500, 12_500, 0, 0)


def test_common_requested_and_conventional_keys_are_kept():
    records = [{"extra": {"channel": "web", f"k{index}x": 1}, f"t{index}x": 1} for index in range(500)]
    records[7]["label"] = 1
    table = read_text(format_json_lines(records), by=("extra.k3x",))
    assert set(table.column_names) == {"extra.channel", "extra.k3x", "label"}


def test_a_few_rare_keys_are_kept():
    records = [{"label": 1, f"note_{min(index, 50)}": 1} for index in range(500)]
    assert read_text(format_json_lines(records)).num_columns == 52


def test_key_that_is_rare_only_in_an_early_batch_is_complete(monkeypatch):
    monkeypatch.setattr(json_reader, "_BATCH_CHARACTERS", 8000)
    records = [{"label": 1, f"token_{index}": 1} for index in range(900)]
    for record in [records[0], *records[600:]]:
        record["site"] = "north"
    assert read_text(format_json_lines(records))["site"].to_pylist().count("north") == 301


def test_objects_without_common_keys_are_rejected():
    text = format_json_lines({f"row_{index}": 1} for index in range(200))
    assert "no keys in common" in get_error_message(write_file(text, "p.jsonl"))
