"""The header is distinguished from data rows, whatever names and values they contain."""

import pytest
from helpers import SIX_ROW_COUNTS, build_model_result, get_confusion_counts, make_six_row_csv, write_file

from reportgen.ingestion.sources.csv_layout import detect_layout
from reportgen.ingestion.sources.header_detection import build_header_hints

PROBABILITIES = "0.8,0.7\n0.1,0.2\n1,0.9\n0.3,0\n0.6,0.5\n"
CLASS_ROWS = "target,0.9\nother,0.2\nother,0.3\ntarget,0.6\nother,0.1\n"


def assert_layout(text, header, data_line_number, requested_names=()):
    layout = detect_layout(write_file(text), "p.csv", build_header_hints(requested_names))
    assert (layout.header and ",".join(layout.header), layout.data_line_number) == (header, data_line_number)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("is_fraud,fraud_risk,merchant", "0,0.4,Kiosk\n1,0.6,Target\n0,0.2,Kiosk\n1,0.7,Kiosk\n"),
        ("is_fraud,fraud_risk,merchant", "1,0.6,Target\n0,0.4,Kiosk\n0,0.2,Kiosk\n1,0.7,Kiosk\n"),
        ("is_fraud,score,merchant,state", "0,0.4,Kiosk,WA\n1,0.6,Target,ID\n0,0.2,Kiosk,OR\n1,0.7,Kiosk,CA\n"),
        ("is_fraud,flagged,merchant", "no,no,Kiosk\nyes,no,Target\nyes,yes,Kiosk\nno,no,Shop\n"),
        ("human,machine", "target,target\nother,target\ntarget,other\nother,other\n"),
        ("target,score", CLASS_ROWS),
        ("target,guess", "target,other\nother,target\ntarget,target\nother,other\n"),
        ("target,prediction", "target,other\nother,target\ntarget,target\nother,other\n"),
        ("actual,predicted", "a,b\nb,b\nactual,predicted\na,a\n"),
        ("label,0.5", CLASS_ROWS),
        ("target,500", "cat,0.9\ndog,0.2\ndog,0.3\n"),
        ("500,1000", PROBABILITIES),
        ("1,2", PROBABILITIES),
        (",label", "64,0\n20,1\n32,1\n"),
        (",is_fraud", "a,no\nb,yes\nc,no\n"),
        (",0", "64,0.5\n20,0.1\n32,0.9\n"),
        (",,label", "a,1,0\na,2,1\nb,1,1\n"),
    ],
)
def test_first_row_is_the_header(header, rows):
    assert_layout(f"{header}\n{rows}", header, 2)


@pytest.mark.parametrize(
    "text",
    [
        CLASS_ROWS,
        "other,0.4\n" + CLASS_ROWS,
        "target,1\n" + CLASS_ROWS,
        "target,0.196\nother,0.2\nother,0.3\n",
        "other,0.2\nother,0.3\nother,0.4\ntarget,0.196\n",
        "target,other\nother,target\ntarget,target\nother,other\n",
        "1,0\n" + PROBABILITIES,
        "500,1000\n300,200\n700,100\n",
    ],
)
def test_headerless_file_keeps_every_row(text):
    assert_layout(text, None, 1, ["1", "2"])


@pytest.mark.parametrize("title", [",Churn export", "Target,1", "Seed,42", "Model,v2"])
def test_header_is_found_below_a_title(title):
    assert_layout(f"{title}\nlabel,risk\n1,0.9\n0,0.2\n1,0.7\n0,0.3\n", "label,risk", 3)


@pytest.mark.parametrize(("header", "name"), [("500,1000", "500"), ("0.01,0.05", "0.05")])
def test_option_identifies_a_header_of_numbers(header, name):
    text = f"{header}\n2.5,-1.5\n0.3,4.5\n"
    assert_layout(text, header, 2, [name])
    assert_layout(text, None, 1)


def test_numeric_name_does_not_consume_a_row_of_a_headerless_truth_file():
    assert_layout("0\n1\n0\n1\n", None, 1, ["0"])


def test_two_series_are_joined():
    truth_path = write_file(make_six_row_csv(",label", "{id},{y}"), "t.csv")
    result = build_model_result(make_six_row_csv(",score", "{id},{p}"), truth_file=str(truth_path))
    assert get_confusion_counts(result) == SIX_ROW_COUNTS
