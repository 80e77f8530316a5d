"""Valid input is loaded as intended, and invalid or ambiguous input raises an error that names the cause."""

import zipfile
from pathlib import Path

import pandas as pd
import pytest
from helpers import (
    build_json_result,
    build_model_result,
    get_confusion_counts,
    get_error_message,
    get_metric_value,
    write_file,
)
from hypothesis import given
from hypothesis import strategies as st

import reportgen
from reportgen.ingestion import limits
from reportgen.ingestion.loader import load_predictions
from reportgen.settings import Settings

TWO_ROW_CSV = "label,score\n1,0.8\n0,0.3\n"
INVALID_INPUTS = [
    ('text\ty\tp\n"Hello\t1\t0.9\nx\t0\t0.1\nbye"\t0\t0.2\nx\t1\t0.7\n', {}, ["line 2", "joins 3 lines"]),
    ("text,y,p\n" + "x,1,0.9\n" * 2000 + '"a,0,0.1\n"b,0,0.2\nx,1,0.3\n', {}, ["line 2002", "quotation mark"]),
    ("Purchase,Label,Score\n1,1,0.9\n0,1,0.6\n0,0,0.8\n", {}, ["'Purchase'", "--truth"]),
    ("split,label,score\nTRAIN,1,0.9\nTEST,0,0.2\nunused,0,0.1\n", {}, ["--where"]),
    ('actual,predicted,count(1),pct\n1,1,40,0.4\n0,0,"9,000",99.6\n', {}, ["--count"]),
    ("actual,predicted\n0,1\n1,2\n", {}, ["do not match"]),
    ("truth,a,b\nx,x,0\ny,y,1\nz,z,2\n", {"predicted": ["a", "b"]}, ["do not match", "'b'"]),
    ("actual,predicted\ncat,cat\ndog,cat\nAccuracy,0.5\n", {}, ["line 4", "'0.5'"]),
    ("", {}, ["no rows"]),
    ("label,score\n", {}, ["no rows"]),
    ("label,score\n1,\n,0.3\n", {}, ["no rows"]),
    ("1,0.9\n0,0.2\n1,0.7\n", {}, ["--truth"]),
    ("label,other\n1,0.9\n0,0.2\n", {}, ["--score", "'other'"]),
    (TWO_ROW_CSV, {"truth": "lable"}, ["'lable'", "Did you mean 'label'"]),
    (TWO_ROW_CSV, {"positive": "spam"}, ["--positive", "'0', '1'"]),
    (TWO_ROW_CSV, {"score": "label", "truth": "label"}, ["both"]),
    ("actual,target,score\n1,0,0.8\n0,1,0.3\n", {}, ["actual", "target", "--truth"]),
    ("label,score,score\n1,0.8,0.1\n0,0.3,0.5\n", {}, ["score (#2)", "--score"]),
    ("label,score_0,score_1\n1,0.8,0.7\n0,0.3,0.5\n", {}, ["do not sum to 1", "--score"]),
    ("label,score\nchurn,0.9\nstay,0.6\n", {}, ["churn", "stay", "--positive"]),
    ("label,score\na,0.9\nb,0.6\nc,0.1\n", {}, ["3 classes", "--positive", "--confidence"]),
    ("actual,predicted\n0.11,0.5\n1.48,1.81\n2.85,3.12\n", {}, ["regression"]),
    ("actual,predicted\n" + "".join(f"{n * 1000},{n * 1000 + 7}\n" for n in range(40)), {}, ["regression"]),
    ("actual,predicted\ncat,A\ndog,B\n", {}, ["'cat'", "'A'"]),
    ("actual,predicted\n-1,0\n1,1\n", {}, ["do not match"]),
    ("actual,predicted\n" + "".join(f"{n % 2},{n}\n" for n in range(30)), {}, ["--score"]),
    ("actual,predicted\nyes,yes\nno,no\nTotal,2\n", {}, ["line 4", "'Total'"]),
    ("actual,predicted\nyes,yes\nmabye,no\nno,no\n", {}, ["line 3", "'mabye'"]),
    ("actual,predicted\n" + "1,1\n" * 5 + "0,0\n5,5\n", {}, ["line 8", "'5'"]),
    ("actual,predicted\na,a\nb,c\nactual,predicted\nc,c\n", {}, ["line 4"]),
    (TWO_ROW_CSV + "1,inf\n", {}, ["line 4", "'inf'", "'score'"]),
    (TWO_ROW_CSV + "\n1,about 0.7\n", {}, ["line 5", "about 0.7"]),
    (TWO_ROW_CSV + "1,0,91\n", {}, ["line 4", "3 values"]),
    ("label;score\n1;0,8\n0;0.3\n1;0,7\n", {}, ["line 3", "'0.3'"]),
    ('label,score\n1,"1,234"\n0,"2,000"\n', {}, ["line 2", "ambiguous", "--decimal"]),
    ("label,score,region\n1,0.8,North\n0,0.", {}, ["line 3", "truncated"]),
    ('label,score,region\n1,0.8,North\n0,0.1,"Sou', {}, ["line 3", "truncated"]),
    ('label,probability\n1,"[0.1,0.9]"\n0,"[0.9,0.05,0.05]"\n', {}, ["line 3"]),
    ("target,predicted,score\n1,1,0.95\n0,0,0.6\n", {}, ["--score", "--confidence"]),
    ("target,predicted,score\n1,0,0.9\n0,1,0.2\n", {}, ["different models"]),
    ("truth,pred,p_a,p_b,p_c\na,b,.8,.1,.1\nb,b,.1,.8,.1\nc,c,.1,.1,.8\n", {}, ["--predicted"]),
    ("truth,p_a,p_b\na,.8,.2\nb,.1,.9\nc,.5,.5\n", {}, ["none for 'c'"]),
    ("actual,predicted,count\n1,1,40\n0,0,925\n", {}, ["--count"]),
    ("part,label,score\ntrain,1,0.9\ntest,0,0.2\n", {}, ["--where part=test", "--by"]),
    ("is_train,label,score\n1,1,0.9\n0,0,0.2\n", {}, ["--where"]),
    ("part,label,score\ntrain,1,0.9\ntest,0,0.2\n", {"where": "part=tset"}, ["no rows", "'test'"]),
    ("label,score,n\n1,0.9,2\n0,0.2,1.5\n", {"count": "n"}, ["line 3", "--weight"]),
    ("label,score,w\n1,0.9,2\n0,0.2,-1\n", {"weight": "w"}, ["line 3", "'-1'"]),
    ("label,score,w\n1,0.9,\n0,0.2,1\n", {"weight": "w"}, ["line 2", "empty"]),
    ("label,score,w\n1,0.9,0\n0,0.2,0\n", {"weight": "w"}, ["no rows"]),
    ("label,score,a\n1,0.9,-5\n0,0.2,1\n", {"amount": "a", "cost_false_alarm": 1}, ["line 2", "negative"]),
    ("actual,predicted\n1,1\n0,0\n", {"threshold": 0.3}, ["--threshold", "--score"]),
    ("actual,predicted\na,a\nb,c\n", {"min_recall": 0.3}, ["--min-recall", "--positive"]),
    ("label,score\n1,8\n0,3\n", {"require": "recall>0.5"}, ["--threshold"]),
    ("label,score\n1,8\n0,3\n", {"history": "runs"}, ["--threshold"]),
    ("id,m,label,score\n1,a,1,.9\n1,b,0,.8\n", {"id": "id", "model_column": "m"}, ["line 2", "differs"]),
    ("id,m,label,score\n1,a,1,.9\n1,a,1,.8\n", {"id": "id", "model_column": "m"}, ["more than once"]),
    ("label,score," + "x," * limits.MAX_COLUMNS + "\n1,0.5\n", {}, ["limit is 20,000"]),
    ("label,score,text\n1,0.5," + "x" * (limits.MAX_CELL_LENGTH + 1), {}, ["1,000,000 characters"]),
    ("label,pred\n" + "".join(f"c{n},c{n}\n" for n in range(limits.MAX_CLASSES + 1)), {}, ["10,000 classes"]),
]


@pytest.mark.parametrize(
    ("text", "options", "expected_fragments"), INVALID_INPUTS, ids=[" ".join(case[2]) for case in INVALID_INPUTS]
)
def test_invalid_input_error_names_the_cause(text, options, expected_fragments):
    message = get_error_message(text, **options)
    assert all(fragment in message for fragment in expected_fragments), message


VALID_INPUTS = [
    ("label,prob_no,b\nyes,0.1,0.9\nno,0.8,0.2\n", {"score": ["prob_no", "b"]}, (1, 0, 0, 1)),
    ("g,label,score\n007,1,0.9\n7,0,0.2\n", {"where": "g=007"}, (1, 0, 0, 0)),
    ("mode,label,score\ntrain,1,0.9\nbus,0,0.2\n", {}, (1, 0, 0, 1)),
    ("label,score\n1,0.8\n1,0.4\n0,0.4\n1,0.4\n0,0.1\n", {"threshold": 0.4}, (3, 1, 0, 1)),
    ("label,score\nchurn,0.9\nstay,0.6\nchurn,0.5\nstay,0.2\n", {"positive": "Churn"}, (2, 1, 0, 1)),
    ("label,p_stay\nchurn,0.1\nstay,0.6\nstay,0.2\n", {}, (1, 0, 1, 1)),
    ("label,p_stay\nchurn,0.1\nstay,0.6\nstay,0.2\n", {"positive": "churn"}, (1, 1, 0, 1)),
    ("label,score\nok,0.9\nok,0.2\n", {"positive": "fraud"}, (0, 1, 0, 1)),
    ("label,pred,score\n1,1,0.35\n0,1,0.25\n0,0,0.1\n1,0,0.05\n", {}, (1, 1, 1, 1)),
    ("label,pred,score\n1,1,0.35\n0,1,0.25\n0,0,0.1\n1,0,0.05\n", {"threshold": 0.3}, (1, 0, 1, 2)),
    ("label,prediction,new\n1,0,0.9\n0,1,0.2\n1,1,0.8\n0,0,0.1\n", {"score": "new"}, (2, 0, 0, 2)),
    ("label,prediction,new\n1,cat,0.9\n0,dog,0.2\n", {"score": "new"}, (1, 0, 0, 1)),
    ("label,pred,score\n1,0,0.9\n0,1,0.2\n", {"score": "score", "predicted": "pred"}, (0, 1, 1, 0)),
    ("label,score_0,score_1\n1,0.8,0.7\n0,0.3,0.9\n", {"score": "score_0"}, (1, 0, 0, 1)),
    ("label,score\n1,520\n1,600\n0,580\n0,710\n1,650\n", {"lower_is_positive": True, "threshold": 600}, (2, 1, 1, 1)),
    ("label,score\n1,0.1\n0,0.5\n0,0.9\n", {"lower_is_positive": True}, (1, 1, 0, 1)),
    ("label,pred\n1.0,True\n0.0,0\n1,false\n", {}, (1, 0, 1, 1)),
    ("label,pred\nYes,Yes\nyes,yes\nNo,NO\n", {}, (2, 0, 0, 1)),
    ("actual,predicted\n1,1\nNA,NA\n0,1\n?,0\n0,#N/A\n", {}, (1, 1, 0, 0)),
    ("actual,predicted\n1,0\n1,0\n", {}, (0, 0, 2, 0)),
    ("actual,predicted,count\n1,1,40\n1,0,10\n0,1,0\n0,0,925\n", {"count": "Count"}, (40, 0, 10, 925)),
    ("actual,predicted,weight,age\n1,1,70,30\n0,0,80,40\n", {}, (1, 0, 0, 1)),
    ("split,label,score\ntrain,1,oops\nTest,1,0.4\nval,0,0.6\n", {"where": ["split=test", "split=val"]}, (0, 1, 1, 0)),
    ("y.true,p[it's]:v1\n1,0.8\n0,0.3\n", {"score": "p[it's]:v1"}, (1, 0, 0, 1)),
]


@pytest.mark.parametrize(("text", "options", "expected"), VALID_INPUTS)
def test_valid_input_gives_the_expected_confusion_counts(text, options, expected):
    assert get_confusion_counts(build_model_result(text, **options)) == expected


def test_a_confidence_without_predicted_positives_is_not_inferred_as_a_score():
    model_result = build_model_result(
        "target,prediction_label,prediction_score\n1,0,0.55\n0,0,0.9\n1,0,0.7\n0,0,0.95\n0,0,0.6\n"
    )
    assert get_metric_value(model_result, "roc_auc") == pytest.approx(5 / 6)


def test_an_explicit_score_column_may_contain_only_0_and_1():
    text = "label,flag\n1,1\n0,1\n0,0\n"
    assert get_metric_value(build_model_result(text, score="flag"), "roc_auc") == 0.75
    assert get_metric_value(build_model_result(text, predicted="flag"), "roc_auc") is None


@pytest.mark.parametrize(
    ("text", "expected_counts"),
    [
        ("label,pred\nNA,NA\nNone,None\nEU,NA\nEU,EU\n", {"EU": 2, "NA": 1, "None": 1}),
        ("label,pred\nNA,eu\nus,us\neu,eu\nas,as\n", {"as": 1, "eu": 1, "us": 1}),
        ("label,pred\na,a\nA,A\nb,B\n", {"A": 1, "B": 0, "a": 1, "b": 1}),
        ("label,pred\nCat,cat\nCat ,cat\ndog,DOG\nemu,emu\n", {"Cat": 2, "dog": 1, "emu": 1}),
        ("actual,p_None,p_mild,p_bad\nNone,.8,.1,.1\nmild,.1,.8,.1\nbad,.1,.1,.8\n", {"None": 1, "bad": 1, "mild": 1}),
        ("label,pred\nyes,yes\nno,no\nmaybe,maybe\n", {"maybe": 1, "no": 1, "yes": 1}),
        ("label,p_a,p_b,p_c,p_value\na,0.6,0.3,0.1,7\nb,0.2,0.7,0.1,8\n", {"a": 1, "b": 1, "c": 0}),
        (
            "label,Iris.a,Iris.b,Iris.c\nIris-a,.8,.1,.1\nIris-b,.1,.8,.1\nIris-c,.1,.1,.8\n",
            {"Iris-a": 1, "Iris-b": 1, "Iris-c": 1},
        ),
    ],
)
def test_class_counts(text, expected_counts):
    assert build_json_result(text)["data"]["class_counts"] == expected_counts


def test_probability_columns_are_matched_by_name_not_order():
    text = "label,P(red),P(blue),P(green)\nred,0.7,0.2,0.1\nblue,0.1,0.6,0.3\ngreen,0.2,0.5,0.3\n"
    for options in ({}, {"probabilities": "P({class})"}):
        assert build_model_result(text, **options)["confusion"]["green"] == {"blue": 1, "green": 0, "red": 0}


def test_excluded_rows_are_counted_by_reason():
    data = build_json_result("id,label,score\n1,0,0.2\n2,1,NaN\n3,1,0.8\n4,,0.5\n5,,\n,,\n")["data"]
    assert (data["rows_read"], data["rows_used"], data["left_out"]) == (5, 2, {"no_truth": 2, "no_prediction": 1})


def test_truth_file_is_joined_on_ids_as_text():
    truth_file = write_file("ID,label,region\n8,0,x\n7,0,x\n007,1,x\n99,1,x\n", "t.csv")
    result = build_json_result("id,score\n007,0.9\n7,0.2\n8,0.7\n9,0.4\n", truth_file=truth_file, id="id", by="region")
    assert get_confusion_counts(result["models"][0]) == (1, 1, 0, 1)
    assert (result["data"]["left_out"], result["data"]["truth_without_prediction"]) == ({"no_partner": 1}, 1)
    assert "t.csv, line 2: 'a1'" in get_error_message(
        "id,score\na1,0.9\n", truth_file=write_file("id,label\na1,1\na1,0\n", "t.csv"), id="id"
    )


def test_a_column_named_like_the_truth_file_label_is_the_prediction():
    truth_file = write_file("Id,Class\n1,a\n2,b\n3,c\n", "t.csv")
    assert get_metric_value(
        build_model_result("Id,Class\n3,c\n2,a\n1,a\n", truth_file=truth_file, id="id"), "accuracy"
    ) == pytest.approx(2 / 3)


def test_a_workbook_above_the_decompressed_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 1000)
    with zipfile.ZipFile("p.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "0" * 2000)
    assert "limit for workbooks" in get_error_message(Path("p.xlsx"))


COLUMN_NAMES = st.sampled_from(
    ["label", "actual", "score", "pred", "p0", "p1", "prob_a", "id", "count", "split", "", "g", "day"]
)
CELL_VALUES = st.sampled_from(
    [
        *"0101ab",
        "0.2",
        "0.9",
        "0.5",
        "yes",
        "no",
        "",
        "NA",
        "inf",
        "1,5",
        "9%",
        "-3",
        "[0.1,0.9]",
        "train",
        "Total",
        '"',
        "2026-01-31",
        "1e400",
    ]
) | st.text(max_size=3)
OPTIONS = st.fixed_dictionaries({}, optional=dict.fromkeys(("by", "date", "weight", "score", "positive"), COLUMN_NAMES))


@pytest.mark.slow
@given(
    st.lists(COLUMN_NAMES, max_size=3),
    st.lists(st.lists(CELL_VALUES, min_size=2, max_size=5), max_size=6),
    st.sampled_from(",;\t"),
    OPTIONS,
)
def test_any_table_gives_a_result_or_a_reportgen_error(names, rows, delimiter, options):
    header = ["label", "score", *names][-max(len(names) + 1, 2) :]
    text = "\n".join(delimiter.join(row) for row in [header, *rows])
    frame = pd.DataFrame([(row * 3)[: len(header)] for row in rows], columns=header)
    for data in (
        write_file(text),
        write_file(frame.to_csv(), "q.csv"),
        frame,
        write_file(frame.to_json(orient="split"), "p.json"),
    ):
        try:
            assert build_json_result(data, **options)["data"]["rows_used"] > 0
        except reportgen.ReportgenError as error:
            assert str(error)


@given(st.sampled_from([b"", b"PAR1", b"PK\3\4", b'{"a":', b"[{", b"label,score\n"]), st.binary(max_size=60))
def test_any_bytes_raise_a_reportgen_error(prefix, content):
    assert get_error_message(prefix + content, truth="no such column")


@pytest.mark.parametrize(
    ("options", "is_expected"), [({}, False), ({"require": "recall>0.5"}, True), ({"date": "day"}, True)]
)
def test_missing_predictions_are_loaded_as_errors_only_when_needed(options, is_expected):
    path = write_file("day,label,score\n2026-01-01,1,0.9\n2026-01-02,0,0.2\n2026-01-03,1,\n")
    with load_predictions(path, Settings.from_options(options)) as predictions:
        strict_predictions = predictions.including_missing_predictions
        assert predictions.provenance.rows_used == 2
        assert (strict_predictions is not None) == is_expected
        if is_expected:
            provenance = strict_predictions.provenance
            assert (provenance.rows_used, provenance.missing_as_wrong_count) == (3, 1)
