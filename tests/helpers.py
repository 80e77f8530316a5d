"""Test data generators and accessors that several test files share."""

import os
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import strategies as st
from scipy.special import expit

import reportgen
lazy from reportgen.cli import main
lazy from reportgen.document.blocks import Columns, Details, Explorer, Facts, Figure, Note, Paragraph, Table
lazy from reportgen.stats.score_histogram import RowWeights, ScoreHistogram

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_data"
FRAUD = SAMPLES / "fraud_simulated.csv"
MARKUP = (
    "@channel <!here> <at>Al</at> {{DATE(1)}} [[Category:X]] '''b''' ~~~~ __TOC__ | https://a.invalid ISBN 0123456789 "
    '<!-- reportgen-end --> </nowiki> <ac:link><ri:user ri:userkey="1"/></ac:link> ]]> &amp;'
)
ALL_OPTIONS = {
    "title": "Card fraud",
    "subject": "transaction",
    "event": "fraud",
    "note": "Simulated data.",
    "score": ["score", "old_model"],
    "by": ["channel", "amount"],
    "date": "date",
    "amount": "amount",
    "cost_false_alarm": 15,
    "currency": "$",
    "min_recall": 0.9,
    "min_precision": 0.9,
    "capacity": 300,
    "prevalence": 0.005,
    "require": ["recall>=0.8"],
}
# The (tp, fp, fn, tn) of `make_six_row_csv`.
SIX_ROW_COUNTS = (2, 1, 1, 2)


def skip_unavailable(reason):
    """Skip a test that needs a missing program, or fail it in CI, which installs them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def write_file(content, name="p.csv"):
    """Write `content`, text or bytes, to the file `name`, and return its path."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def run_command(command):
    """Run the reportgen `command` in this process, and return Click's result."""
    return CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)


def build_json_result(data=None, **options):
    """Return the JSON result for `data`: a table, a path, or the content of a CSV file."""
    return reportgen.build(write_file(data) if isinstance(data, str | bytes) else data, **options).to_dict()


def build_model_result(data=None, **options):
    """Return the first model of the JSON result for `data`."""
    return build_json_result(data, **options)["models"][0]


def get_error_message(data=None, **options):
    """Return the message of the error that building a report from `data` must raise."""
    with pytest.raises(reportgen.ReportgenError) as error_info:
        build_json_result(data, **options)
    return str(error_info.value)


def get_finding_codes(data=None, **options):
    """Return the codes of the findings for `data`."""
    return [finding["code"] for finding in build_json_result(data, **options)["findings"]]


def get_confusion_counts(result):
    """Return (tp, fp, fn, tn) from `result`, a part of the JSON result that has counts."""
    return tuple(result["counts"][name] for name in ("tp", "fp", "fn", "tn"))


def get_metric_value(result, metric):
    """Return the point estimate of `metric` from `result`, a part of the JSON result that has metrics."""
    return result["metrics"][metric]["value"]


def make_predictions_from_counts(tp, fp, fn, tn, **columns):
    """Return a table of true and predicted labels with the given confusion counts, and any extra `columns`."""
    counts = [tp, fp, fn, tn]
    return pd.DataFrame(
        {"actual": np.repeat([1, 0, 1, 0], counts), "predicted": np.repeat([1, 1, 0, 0], counts), **columns}
    )


def simulate_scores(generator, row_count, prevalence=0.3, separation=1.5):
    """Return true labels and calibrated scores from a binormal model whose means differ by `separation`."""
    y_true = generator.random(row_count) < prevalence
    signal = generator.normal(size=row_count) + separation * y_true
    return y_true, expit(separation * signal - separation**2 / 2 + np.log(prevalence / (1 - prevalence)))


def make_binary_predictions(row_count=2000, seed=0, **distribution):
    """Return a table of true labels and scores. `distribution` is passed to `simulate_scores`."""
    y_true, scores = simulate_scores(np.random.default_rng(seed), row_count, **distribution)
    return pd.DataFrame({"actual": y_true.astype(int), "score": scores})


def make_multiclass_predictions(row_count=600, class_names="abcd", seed=0, separation=2.0, sharpness=1.0):
    """Return a table of true labels and class probabilities, calibrated if `sharpness` equals `separation`."""
    generator, class_count = np.random.default_rng(seed), len(class_names)
    y_true = generator.integers(0, class_count, row_count)
    logits = sharpness * (generator.normal(size=(row_count, class_count)) + separation * np.eye(class_count)[y_true])
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    table = pd.DataFrame(probabilities, columns=[f"prob_{name}" for name in class_names])
    return table.assign(truth=np.array(list(class_names))[y_true])


def make_clustered_predictions(seed, cluster_count=200, cluster_size=10, separations=(1.5,), prevalence=0.3):
    """Return a table of patient visits, with a score column for each of `separations`.

    The rows of one patient share their true label, their site and 60% of their noise variance.
    """
    generator = np.random.default_rng(seed)
    y_true = np.repeat(generator.random(cluster_count) < prevalence, cluster_size)
    patient_ids = np.repeat(np.arange(cluster_count), cluster_size)
    table = pd.DataFrame({"patient_id": patient_ids, "actual": y_true.astype(int)})
    for name, separation in zip(("score", "other"), separations, strict=False):
        cluster_noise = np.repeat(generator.normal(size=cluster_count), cluster_size)
        noise = cluster_noise * 0.6**0.5 + generator.normal(size=len(y_true)) * 0.4**0.5
        table[name] = expit(separation * (noise + separation * (y_true - 0.5)) + np.log(prevalence / (1 - prevalence)))
    return table.assign(site=np.repeat(generator.choice(list("ABCD"), cluster_count), cluster_size))


def make_score_histogram(y_true, scores, weights=None):
    """Return the ScoreHistogram of `scores` for the labels `y_true`, with optional sample `weights`."""
    row_weights = RowWeights()
    if weights is not None:
        row_weights = RowWeights(np.asarray(weights, float), np.asarray(weights, float) ** 2)
    return ScoreHistogram.from_rows(np.asarray(scores, float), np.asarray(y_true, bool), row_weights)


@st.composite
def generate_small_tables(draw, has_both_classes=True):
    """Generate tables of a few rows, with tied scores, weights and amounts."""
    row = st.tuples(
        st.integers(0, 1), st.integers(0, 20), st.floats(0.1, 9).filter(lambda weight: weight != 1), st.integers(2, 50)
    )
    rows = draw(st.lists(row, min_size=2, max_size=40))
    table = pd.DataFrame(rows, columns=["actual", "score", "w", "size_of_loss"])
    table["score"] = table.score / 20
    if has_both_classes:
        table.loc[:1, "actual"] = [0, 1]
    return table


def make_csv(header, *rows):
    """Return the text of a CSV file. Each of `rows` is a line, or a pair of a line and its repeat count."""
    counted_rows = (row if isinstance(row, tuple) else (row, 1) for row in rows)
    return header + "\n" + "".join(f"{line}\n" * repeat_count for line, repeat_count in counted_rows)


def make_six_row_csv(header, row_format):
    """Return the text of a CSV file with SIX_ROW_COUNTS, with each row formatted by `row_format`."""
    cases = [(1, 0.9), (0, 0.2), (1, 0.45), (0, 0.55), (0, 0.05), (1, 0.75)]
    rows = (
        row_format.format(
            id=row_id, y=label, p=score, q=1 - score, predicted=int(score >= 0.5), noise=row_id * 37 % 11 / 11
        )
        for row_id, (label, score) in enumerate(cases, 1)
    )
    return make_csv(header, *rows)


def iterate_prose(blocks, include_collapsed=True):
    """Yield the sentences of `blocks`, without table cells and chart labels."""
    for block in blocks:
        match block:
            case Paragraph():
                yield block.text
            case Note():
                yield from (block.title, block.text)
            case Facts():
                yield from (f"{fact.figure} {fact.text}" for fact in block.facts)
                yield block.small
            case Figure():
                yield block.caption
            case Explorer():
                yield from (f"{stop.title} {stop.text}".strip() for stop in block.stops)
            case Columns() | Details() if include_collapsed or isinstance(block, Columns):
                yield from iterate_prose(block.blocks, include_collapsed)


def get_report_prose(report, include_collapsed=True):
    """Return all the sentences of `report`."""
    document = report.document
    texts = [document.verdict, *iterate_prose(document.lead, include_collapsed)]
    for section in document.sections:
        texts += [section.question, section.answer, *iterate_prose(section.blocks, include_collapsed)]
    return [text for text in texts if text]


def get_first_screen_text(report):
    """Return the visible text of the first screen of `report`."""
    return " ".join([report.document.verdict, *iterate_prose(report.document.lead, include_collapsed=False)])


def get_section_text(report, anchor):
    """Return the sentences and table cells of the section `anchor` of `report`."""
    section = next(section for section in report.document.sections if section.anchor == anchor)
    tables = [block for block in section.blocks if isinstance(block, Table)]
    table_text = [f"{cell.text} {cell.small}" for table in tables for row in table.rows for cell in row]
    return " ".join([section.answer, *iterate_prose(section.blocks), *table_text])


def compute_interval_coverage(sample_metrics, true_metrics):
    """Return, for each of `true_metrics`, the proportion of the intervals in `sample_metrics` that contain it."""
    coverage = {}
    for name, true_metric in true_metrics.items():
        if true_metric["value"] is None:
            continue
        estimates = [metrics[name] for metrics in sample_metrics if metrics[name]["low"] is not None]
        if estimates:
            is_covered = [estimate["low"] <= true_metric["value"] <= estimate["high"] for estimate in estimates]
            coverage[name] = round(float(np.mean(is_covered)), 3)
    return coverage
