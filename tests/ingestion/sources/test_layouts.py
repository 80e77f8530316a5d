"""The same six rows give the same result in every layout in which people and tools save them."""

import bz2
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import (
    build_json_result,
    build_model_result,
    get_confusion_counts,
    get_error_message,
    get_metric_value,
    write_file,
)

ROWS = [(1, 0.91), (0, 0.2), (1, 0.45), (0, 0.55), (0, 0.05), (1, 0.75)]
TABLE = pd.DataFrame(ROWS, columns=["label", "score"])
PLAIN_CSV = TABLE.to_csv(index=False)


def assert_expected_result(data=None, **options):
    """Assert the result for ROWS: (tp, fp, fn, tn) is (2, 1, 1, 2), and 8 of the 9 pairs are concordant."""
    result = build_json_result(data, **options)
    assert get_confusion_counts(result["models"][0]) == (2, 1, 1, 2)
    assert get_metric_value(result["models"][0], "roc_auc") == pytest.approx(8 / 9)
    assert (result["data"]["rows_read"], result["data"]["rows_used"]) == (6, 6)


def format_rows(header, row_format, line_ending="\n"):
    """Return `header` followed by each of ROWS, formatted with `row_format`."""
    row_fields = [
        {"y": y, "p": p, "q": round(1 - p, 2), "y_pred": int(p >= 0.5), "confidence": max(p, round(1 - p, 2)), "n": n}
        | {
            "comma": str(p).replace(".", ","),
            "true_label": ["no", "yes"][y],
            "predicted_label": ["no", "yes"][p >= 0.5],
        }
        for n, (y, p) in enumerate(ROWS)
    ]
    return line_ending.join([header, *(row_format.format(**fields) for fields in row_fields)]) + line_ending


CSV_LAYOUTS = {
    "clean": PLAIN_CSV,
    "no final newline": PLAIN_CSV.strip(),
    "semicolons": "\ufeff" + format_rows("Actual;Probability", "{y};{comma}", "\r\n"),
    "quoted decimal commas": format_rows("label,score", '{y},"{comma}"'),
    "old Mac line ends": format_rows("label,score", "{y},{p}", "\r"),
    "tabs": format_rows("label\tscore", "{y}\t{p}"),
    "aligned with spaces": format_rows("label   score", "  {y}    {p}"),
    "Markdown": format_rows("| label | score |\n|---|--:|", "| {y} | {p} |"),
    "sep line": "sep=;\n" + format_rows("label;score", "{y};{p}"),
    "title": "Churn export,\n,\n" + PLAIN_CSV + ",\n\n",
    "notes": "# made by a script\nTarget,churn\nModel,v2\n\n" + PLAIN_CSV + "\nSource: the warehouse\n",
    "empty rows": format_rows("label,score", "{y},{p}\n,\n\n  "),
    "empty columns": format_rows(",label,,score,", ",{y},,{p},"),
    "trailing delimiter": format_rows("label,score", "{y},{p},"),
    "percentages": format_rows(" Actual , Probability ", "{true_label} ,{p:.0%}"),
    "space before a quote": format_rows("note, label, score", '"a, b", "{true_label}", {p}'),
    "index": format_rows(",y_true,y_prob", "{n},{y}.0,{p}"),
    "booleans": PLAIN_CSV.replace("\n1,", "\nTrue,").replace("\n0,", "\nFALSE,"),
    "minus one": PLAIN_CSV.replace("\n0,", "\n-1,"),
    "savetxt": format_rows("# y_true,y_pred", "{y:.18e},{p:.18e}"),
    "repeated name": format_rows("label,score,x,x,score", "{y},{p},1,2,{p}"),
    "units": format_rows("label,score\n(0/1),(%)", "{y},{p}"),
    "totals": format_rows("row,label,score", "{n},{y},{p}") + "Total,3,2.91\n",
    "totals that look like a data row": format_rows("row,label,score", "{n},{y},{p}") + "\nGrand total:,1,0.5\n",
    "Markdown code fence": f"```csv\n{PLAIN_CSV}```\n",
    "color codes and NUL padding": format_rows("label,score", "{true_label},{p}")
    .replace("yes", "\x1b[32myes\x1b[0m", 1)
    .replace("no", "no\0", 1),
    "row count": PLAIN_CSV + "(6 rows)\n",
    "line break in a cell": format_rows("text,label,score", '"one\ntwo",{y},{p}'),
    "inch mark": format_rows("screen,label,score", "5,{y},{p}").replace("5,", '5",', 1),
    "short rows": format_rows("label,score,note", "{y},{p}"),
    "H2O": format_rows("predict,p0,p1,actual", "{y_pred},{q},{p},{y}"),
    "Spark": format_rows("label,rawPrediction,probability,prediction", '{y}.0,"[-{n},{n}]","[{q},{p}]",{y_pred}.0'),
    "NumPy vector": format_rows("label,proba", "{y},[{q} {p}]"),
    "Azure": format_rows("Label,Scored Labels,Scored Probabilities", "{y},{y_pred},{p}"),
    "PyCaret": format_rows("target,prediction_label,prediction_score", "{y},{y_pred},{confidence}"),
    "tidymodels": format_rows(".pred_class,.pred_no,.pred_yes,class", "{predicted_label},{q},{p},{true_label}"),
    "MLJAR": format_rows("prediction_no,prediction_yes,label,target", "{q},{p},{predicted_label},{true_label}"),
    "pipeline": format_rows("true_label,label,score", "{true_label},{predicted_label},{confidence}"),
    "negative class probability": format_rows("truth,prob_no", "{true_label},{q}"),
    "probability outranks score": format_rows("truth,score,probability", "{y},{n},{p}"),
    "Ludwig": format_rows("label,label_predictions,label_probability", "{true_label},{predicted_label},{confidence}"),
    "Keras": format_rows("y_true,y_pred", "{y},[{p}]"),
    "positive logits": format_rows("label,pred,logits", '{y},{y_pred},"[{n}0.5,{n}{p}]"'),
    "unescaped quotes": format_rows("text\tlabel\tscore", '"Great" film\t{y}\t{p}'),
    "a last row like a comment": format_rows("text,label,score", "# {n} fan,{y},{p}"),
    "model name prefix": format_rows("truth,xgb_no,xgb_yes", "{true_label},{q},{p}"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CSV_LAYOUTS)
def test_csv_layouts(name):
    assert_expected_result(CSV_LAYOUTS[name])


@pytest.mark.parametrize(("suffix", "compress"), [("gz", gzip.compress), ("BZ2", bz2.compress), ("xz", lzma.compress)])
def test_compressed(suffix, compress):
    assert_expected_result(write_file(compress(PLAIN_CSV.encode()), f"p.csv.{suffix}"))
    assert "truncated" in get_error_message(write_file(compress(PLAIN_CSV.encode())[:-12], f"p.csv.{suffix}"))


def test_label_with_html_markup_is_not_silently_another_class():
    text = "actual,predicted\n" + "cat,cat\ndog,dog\nbird,bird\n" * 5
    assert "--rename-label" in get_error_message(text + "<b>cat</b>&nbsp;,cat\n")
    assert len(build_json_result(text + "<b>fish</b>,<b>fish</b>\n")["data"]["class_counts"]) == 4


def test_zip_and_zstd():
    with zipfile.ZipFile("p.zip", "w") as archive:
        archive.writestr("inner.csv", PLAIN_CSV)
    assert_expected_result(Path("p.zip"))
    assert_expected_result(write_file(pa.compress(PLAIN_CSV.encode(), "zstd", asbytes=True), "p.csv.zst"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_require_the_encoding_option(encoding):
    content = PLAIN_CSV.replace("\n1,", "\nrésilié,").replace("\n0,", "\nfidèle,").encode(encoding)
    assert "--encoding" in get_error_message(content, positive="résilié")
    assert_expected_result(content, positive="re\u0301silie\u0301", encoding=encoding)


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_json(orient):
    table = TABLE.set_axis(list("abcdef")) if orient == "index" else TABLE
    assert_expected_result(write_file(table.to_json(orient=orient, indent=1), "p.json"))


@pytest.mark.parametrize(
    "row_format",
    [
        '{{"label": {y}, "score": {p}}}',
        '{{"Label": "{true_label}", "score": "{p:.0%}"}}',
        '{{"gold": {y}, "probs": [{q}, {p}]}}',
    ],
)
def test_json_lines(row_format):
    assert_expected_result(write_file("\ufeff" + format_rows("", row_format).lstrip(), "p.jsonl"))


def test_json_lines_with_nested_and_mixed_values():
    text = format_rows("", '{{"gold": "{true_label}", "probabilities": {{"no": {q}, "yes": {p}}}}}').lstrip()
    assert_expected_result(write_file(text.replace("0.91", '"0.91"'), "p.jsonl"))
    assert "line 6" in get_error_message(write_file(text[:-9], "p.jsonl"))


def write_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(content := io.BytesIO())
    return write_file(content.getvalue(), "p.xlsx")


def test_workbooks():
    table = [[], ["Export"], [None, "Label", "Score"], *([None, *row] for row in ROWS), [], ["Total", 3, 2.91]]
    assert_expected_result(write_workbook(About=[["Read me", "first"]], Data=table))
    assert "--sheet" in get_error_message(write_workbook(Old=table[:6], New=table))
    assert_expected_result(Path("p.xlsx"), sheet="new")
    assert "p.xlsx, row 5: 'high'" in get_error_message(
        write_workbook(Data=[*table[:4], [None, 1, "high"], *table[4:]])
    )


def test_partitions_by_list_glob_and_directory():
    TABLE[:2].to_parquet(write_file("", "parts/part-0.parquet"))
    write_file(TABLE[2:][["score", "label"]].rename(columns=str.upper).to_csv(index=False), "parts/part-1.csv")
    write_file("", "parts/_SUCCESS")
    write_file("label,score\n", "parts/part-2.csv")
    for data in (
        [Path("parts/part-0.parquet"), "parts/part-1.csv", "parts/part-1.csv"],
        Path("parts/part-*"),
        Path("parts"),
    ):
        assert_expected_result(data)
    write_file("label,other\n1,2\n", "parts/part-3.csv")
    assert "part-3.csv lacks 'score'" in get_error_message(Path("parts"))


def test_hive_partition_directories_become_columns():
    pd.concat([TABLE.assign(split="test"), TABLE[:3].assign(split="train")]).to_parquet(
        "parts", partition_cols=["split"]
    )
    assert "--where" in get_error_message(Path("parts"))
    assert get_confusion_counts(build_model_result(Path("parts"), where="split=test")) == (2, 1, 1, 2)


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.convert_dtypes().set_axis([9, 9, 4, 3, 2, 1]),
        lambda table: table.astype({"label": "category", "score": "float32"}),
        lambda table: table.astype(object),
        lambda table: table.set_index("label"),
        lambda table: table.to_dict("list"),
        lambda table: table.to_dict("records"),
        pa.Table.from_pandas,
        pl.from_pandas,
        lambda table: pl.from_pandas(table).cast(pl.String).lazy(),
        lambda table: pl.from_pandas(table).with_columns(pl.col("label").cast(pl.String).cast(pl.Categorical)),
    ],
)
def test_tables_in_memory(convert):
    assert_expected_result(convert(TABLE))


def test_arrays():
    truth, score = TABLE.label.to_numpy(), TABLE.score.to_numpy()
    assert_expected_result(truth=truth, score=score)
    assert_expected_result(truth=list(truth == 1), score=score[:, None])
    assert_expected_result(truth=truth, score=np.column_stack([1 - score, score]))
    assert_expected_result(TABLE[["label"]], score=list(score))
    labels, probabilities = np.array(["stay", "churn"])[truth], pd.DataFrame({"churn": score, "stay": 1 - score})
    assert_expected_result(truth=labels, probabilities=probabilities, positive="churn")
    assert "order of classes" in get_error_message(truth=labels, score=probabilities.to_numpy(), positive="churn")
    assert "differ in length" in get_error_message(truth=truth, score=score[1:])


def test_score_equal_to_the_threshold_is_positive_in_every_representation():
    assert get_confusion_counts(
        build_model_result(truth=[1, 0], score=np.array([0.7, 0.1], "float32"), threshold=0.7)
    ) == (1, 0, 0, 1)
    assert get_confusion_counts(build_model_result("label,score\n1,57.3%\n0,1%\n", threshold=0.573)) == (1, 0, 0, 1)
    assert get_confusion_counts(build_model_result("label,prob_no\nyes,0.55\nno,0.9\n", threshold=0.45)) == (1, 0, 0, 1)


@pytest.mark.parametrize(
    ("delimiter", "amount"), [(",", '"$1,234.50"'), (";", "1.234,50 €"), (";", "1 234,5"), ("\t", "1'234.5")]
)
def test_amounts_with_thousands_separators(delimiter, amount):
    text = f"label{delimiter}pred{delimiter}loss\n1{delimiter}0{delimiter}{amount}\n0{delimiter}0{delimiter}\n"
    assert build_model_result(text, amount="loss", cost_false_alarm=1)["cost"] == 1234.5


@pytest.mark.slow
def test_errors_beyond_the_sample_are_detected():
    body = "label,score\n" + "1,0.9\n0,0.1\n" * 20_000
    assert "line 40002: 3 values" in get_error_message(body + "1,0,91\n0,0.1\n")
    assert "line 40002: 'x'" in get_error_message(body + "1,x\n0,0.1\n")
    assert "line 40002: a quotation mark" in get_error_message(body + '1,"0.9\n0,0.1\n')
    assert "--encoding" in get_error_message(body.encode() + b"\xe9,0.9\n" + body.encode()[12:])
    assert build_json_result(body + ",\n0,10%\n" + "\n" * 3)["data"]["rows_read"] == 40_001
