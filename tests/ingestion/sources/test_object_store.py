"""s3:// and gs:// inputs, against an S3 server on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.fs
import pytest
import requests
import servers
from helpers import (
    build_model_result,
    get_confusion_counts,
    get_error_message,
    make_predictions_from_counts,
    write_file,
)

from reportgen.ingestion.sources.downloads import ObjectStoreMirror

pytestmark = pytest.mark.xdist_group("s3")

OBJECTS = {
    "weeks/p-2026-02.csv": make_predictions_from_counts(1, 2, 3, 4).to_csv(index=False),
    "weeks/p-2026-01.csv": make_predictions_from_counts(10, 20, 30, 40).to_csv(index=False),
    "weeks/_SUCCESS": "",
    "table/shop=a/part-0.csv": make_predictions_from_counts(9, 0, 1, 9).to_csv(index=False),
    "table/shop=b/part-0.csv": make_predictions_from_counts(5, 0, 5, 9).to_csv(index=False),
    "delta/_delta_log/0.json": "{}",
    "delta/day=1/part-0.csv": "actual,predicted\n1,1\n",
    "pair/truth.csv": "id,actual\n2,0\n1,1\n",
    "pair/predictions.csv": "id,predicted\n1,1\n2,0\n",
}


@pytest.fixture(scope="module")
def run_with_s3():
    """Yield a function that runs reportgen in a new process, because Arrow reads the environment only once."""
    with servers.run_s3() as environment:
        for key, text in {"": "", **OBJECTS}.items():
            requests.put(
                f"{environment['AWS_ENDPOINT_URL']}/data/{key}", text, headers={"x-amz-acl": "public-read"}, timeout=30
            ).raise_for_status()
        yield lambda arguments: subprocess.run(
            [sys.executable, "-m", "reportgen", *arguments.split()],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            check=False,
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("s3://data/weeks/p-*.csv", (11, 22, 33, 44)),
        ("s3://data/table --where shop=b", (5, 0, 5, 9)),
        ("s3://data/pair/predictions.csv --truth-file s3://data/pair/truth.csv", (1, 0, 0, 1)),
    ],
)
def test_object_paths_prefixes_and_globs(run_with_s3, arguments, expected):
    process = run_with_s3(f"build {arguments} -o -")
    assert get_confusion_counts(json.loads(process.stdout or "null")["models"][0]) == expected, process.stderr


@pytest.mark.slow
def test_batch_selects_objects_and_reports_errors_by_url(run_with_s3):
    inputs = {"new": "weeks/*.csv", "each": "weeks/*.csv", "absent": "none.csv", "delta": "delta/day=1"}
    match_modes = {"new": "newest", "each": "each"}
    tables = (
        f'[reports.{name}]\ninput = "s3://data/{key}"\nmatch = "{match_modes.get(name, "all")}"\n'
        for name, key in inputs.items()
    )
    write_file("[defaults]\nbrief = true\n" + "".join(tables), "reports.toml")
    stderr = run_with_s3("batch").stderr
    assert (
        "each-p-2026-01: built" in stderr
        and "There is no file s3://data/none.csv." in stderr
        and "Delta format" in stderr
    )
    assert get_confusion_counts(json.loads(Path("site/new/latest.json").read_bytes())["models"][0]) == (1, 2, 3, 4)


def test_gs_urls_use_the_same_mirror(monkeypatch):
    """A local directory replaces the object store."""
    for key, text in OBJECTS.items():
        write_file(text, f"store/data/{key}")
    filesystem = pyarrow.fs.SubTreeFileSystem(str(Path("store").absolute()), pyarrow.fs.LocalFileSystem())
    monkeypatch.setattr(ObjectStoreMirror, "_get_filesystem", lambda self, scheme, bucket: filesystem)
    assert get_confusion_counts(build_model_result(Path("gs://data/**/p-*.csv"))) == (11, 22, 33, 44)
    assert "no key or password" in get_error_message(Path("gs://me:s3cret@data/x.csv"))
