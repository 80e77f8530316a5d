"""SAS and Stata files that pyreadstat writes, with value labels and special missing values."""

from datetime import date
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest
from helpers import build_json_result, build_model_result, get_confusion_counts, get_error_message, write_file

from reportgen.ingestion.sources.sas_stata import read_sas_transport, read_stata
from reportgen.settings import Settings

TABLE = pd.DataFrame({"actual": [1, 0, 1, 0, 0, 1], "score": [0.9, 0.0, 0.4, 0.6, 0.1, 0.7]})
EXPECTED_COUNTS = (2, 1, 1, 2)
DIAGNOSES = {0: "healthy", 1: "ill"}


def write_stata(table, value_labels, **options):
    pyreadstat.write_dta(table, "p.dta", variable_value_labels=value_labels, **options)
    return Path("p.dta")


def write_transport(table, version=8):
    pyreadstat.write_xport(table, "p.xpt", file_format_version=version)
    return Path("p.xpt")


def test_version_8_transport_file_keeps_long_names():
    path = write_transport(TABLE.rename(columns={"score": "predicted_probability"}))
    assert get_confusion_counts(build_model_result(path, score="predicted_probability")) == EXPECTED_COUNTS


@pytest.mark.parametrize("version", [5, 8])
def test_transport_file_keeps_text_dates_and_last_rows(version):
    table = pd.DataFrame({"site": ["Orléans ", "", "", ""], "actual": [1, 0, 1, 0], "day": date(2026, 1, 31)})
    path = write_transport(table, version)
    assert read_sas_transport(path, Settings()).to_dict("list") == table.replace("Orléans ", "Orléans").to_dict("list")
    write_file(path.read_bytes().replace("Orléans".encode(), "Orléans ".encode("latin-1")), "p.xpt")
    assert read_sas_transport(path, Settings()).site[0] == "Orléans"
    assert read_sas_transport(path, Settings(encoding="latin-1")).site[0] == "Orléans"
    assert read_sas_transport(path, Settings(date="day", date_format="sas")).day[0] == 24137


@pytest.mark.parametrize(("version", "byte_count"), [(5, 70), (8, 70), (8, 80)])
def test_truncated_transport_file_is_rejected(version, byte_count):
    content = write_transport(TABLE, version).read_bytes()
    assert "truncated" in get_error_message(write_file(content[:-byte_count], "p.xpt"))


@pytest.mark.parametrize("version", [5, 8])
def test_transport_library_with_two_data_sets_is_rejected(version):
    content = write_transport(TABLE, version).read_bytes()
    assert "2 data sets" in get_error_message(write_file(content + content[240:], "p.xpt"))


@pytest.mark.parametrize("marker", [b"A", b"Z", b"_"])
def test_transport_special_missing_value_is_null(marker):
    content = write_transport(pd.DataFrame({"score": [0.5, None]})).read_bytes()
    path = write_file(content[:-80] + content[-80:].replace(b".", marker), "p.xpt")
    assert read_sas_transport(path, Settings()).score.isna().tolist() == [False, True]


@pytest.mark.parametrize("options", [{}, {"compress": True}, {"row_compress": True}, {"is_64bit": False}])
def test_sas_special_missing_values_are_excluded(options):
    table = pd.concat([TABLE, pd.DataFrame({"actual": ["A", "_"], "score": 0.9})])
    pyreadstat.write_sas7bdat(table, "p.sas7bdat", missing_user_values={"actual": ["A", "_"]}, **options)
    assert get_confusion_counts(build_model_result(Path("p.sas7bdat"))) == EXPECTED_COUNTS


def test_labelled_special_missing_value_is_not_a_class():
    table = pd.concat([TABLE, pd.DataFrame({"actual": ["a"], "score": 0.9})])
    path = write_stata(table, {"actual": DIAGNOSES | {"a": "refused"}}, missing_user_values={"actual": ["a"]})
    assert build_json_result(path, positive="ill")["data"]["class_counts"] == {"healthy": 3, "ill": 3}


@pytest.mark.parametrize("positive", ["ill", "1"])
@pytest.mark.parametrize("labelled_columns", [["actual"], ["predicted"], ["actual", "predicted"]])
def test_true_and_predicted_labels_share_value_labels(labelled_columns, positive):
    table = TABLE.assign(predicted=(TABLE.score > 0.5).astype(int)).drop(columns="score")
    path = write_stata(table, dict.fromkeys(labelled_columns, DIAGNOSES))
    assert get_confusion_counts(build_model_result(path, positive=positive)) == EXPECTED_COUNTS


def test_duplicate_value_labels_do_not_merge_codes():
    path = write_stata(pd.DataFrame({"site": [1, 2, 3, 4]}), {"site": {1: "north", 2: "other", 3: "other"}})
    assert read_stata(path, Settings()).site.tolist() == ["north", "other (2)", "other (3)", "4"]


def test_rating_scale_keeps_its_codes_unless_a_code_is_separate():
    labels = {"score": {1: "low", 3: "high", 9: "unknown"}}
    assert read_stata(write_stata(pd.DataFrame({"score": [1, 2, 3]}), labels), Settings()).score.tolist() == [1, 2, 3]
    assert "unknown" in read_stata(write_stata(pd.DataFrame({"score": [2, 3, 9]}), labels), Settings()).score.tolist()
