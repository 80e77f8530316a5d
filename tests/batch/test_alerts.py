"""The index, the pages, the exit code and notifications agree, also after failures and kills."""

import html
import os
import re
import shutil
import smtplib
from contextlib import suppress
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from batch_helpers import ADDRESS_A, read_index, run_batch_on_day, write_config, write_predictions
from fake_servers import FakeSlack, parse_storage_format, run_fake_confluence, run_fake_server
from helpers import MARKUP, make_predictions_from_counts, write_file
from mail_server import run_mail_server

from reportgen.delivery.http_client import HttpClient
from reportgen.renderers.content import Assets
from reportgen.renderers.html import replace_notice
from reportgen.renderers.wiki import ConfluenceRenderer, MediaWikiRenderer, WikiFragment

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")

NOTIFY_ON_PROBLEM = f'email_to = "{ADDRESS_A}"\nemail_when = "problem"\n'
TARGET = 'require = "recall>=0.7"\n'
HISTORY = 'history = "runs"\n'


class SimulatedKill(BaseException):
    """Stands in for SIGKILL: no `except Exception` catches it."""


@pytest.fixture(autouse=True)
def skip_chart_rendering(monkeypatch):
    monkeypatch.setattr(Assets, "submit_figure", lambda self, figure: None)
    monkeypatch.setattr(Assets, "get_svg", lambda self, figure: "")
    monkeypatch.setattr(Assets, "get_png", lambda self, figure: b"")


@pytest.fixture
def inbox(monkeypatch):
    with run_mail_server(monkeypatch) as inbox:
        yield inbox


def read_badges():
    return re.findall(r'class="badge (\w+)">([^<]+)', read_index())


def read_page(name="latest.html"):
    return html.unescape(Path("site/one", name).read_text(encoding="utf-8"))


def list_subjects(inbox):
    return [str(message["Subject"]) for _, message in inbox.messages]


def list_bodies(inbox, subtype="plain"):
    return [message.get_body([subtype]).get_content() for _, message in inbox.messages]


def run_weekly_batches(monkeypatch, true_positive_counts, first_week=0):
    """Run one batch a week from 28 May 2026, each on 200 positives, and return the exit codes."""
    exit_codes = []
    for week, true_positive_count in enumerate(true_positive_counts, first_week):
        write_predictions(true_positive_count, positive_count=200)
        exit_codes.append(run_batch_on_day(monkeypatch, 7 * week).exit_code)
    return exit_codes


@pytest.mark.parametrize(("action_cost", "is_rejected"), [(30, True), (12, False)])
def test_a_rejected_model_needs_attention_on_every_channel(monkeypatch, inbox, action_cost, is_rejected):
    write_config(f'{NOTIFY_ON_PROBLEM}cost_miss = 20\ncost_action = {action_cost}\npublish = "slack"')
    with run_fake_server(monkeypatch, FakeSlack(), "REPORTGEN_SLACK_URL") as chat:
        run_weekly_batches(monkeypatch, [150, 152])
    assert read_badges() == [("serious", "Not recommended") if is_rejected else ("good", "Steady")]
    assert [subject[:17] for subject in list_subjects(inbox)] == ["[Not recommended]"] * 2 * is_rejected
    assert len(chat.texts) == 2 * is_rejected


def test_a_first_run_that_checks_nothing_is_not_green(monkeypatch):
    write_config(f'{HISTORY}require = "steady"')
    assert (run_weekly_batches(monkeypatch, [180]), read_badges()) == ([0], [("note", "Up to date")])


@pytest.mark.parametrize("history", ["", HISTORY])
def test_a_degradation_keeps_one_start_date_and_its_recovery_is_dated(monkeypatch, inbox, history):
    write_config(NOTIFY_ON_PROBLEM + history)
    run_weekly_batches(monkeypatch, [180, 177, 183])
    for week, true_positive_count in [(3, 120), (4, 117)]:
        run_weekly_batches(monkeypatch, [true_positive_count], week)
        assert read_badges() == [("serious", "Worse since 18 Jun 2026")]
        for text in (read_page(), list_bodies(inbox)[-1]):
            assert set(re.findall(r"since (?:the run of )?(\d+ \w+ 2026)", text)) == {"18 Jun 2026"}
    run_weekly_batches(monkeypatch, [181, 179], 5)
    assert read_badges() == [("note", "Fell and recovered")] and "reportgen-notice" not in read_page()
    assert "worse from the run of 18 Jun 2026 to the run of 25 Jun 2026, and have since recovered" in read_index()


@pytest.mark.parametrize("history", ["", HISTORY])
@pytest.mark.slow
def test_a_dated_file_gives_the_index_the_start_date_of_its_periods(monkeypatch, inbox, history):
    write_config(f'{NOTIFY_ON_PROBLEM}{history}date = "day"')
    tables = []
    for month, true_positive_count in enumerate([180, 177, 183, 179, 181, 100, 98], 1):
        table = make_predictions_from_counts(true_positive_count, 20, 200 - true_positive_count, 400)
        tables.append(table.assign(day=f"2025-{month:02}-15").sample(frac=1, random_state=month))
        if month >= 4:
            write_file(pd.concat(tables).to_csv(index=False), "p.csv")
            run_batch_on_day(monkeypatch, 30 * month)
    assert read_badges()[0] == ("serious", "Worse since Jun 2025")
    for text in (read_page(), list_bodies(inbox)[-1]):
        assert set(re.findall(r"(?:[Ss]ince|From) ((?:the run of \d+ )?\w+ 202\d)", text)) == {"Jun 2025"}


@pytest.mark.parametrize("history", ["", HISTORY])
def test_an_old_input_under_a_new_name_does_not_clear_an_alert(monkeypatch, inbox, history):
    config = f'[reports.one]\nbrief = true\ninput = "p_*.csv"\nmatch = "newest"\n{TARGET}{NOTIFY_ON_PROBLEM}{history}'
    write_file(config, "r.toml")
    exit_codes = []
    for day, true_positive_count in enumerate([180, 100, 180], 1):
        write_predictions(true_positive_count, f"p_2026-05-0{day}.csv", 200)
        exit_codes.append(run_batch_on_day(monkeypatch, day).exit_code)
    assert exit_codes == [0, 3, 3]
    assert {("serious", "Target missed"), ("warning", "Old file")} <= set(read_badges())
    assert "made from an old file" in read_page() and list_subjects(inbox)[-1].startswith("[Target missed]")


def test_a_renamed_report_does_not_pass_steady(monkeypatch):
    config = '[defaults]\nbrief = true\nhistory = "runs"\nrequire = "steady"\n[reports.{}]\ninput = "p.csv"'
    write_file(config.format("one"), "r.toml")
    assert run_weekly_batches(monkeypatch, [170, 172, 168]) == [0, 0, 0]
    write_file(config.format("renamed"), "r.toml")
    assert run_weekly_batches(monkeypatch, [60], 3) == [3] and read_badges()[0][0] == "serious"


def test_the_latest_page_and_the_wiki_show_a_failure_until_it_ends(monkeypatch):
    write_config('publish = "confluence:ML/Fraud"')
    with run_fake_confluence(monkeypatch) as wiki:
        run_weekly_batches(monkeypatch, [180])
        original_texts = read_page(), wiki.pages["Fraud"]["text"]
        Path("p.csv").rename("moved.csv")
        for day, expected_date in [(1, "29 May"), (2, "30 May")]:
            assert run_batch_on_day(monkeypatch, day).exit_code == 2
            for text in (read_page(), "".join(parse_storage_format(wiki.pages["Fraud"]["text"]).itertext())):
                assert re.findall(r"may be out of date. The run on (\d+ May) 2026 failed", text) == [expected_date]
        assert read_page("2026-05-28.html") == original_texts[0]
        Path("moved.csv").rename("p.csv")
        assert run_batch_on_day(monkeypatch, 3).exit_code == 0
        assert (read_page(), wiki.pages["Fraud"]["text"]) == original_texts
        wiki.requests.clear()
        assert (run_batch_on_day(monkeypatch, 4).exit_code, wiki.requests) == (0, [])


@pytest.mark.parametrize("renderer", [MediaWikiRenderer(), ConfluenceRenderer()])
def test_a_wiki_notice_is_escaped_idempotent_and_removable(renderer):
    page = renderer.merge_fragment(WikiFragment("<p>Report</p>", "abc", {}))
    marked_page = renderer.replace_notice(page, MARKUP)
    assert MARKUP not in marked_page and marked_page != page and renderer.extract_digest(marked_page) == "abc"
    assert renderer.replace_notice(marked_page, MARKUP) == marked_page
    assert renderer.replace_notice(marked_page, "") == page


@pytest.mark.parametrize("page", [b"<body><main>Report</main></body>", b"<BODY id=a>Report", b"Report"])
def test_a_page_notice_is_escaped_and_removable(page):
    marked_page = replace_notice(page, "</div>Notice")
    assert marked_page.index(b"&lt;/div&gt;Notice") < marked_page.index(b"Report")
    assert replace_notice(marked_page, "") == page


def test_a_stale_input_is_mailed_once_and_not_as_a_failure(monkeypatch, inbox):
    write_config(f"{NOTIFY_ON_PROBLEM}stale_after_days = 7")
    run_weekly_batches(monkeypatch, [180])
    assert [run_batch_on_day(monkeypatch, day).exit_code for day in (6, 8, 9)] == [0, 3, 3]
    assert list_subjects(inbox) == ["[No new data] one: the input has not changed since 28 May 2026"]
    assert "could not be" not in list_bodies(inbox)[0] and "may be out of date" in read_page()


def test_a_damaged_site_record_is_mailed_once_for_each_incident(monkeypatch, inbox):
    write_config(NOTIFY_ON_PROBLEM)
    run_weekly_batches(monkeypatch, [180])
    record_path = Path("site/.reportgen/one.json")
    record = record_path.read_bytes()
    for incident_count in (1, 2):
        record_path.write_text("{")
        assert [run_batch_on_day(monkeypatch, 10 * incident_count + day).exit_code for day in (0, 0, 1)] == [1, 1, 1]
        assert (len(inbox.messages), record_path.read_text()) == (incident_count, "{")
        record_path.write_bytes(record)
        assert run_batch_on_day(monkeypatch, 10 * incident_count + 2).exit_code == 0


@pytest.mark.parametrize("has_url", [True, False])
def test_email_links_to_the_site(monkeypatch, inbox, has_url):
    write_config(f'email_to = "{ADDRESS_A}"\n' + '[site]\nurl = "https://example.com/m"' * has_url)
    run_weekly_batches(monkeypatch, [180])
    assert ('href="https://example.com/m/one/2026-05-28.html"' in list_bodies(inbox, "html")[0]) is has_url
    Path("p.csv").unlink()
    run_batch_on_day(monkeypatch, 1)
    links = [link for body in list_bodies(inbox) for link in re.findall(r"https://\S+", body)]
    assert links == ["https://example.com/m/one/2026-05-28.html", "https://example.com/m/index.html"] * has_url


def test_a_missing_wiki_token_stops_only_the_wiki(monkeypatch, inbox):
    write_config(f'email_to = "{ADDRESS_A}"\npublish = ["confluence:ML/Fraud", "slack"]')
    with (
        run_fake_confluence(monkeypatch) as wiki,
        run_fake_server(monkeypatch, FakeSlack(), "REPORTGEN_SLACK_URL") as chat,
    ):
        with monkeypatch.context() as patch:
            patch.delenv("REPORTGEN_CONFLUENCE_TOKEN")
            assert run_weekly_batches(patch, [180]) == [2]
        assert "catches 90%" in read_page() and read_badges() == [("warning", "Not sent")]
        assert run_batch_on_day(monkeypatch, 1).exit_code == 0
    assert (list(wiki.pages), len(chat.texts), len(inbox.messages)) == (["Fraud"], 1, 1)


def install_kill(monkeypatch, fatal_step):
    """Raise SimulatedKill in place of each rename, SMTP write and HTTP request from the index `fatal_step` on."""
    steps = count()

    def wrap_function(function):
        def call_or_kill(*args, **kwargs):
            if next(steps) >= fatal_step:
                raise SimulatedKill
            return function(*args, **kwargs)

        return call_or_kill

    for owner, name in [(os, "replace"), (smtplib.SMTP, "send"), (HttpClient, "send_request")]:
        monkeypatch.setattr(owner, name, wrap_function(getattr(owner, name)))


@pytest.mark.slow
@pytest.mark.parametrize("has_new_input", [False, True])
def test_an_alert_survives_a_kill_at_every_step(monkeypatch, inbox, has_new_input):
    write_config(f'{NOTIFY_ON_PROBLEM}{TARGET}{HISTORY}publish = "slack"')
    with run_fake_server(monkeypatch, FakeSlack(), "REPORTGEN_SLACK_URL") as chat:
        for fatal_step in count():
            shutil.rmtree("site", ignore_errors=True)
            shutil.rmtree("runs", ignore_errors=True)
            inbox.messages.clear()
            post_count, is_finished = len(chat.texts), False
            with monkeypatch.context() as patch, suppress(SimulatedKill):
                install_kill(patch, fatal_step)
                is_finished = run_weekly_batches(patch, [100]) == [3]
            is_published = Path("site/one/2026-05-28.html").exists()
            run_weekly_batches(monkeypatch, [180 if has_new_input else 100], 1)
            for texts in (list_bodies(inbox), chat.texts[post_count:]):
                alerts = [text for text in texts if "catches 50%" in text]
                # New input may replace a result that was never published.
                assert alerts or (has_new_input and not is_published), fatal_step
                assert all(re.search("may already have sent|may not have reached", text) for text in alerts[1:])
            if is_finished:
                break
    assert fatal_step > 15 and len(alerts) == 1
