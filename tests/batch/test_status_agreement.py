"""Over random data and options, the exit code, index, mail and recommendation agree, and the figures reconcile."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from batch_helpers import ADDRESS_A, read_index, run_batch_on_day, write_config
from helpers import write_file
from mail_server import run_mail_server

import reportgen
from reportgen.document.blocks import Note
from reportgen.renderers.content import Assets

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")

COSTS = ({"cost_miss": 200, "cost_false_alarm": 10}, {"cost_miss": 50, "cost_action": 20, "success_rate": 0.6})
# Each option's probability of being used, and its values.
BINARY_OPTIONS = {
    "min_recall": (0.15, (0.6, 0.95)),
    "min_precision": (0.15, (0.5, 0.95)),
    "capacity": (0.15, ("10%", "30")),
    "prevalence": (0.15, (0.02, 0.4)),
    "volume": (0.2, ("5000/month",)),
    "require": (0.6, ("recall>=0.5", "recall>=0.9", "precision>=0.6", "f1>0.5")),
}
MULTICLASS_OPTIONS = {"min_accuracy": (0.3, (0.6, 0.95)), "require": (0.6, ("accuracy>=0.6", "macro_f1>=0.8"))}


def simulate_job(seed, is_binary):
    """Return a random table and options. The model may be useless, reversed, or degrade during the year."""
    generator = np.random.default_rng(seed)

    def choose_value(*values):
        return values[generator.integers(len(values))]

    row_count = choose_value(15, 80, 600, 4000, 4000)
    days = generator.integers(0, 365, row_count)
    separation = choose_value(-1, 0, 1, 2, 2, 3, 3) * np.where(days > 250, choose_value(1, 1, 0.3, 0), 1)
    table = pd.DataFrame({"day": np.datetime64("2025-01-01") + days.astype("timedelta64[D]")})
    if is_binary:
        table["actual"] = np.r_[0, 1, generator.random(row_count - 2) < choose_value(0.05, 0.2, 0.5)].astype(int)
        logits = generator.normal(size=row_count) + separation * (table.actual - 0.5)
        table["score"] = 1 / (1 + np.exp(choose_value(0, 1) - 1.5 * logits))
        if generator.random() < 0.2:
            table["predicted"] = (table.pop("score") > 0.5).astype(int)
    else:
        y_true = np.arange(row_count) % 3
        logits = generator.normal(size=(row_count, 3)) + separation[:, None] * np.eye(3)[y_true]
        table["actual"], table["predicted"] = np.array(list("abc"))[[y_true, logits.argmax(axis=1)]]
    candidates = BINARY_OPTIONS if is_binary else MULTICLASS_OPTIONS
    options = {
        name: choose_value(*values) for name, (share, values) in candidates.items() if generator.random() < share
    }
    if is_binary and generator.random() < 0.6:
        options |= choose_value(*COSTS)
    if generator.random() < 0.6:
        options |= {"date": "day"} | choose_value({}, {}, {"require": "steady"})
    return table, options


@pytest.mark.slow
def test_exit_code_index_mail_and_recommendation_agree(monkeypatch, tmp_path):
    monkeypatch.setattr(Assets, "submit_figure", lambda self, figure: None)
    monkeypatch.setattr(Assets, "get_svg", lambda self, figure: "")
    monkeypatch.setattr(Assets, "get_png", lambda self, figure: b"")
    actions, exit_codes = set(), set()
    with run_mail_server(monkeypatch) as inbox:
        for seed in range(100):
            (tmp_path / str(seed)).mkdir()
            monkeypatch.chdir(tmp_path / str(seed))
            table, options = simulate_job(seed, is_binary=seed % 4 > 0)
            write_file(table.to_csv(index=False))
            config = options | {"email_to": ADDRESS_A, "email_when": "problem"}
            write_config("\n".join(f"{name} = {json.dumps(value)}" for name, value in config.items()))
            message_count = len(inbox.messages)
            run = run_batch_on_day(monkeypatch, 0)
            exit_code = run.exit_code
            assert exit_code in (0, 3), run.output
            result = json.loads(Path("site/one/latest.json").read_text(encoding="utf-8"))
            action = result["recommendation"]["action"]
            has_passed = all(item["met"] is True for item in result["requirements"])
            needs_attention = bool(re.search(r'class="badge (serious|warning)"', read_index()))
            assert exit_code == (0 if has_passed else 3), seed
            assert len(inbox.messages) - message_count == needs_attention, seed
            if not has_passed or action in ("do-not-use", "check-data"):
                assert needs_attention and action != "keep", seed
            actions.add(action)
            exit_codes.add(exit_code)
    assert exit_codes == {0, 3}
    assert actions == {"keep", "move-cutoff", "depends", "test-more", "check-data", "do-not-use"}


def parse_number(text):
    return float(text.replace(",", ""))


@pytest.mark.slow
def test_the_recommended_change_is_the_difference_in_its_table():
    checked_count = 0
    for seed in range(120):
        table, options = simulate_job(seed, is_binary=True)
        note = reportgen.build(table, **options).document.lead[0]
        assert isinstance(note, Note)
        if not note.table:
            continue
        rows = [[parse_number(cell.text.replace("<1", "0")) for cell in row[1:]] for row in note.table.rows]
        if match := re.search(r"That (saves|costs) about ([\d,]+(?:\.\d+)?)", note.text):
            current, proposed = rows[-1]
            assert parse_number(match[2]) * (1 if match[1] == "saves" else -1) == pytest.approx(current - proposed), (
                seed
            )
        elif match := re.search(r"That means about ([\d,]+) more", note.text):
            current, proposed = rows[0]
            assert parse_number(match[1]) == pytest.approx(abs(proposed - current), rel=0.005), seed
        checked_count += match is not None
    assert checked_count >= 15
