"""Helpers that set up a small batch and run it on simulated days."""

from pathlib import Path

from helpers import make_predictions_from_counts, run_command, write_file

START_TIMESTAMP = 1780000000  # 28 May 2026
ADDRESS_A, ADDRESS_B = "a@example.com", "b@example.com"


def write_predictions(true_positive_count=30, name="p.csv", positive_count=40):
    """Write a CSV file with `positive_count` positives and 60 negatives, and return its path."""
    table = make_predictions_from_counts(true_positive_count, 5, positive_count - true_positive_count, 55)
    return write_file(table.to_csv(index=False), name)


def write_config(text="", name="r.toml"):
    """Write a config with one report, called "one", followed by `text`."""
    write_file(f'[defaults]\nbrief = true\n[reports.one]\ninput = "p.csv"\n{text}', name)


def run_batch_on_day(monkeypatch, day, flags=""):
    """Run the batch `day` days after START_TIMESTAMP."""
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(START_TIMESTAMP + day * 86400))
    return run_command(f"batch r.toml {flags}")


def read_index():
    """Return the HTML body of the site's index page."""
    return Path("site/index.html").read_text(encoding="utf-8").partition("<body>")[2]
