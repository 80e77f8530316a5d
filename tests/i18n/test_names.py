"""Shortened display names and noun plurals."""

import pandas as pd
import pytest
from helpers import get_report_prose
from hypothesis import given
from hypothesis import strategies as st

import reportgen
from reportgen.i18n.names import Noun, shorten_names

SHARED_PREFIX = "Refund request - order arrived late or damaged in transit"
TOKENS = st.sampled_from(["Regional ", "customers ", "north_", "south", "W" * 30, " ", "\n", "…", "(1)"])


@given(st.sets(st.lists(TOKENS, min_size=1, max_size=14).map("".join), max_size=12), st.sampled_from([17, 60]))
@pytest.mark.slow
def test_shortened_names_are_unique_and_within_max_length(names, max_length):
    display_names = shorten_names(sorted(names), max_length)
    assert len(set(display_names.values())) == len(names)
    assert all(len(display_name) <= max_length + 1 for display_name in display_names.values())


def test_shortening_keeps_the_distinguishing_tokens():
    regions = [f"Regional {region} small business customers" for region in ("north", "south")]
    north_name, south_name = shorten_names(regions, 20).values()
    assert "north" in north_name and "south" in south_name
    names = [f"{SHARED_PREFIX} (Android)", f"{SHARED_PREFIX} (iPhone)", "Other"]
    report = reportgen.build(pd.DataFrame({"actual": names * 9, "predicted": [names[1], *names[1:]] * 9}))
    [sentence] = [text for text in get_report_prose(report) if text.startswith("Taking")]
    assert "(Android)” for “Refund request" in sentence and "(iPhone)”" in sentence


def test_noun_agrees_with_the_displayed_count():
    plurals = [Noun.parse(text)(2) for text in ("fraud", "anomaly", "day", "loss", "person/people")]
    assert plurals == ["2 frauds", "2 anomalies", "2 days", "2 losses", "2 people"]
    phrases = [Noun.parse("case")(count) for count in (0, 1, 1.001, 0.03, 1200)]
    assert phrases == ["0 cases", "1 case", "1 case", "0.03 cases", "1,200 cases"]


@pytest.mark.slow
def test_irregular_nouns_are_inflected():
    expected = {"diagnosis": "diagnoses", "missed Diagnosis": "missed Diagnoses", "child": "children"}
    expected |= {"Woman": "Women", "criterion": "criteria", "stimulus": "stimuli", "shelf": "shelves"}
    assert {singular: Noun.parse(singular).many for singular in expected} == expected
    for singular in ("German", "shaman", "scenario", "proof", "memorandum", "gulf", "mongoose", "blouse", "strife"):
        assert Noun.parse(singular).many == f"{singular}s"


def test_regular_nouns_do_not_use_the_inflection_library(monkeypatch):
    monkeypatch.setitem(vars(reportgen.i18n.names), "inflect", None)
    expected = {"transaction": "transactions", "person": "persons", "virus": "viruses", "DUI": "DUIs"}
    expected |= {"Anomaly": "Anomalies", "human": "humans", "photo": "photos", "false alarm": "false alarms"}
    assert {singular: Noun.parse(singular).many for singular in expected} == expected
