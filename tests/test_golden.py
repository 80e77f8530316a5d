"""Golden files for what programs depend on: the JSON result, stored records and fingerprints.

After an intended change to the JSON result, run `make snapshots`. Never regenerate tests/fixtures.
"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, run_command
from mail_server import run_mail_server
from sample_reports import REPORTS

GOLDEN_DIRECTORY = ROOT / "tests/golden"
RELEASE_FIXTURE = ROOT / "tests/fixtures/release_2.0"
FIRST_RUN_TIME, WEEK_SECONDS = 1767225600, 7 * 86400
# Optional keys that release 2.0 did not write, and `last_days`, in which small days are now merged.
CHANGED_RECORD_KEYS = re.compile(
    r"/(source|continues|estimated_new|marks/(first|last)_days|is_worse|improvement|notice)(/|$)"
    # The last run of "fraud" has a degradation, so it is now judged on its current rows.
    r"|/fraud\.json/(status/(concerns|lines|since)|editions/2/(verdict|targets/precision))"
)

# The keys that docs/python.md documents. True keeps a whole value, and "*" stands for any key.
COUNTS_AND_METRICS = {"*": {"counts": True, "metrics": True}}
DOCUMENTED_KEYS = {
    **dict.fromkeys(["schema_version", "task", "verdict", "recommendation"], True),
    "data": dict.fromkeys(
        ["rows_read", "rows_used", "left_out", "positive", "class_counts", "columns", "checksum", "engine", "cluster"],
        True,
    ),
    "models": {
        **dict.fromkeys(["name", "threshold", "counts", "metrics", "cost", "at_prevalence", "confusion"], True),
        "cutoffs": {"*": dict.fromkeys(["threshold", "counts", "cost"], True)},
        "classes": COUNTS_AND_METRICS,
        "groups": {"*": COUNTS_AND_METRICS},
        "periods": COUNTS_AND_METRICS,
    },
    "over_time": {"verdict": True, "since": True},
    "history": {"verdict": True, "since": True, "runs": {"day": True, "metrics": True}},
    "weak_spots": {"where": True, "counts": True},
    "comparisons": dict.fromkeys(["models", "roc_auc", "decisions"], True),
    "requirements": dict.fromkeys(["rule", "value", "met", "too_close"], True),
    "findings": dict.fromkeys(["code", "severity", "title", "text"], True),
}


def select_keys(value, schema):
    if schema is True or value is None:
        return value
    if isinstance(value, list):
        return [select_keys(item, schema) for item in value]
    if "*" in schema:
        return {key: select_keys(item, schema["*"]) for key, item in value.items()}
    return {key: select_keys(value[key], item_schema) for key, item_schema in schema.items()}


def flatten_json(value, path=""):
    """Return each leaf of `value` by its path, which keeps diffs short and lets pytest.approx compare floats."""
    if not (value and isinstance(value, dict | list)):
        return {path: repr(value) if isinstance(value, dict | list) else value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, item in items for name, leaf in flatten_json(item, f"{path}/{key}").items()}


@pytest.mark.parametrize("name", REPORTS)
def test_the_json_result_matches_its_golden_file(name):
    result, path = select_keys(REPORTS[name]().to_dict(), DOCUMENTED_KEYS), GOLDEN_DIRECTORY / f"{name}.json"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        rounded = json.loads(json.dumps(result), parse_float=lambda text: float(f"{float(text):.9g}"))
        lines = [f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in rounded.items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    assert flatten_json(result) == pytest.approx(flatten_json(json.loads(path.read_bytes())))


def read_stored_records(directory):
    paths = [*directory.glob("history/**/*.json"), *directory.glob("site/.reportgen/*.json")]
    return flatten_json({path.relative_to(directory).as_posix(): json.loads(path.read_bytes()) for path in paths})


@pytest.mark.slow
def test_records_and_fingerprints_match_those_of_release_2_0(monkeypatch):
    shutil.copy(RELEASE_FIXTURE / "reports.toml", ".")
    shutil.copytree(RELEASE_FIXTURE / "house", "house")
    for week_index in range(3):
        shutil.copytree(RELEASE_FIXTURE / f"week{week_index + 1}", "in", dirs_exist_ok=True, copy_function=shutil.copy)
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(FIRST_RUN_TIME + week_index * WEEK_SECONDS))
        with run_mail_server(monkeypatch):
            run_command("batch reports.toml")
    records, expected_records = (
        {path: value for path, value in read_stored_records(directory).items() if not CHANGED_RECORD_KEYS.search(path)}
        for directory in (Path(), RELEASE_FIXTURE)
    )
    assert records == pytest.approx(expected_records)
