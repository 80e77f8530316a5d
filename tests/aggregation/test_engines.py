"""Every engine must agree with in-memory aggregation, which other tests compare with reference implementations."""

import importlib.util
import shutil
import sys
import time
import warnings
from dataclasses import asdict
from pathlib import Path
from unittest.mock import Mock

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    build_json_result,
    build_model_result,
    get_confusion_counts,
    get_error_message,
    get_metric_value,
    get_section_text,
    make_binary_predictions,
    make_clustered_predictions,
    make_multiclass_predictions,
    skip_unavailable,
    write_file,
)

import reportgen
from reportgen.concurrency import run_in_background
from reportgen.ingestion import limits
from reportgen.ingestion.sources.base import TempFiles
from reportgen.ingestion.tables import spark_engine
from reportgen.ingestion.tables.duckdb_engine import DuckDBEngine

SPARK_MARKS = [pytest.mark.spark, pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    if not (importlib.util.find_spec("pyspark") and shutil.which("java")):
        skip_unavailable("requires PySpark and Java")
    with warnings.catch_warnings(action="ignore"):
        from pyspark.sql import SparkSession

        builder = SparkSession.builder.master("local[2]").config("spark.sql.shuffle.partitions", 2)
        builder = builder.config("spark.driver.host", "127.0.0.1").config("spark.ui.enabled", False)
        session = builder.config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("spark"))).getOrCreate()
        yield session
        session.stop()


@pytest.fixture(params=["duckdb", pytest.param("spark", marks=SPARK_MARKS)])
def engine(request):
    if request.param == "spark":
        request.getfixturevalue("spark")
    return request.param


def make_wide_table():
    """Return binary predictions with a column for every role, and 21 missing scores."""
    generator, table = np.random.default_rng(5), make_binary_predictions(4000)
    table = table.assign(
        other=(table.score + generator.normal(0, 0.2, 4000)).clip(0, 1),
        credit=850 - table.score * 500,
        w=generator.uniform(0.5, 3, 4000),
        n=generator.integers(0, 4, 4000),
        region=generator.choice(
            ["North", "north ", "S'outh\"", "NA", "", "rare"], 4000, p=[0.3, 0.2, 0.3, 0.1, 0.099, 0.001]
        ),
        age=generator.integers(18, 90, 4000),
        day=pd.Timestamp("2026-01-01") + pd.to_timedelta(generator.integers(0, 200 * 24, 4000), "h"),
        id=np.arange(4000) // 2,
    )
    table.loc[:20, "score"] = np.nan
    return table


def make_irregular_csv():
    """Return CSV text with a preamble, semicolons, decimal commas, percentages and missing labels."""
    table = make_binary_predictions(500)
    labels = table.actual.map({1: " Yes", 0: "no"}).where(table.index % 50 > 0, "NA")
    percentages = table.score.map("{:.2%}".format).str.replace(".", ",")
    body = pd.DataFrame({"Actual": labels, "Probability": percentages}).to_csv(sep=";", index=False)
    return f"Export;\n\n{body};\n"


def make_confidence_table():
    """Return binary predictions whose score is the confidence in the predicted label."""
    table = make_binary_predictions(500)
    return table.assign(pred=(table.score >= 0.5).astype(int), score=np.maximum(table.score, 1 - table.score))


def make_time_zone_table():
    return make_wide_table().assign(day=lambda table: table.day.dt.tz_localize("Asia/Tokyo"))


def make_vector_table():
    return make_binary_predictions(300).assign(score=lambda table: [[1 - score, score] for score in table.score])


def make_vector_csv():
    table = make_binary_predictions(300)
    return table.assign(score=[f"[{1 - score}, {score}]" for score in table.score]).to_csv()


# By name: a function that makes the input, and the options.
CASES = {
    "breakdowns": (make_wide_table, {"by": ["region", "age"], "date": "day", "threshold": 0.31}),
    "weights and costs": (make_wide_table, {"weight": "w", "count": "n", "amount": "age", "cost_false_alarm": 9}),
    "two models": (make_wide_table, {"score": ["score", "other"], "where": "region!=NA", "weight": "w"}),
    "lower is positive": (make_wide_table, {"score": "credit", "lower_is_positive": True, "threshold": 600}),
    "multiclass": (lambda: make_multiclass_predictions(1500, "abc"), {}),
    "time zone": (make_time_zone_table, {"date": "day"}),
    "near-zero probabilities": (lambda: make_binary_predictions(500).assign(score=lambda table: table.score**150), {}),
    "irregular csv": (make_irregular_csv, {}),
    "confidence": (make_confidence_table, {}),
    "vectors": (make_vector_table, {}),
    "text vectors": (make_vector_csv, {}),
}


def write_input(data):
    """Write `data` as CSV if it is text, and otherwise as Parquet under a name that needs escaping."""
    if isinstance(data, str):
        return write_file(data)
    path = Path("it's [1].parquet")
    data.to_parquet(path)
    return path


def remove_metrics(node):
    """Return the nested dictionaries `node` without any "metrics" key."""
    if not isinstance(node, dict):
        return node
    return {key: child if key == "counts" else remove_metrics(child) for key, child in node.items() if key != "metrics"}


def flatten_tree(node, path=""):
    """Return the leaves of the nested dictionaries `node` by path, with sequences converted to strings."""
    if not isinstance(node, dict):
        return {path: str(node) if isinstance(node, list | tuple) else node}
    return {key: leaf for name, child in node.items() for key, leaf in flatten_tree(child, f"{path}/{name}").items()}


def assert_reports_agree(actual_report, expected_report):
    """Assert that counts are equal in both reports, and that metrics differ by no more than the binning error."""
    actual, expected = actual_report.to_dict(), expected_report.to_dict()
    ignored = {"engine": None, "source": None, "checksum": None}
    assert flatten_tree(actual["data"] | ignored) == pytest.approx(flatten_tree(expected["data"] | ignored))
    assert flatten_tree(summarize_data(actual_report)) == pytest.approx(flatten_tree(summarize_data(expected_report)))
    actual_codes, expected_codes = (
        [finding["code"] for finding in result["findings"]] for result in (actual, expected)
    )
    assert actual_codes == expected_codes

    models = zip(actual["models"], expected["models"], actual_report.analysis.evaluation.models, strict=True)
    for actual_model, expected_model, typed_model in models:
        exact_keys = ("counts", "cost", "groups", "periods", "confusion")
        assert flatten_tree({key: remove_metrics(actual_model[key]) for key in exact_keys}) == pytest.approx(
            flatten_tree({key: remove_metrics(expected_model[key]) for key in exact_keys})
        )
        for name, metric in expected_model["metrics"].items():
            assert get_metric_value(actual_model, name) == pytest.approx(metric["value"], abs=5e-4), name
        if actual["task"] == "binary" and (scores := typed_model.detail.scores):
            for name, bound in zip(("roc_auc", "average_precision"), scores.binning_error_bounds, strict=True):
                error = abs(get_metric_value(actual_model, name) - get_metric_value(expected_model, name))
                assert error <= bound + 1e-12

    for actual_comparison, expected_comparison in zip(actual["comparisons"], expected["comparisons"], strict=True):
        assert actual_comparison["decisions"] == pytest.approx(expected_comparison["decisions"])
        assert actual_comparison["roc_auc"] == pytest.approx(expected_comparison["roc_auc"], abs=1e-4)


def summarize_data(report):
    """Return the typed data summary of `report` as nested dictionaries, without what depends on the engine."""
    summary = asdict(report.analysis.evaluation.data)
    del summary["checksum"], summary["provenance"]["engine"], summary["provenance"]["source"]
    return summary


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_engine_agrees_with_memory(engine, case):
    make_input, options = CASES[case]
    path = write_input(make_input())
    report = reportgen.build(path, engine=engine, **options)
    assert report.to_dict()["data"]["engine"] == engine
    assert_reports_agree(report, reportgen.build(path, **options))


@pytest.mark.slow
def test_optimal_threshold_from_engine_gives_the_same_counts_in_memory(engine):
    path = write_input(make_binary_predictions(50_000))
    optimum = build_model_result(path, engine=engine)["cutoffs"]["best_f"]
    assert build_model_result(path, threshold=optimum["threshold"])["counts"] == optimum["counts"]


@pytest.mark.slow
def test_partitions_with_different_types_are_not_rounded(engine):
    write_file('{"y": 0, "p": 0}\n{"y": 1, "p": 1}\n', "parts/a.jsonl")
    write_file('{"y": 0, "p": 0.3}\n{"y": 1, "p": 0.4}\n', "parts/b.jsonl")
    assert get_metric_value(build_model_result(Path("parts"), engine=engine), "roc_auc") == 1


@pytest.mark.slow
def test_zoned_nanosecond_timestamps_are_filtered_by_local_date(engine):
    timestamps = pd.to_datetime(["2026-01-31 23:30", "2026-02-01 00:30", "2026-02-01 08:30", "2026-02-01 12:00"])
    columns = {"actual": [1, 1, 0, 0], "score": [0.2, 0.9, 0.7, 0.1]}
    pd.DataFrame(columns).assign(ts=timestamps.as_unit("ns").tz_localize("Asia/Tokyo")).to_parquet("p.parquet")
    result = build_model_result(Path("p.parquet"), engine=engine, where="ts>=2026-02-01")
    assert get_confusion_counts(result) == (1, 1, 0, 1)


@pytest.mark.slow
def test_unused_column_types_do_not_prevent_a_scan(engine):
    columns = {"actual": [1, 0], "score": [0.9, 0.2], "ts": pa.array([1, 2], pa.timestamp("ns"))}
    pq.write_table(pa.table(columns | {"clock": pa.array([1, 2], pa.time32("ms"))}), "p.parquet")
    assert get_confusion_counts(build_model_result(Path("p.parquet"), engine=engine)) == (1, 0, 0, 1)


def test_spark_connect_needs_neither_py4j_nor_a_spark_context(monkeypatch):
    session = Mock(spec=["stop"])
    session_class = Mock(**{"getActiveSession.return_value": None})
    session_class.builder.appName().config().config().getOrCreate.return_value = session
    for name in ("py4j", "py4j.protocol"):
        monkeypatch.setitem(sys.modules, name, None)
    # `setattr` would resolve the lazy imports, and so import PySpark.
    monkeypatch.setitem(vars(spark_engine), "SparkSession", session_class)
    monkeypatch.setitem(vars(spark_engine), "PySparkException", RuntimeError)
    monkeypatch.setattr(spark_engine, "find_spec", Mock())
    engine = spark_engine.SparkEngine(TempFiles())
    engine.close()
    assert engine.error_types == (RuntimeError,) and session.stop.call_count == 1


def test_invalid_cell_error_has_the_line_number(engine):
    assert "line 3: 'x'" in get_error_message("label,score\n1,0.5\n0,x\n1,0.2\n", engine=engine)


@pytest.mark.slow
def test_truth_file_is_joined_on_engine(engine):
    table = make_wide_table().assign(id=lambda table: [f"{index:05}" for index in table.index])
    write_file(table[["id", "actual", "region"]][50:].sample(frac=1, random_state=0).to_csv(index=False), "truth.csv")
    path, options = write_input(table[["id", "score"]][:-30]), {"truth_file": "truth.csv", "id": "id", "by": "region"}
    report = reportgen.build(path, engine=engine, **options)
    data = report.to_dict()["data"]
    assert (data["left_out"], data["truth_without_prediction"]) == ({"no_partner": 50}, 30)
    assert_reports_agree(report, reportgen.build(path, **options))


@pytest.mark.slow
def test_model_column_is_pivoted_on_engine_in_file_order(engine):
    table = make_wide_table().assign(id=lambda table: table.index)
    long_table = pd.concat([table.assign(arm="old"), table.assign(arm="new", score=table.other)[:-7]])
    path, options = write_input(long_table[["id", "arm", "actual", "score"]]), {"model_column": "arm", "id": "id"}
    report = reportgen.build(path, engine=engine, **options)
    result = report.to_dict()
    assert [model["name"] for model in result["models"]] == ["old", "new"]
    assert result["data"]["left_out"] == {"no_prediction": 42, "not_in_every_model": 7}
    assert_reports_agree(report, reportgen.build(path, **options))


@pytest.mark.slow
@pytest.mark.spark
@pytest.mark.xdist_group("spark")
@pytest.mark.filterwarnings("ignore")
def test_spark_frame_with_ml_vectors(spark):
    from pyspark.ml.functions import array_to_vector

    table = make_binary_predictions(3000)
    table.assign(probability=[[1 - score, score] for score in table.score]).to_parquet("p.parquet")
    frame = spark.read.parquet(str(Path("p.parquet").absolute()))
    frame = frame.select(frame.actual.alias("the.label"), array_to_vector("probability").alias("probability"))
    assert_reports_agree(
        reportgen.build(frame, truth="the.label"),
        reportgen.build(table.rename(columns={"actual": "the.label"}), truth="the.label"),
    )


@pytest.mark.slow
@pytest.mark.parametrize("has_missing_ids", [False, True])
def test_clusters_and_folds_give_the_same_intervals(engine, has_missing_ids):
    table = make_clustered_predictions(0, separations=(1.5, 1.8)).assign(fold=lambda table: table.patient_id % 5)
    table["patient_id"] = ("p" + table.patient_id.astype(str)).where(table.patient_id >= 20 * has_missing_ids)
    table.to_parquet("p.parquet")
    options = {"score": ["score", "other"], "by": "site"}
    reports = [reportgen.build(Path("p.parquet"), engine=name, **options) for name in (engine, "memory")]
    actual, expected = (report.to_dict() for report in reports)
    assert actual["data"]["cluster"] == {"column": "patient_id", "count": 380 if has_missing_ids else 200}
    for name in ("recall", "precision", "f1", "roc_auc", "log_loss"):
        assert actual["models"][0]["metrics"][name] == pytest.approx(expected["models"][0]["metrics"][name], abs=1e-3)
    assert actual["comparisons"][0]["roc_auc"] == pytest.approx(expected["comparisons"][0]["roc_auc"], abs=1e-3)
    actual_folds, expected_folds = (report.analysis.evaluation.folds for report in reports)
    assert actual_folds.win_counts == expected_folds.win_counts


def test_numerically_equal_labels_stay_distinct(engine):
    text = "actual,predicted\n" + "401.1,401.1\n" * 6 + "401.10,401.10\n" * 3 + "401.1,401.10\n" * 2 + "7,7\n"
    assert build_json_result(text, engine=engine)["data"]["class_counts"] == {"401.1": 8, "401.10": 3, "7": 1}


def test_partitions_may_have_different_column_orders(engine):
    write_file("actual,predicted\n1,0\n1,0\n0,0\n", "t/a.csv")
    write_file("predicted,actual\n1,0\n1,1\n", "t/b.csv")
    assert get_confusion_counts(build_model_result(Path("t"), engine=engine)) == (1, 1, 2, 1)


@pytest.mark.slow
def test_spark_ml_vectors_in_parquet(engine):
    vectors = [{"type": 1, "size": None, "indices": None, "values": [1 - score, score]} for score in (0.9, 0.2, 0.4)]
    pq.write_table(pa.table({"label": [1.0, 0.0, 1.0], "probability": vectors}), "p.parquet")
    assert get_confusion_counts(build_model_result(Path("p.parquet"), engine=engine)) == (1, 0, 1, 1)


@pytest.mark.slow
def test_fixed_utc_offset_preserves_the_local_date(engine):
    timestamps = pd.to_datetime(["2026-01-31T23:30:00-05:00", "2026-03-01T00:10:00-05:00"])
    pd.DataFrame({"actual": [1, 0], "score": [0.9, 0.1], "at": timestamps}).to_parquet("p.parquet")
    model = build_model_result(Path("p.parquet"), date="at", period="month", engine=engine)
    assert list(model["periods"]) == ["2026-01", "2026-03"]


def test_missing_predictions_can_count_as_errors(engine):
    text = "actual,score\n1,0.9\n0,0.2\n1,\n0,\n0,\n"
    assert get_confusion_counts(build_model_result(text, unanswered="wrong", engine=engine)) == (1, 2, 1, 1)


@pytest.mark.slow
def test_large_input_uses_duckdb_and_reports_the_binning_error_bound(monkeypatch):
    path = write_input(make_binary_predictions(1000))
    assert build_json_result(path)["data"]["engine"] == "memory"
    monkeypatch.setattr(limits, "MAX_IN_MEMORY_ROWS", 999)
    assert "The bins can have moved ROC AUC by at most" in get_section_text(reportgen.build(path), "methods")


@pytest.mark.slow
def test_closing_duckdb_interrupts_a_running_query():
    temp_files = TempFiles()
    duckdb_engine = DuckDBEngine(temp_files)
    frame = duckdb_engine.create_frame(pa.table({"a": np.arange(1e6)}))
    slow_query = frame.join(frame, how="cross").select((nw.col("a") * nw.col("a_right")).sum())
    future = run_in_background(slow_query.collect)
    time.sleep(0.5)
    duckdb_engine.close()
    temp_files.close()
    assert isinstance(future.exception(timeout=30), duckdb_engine.error_types)
