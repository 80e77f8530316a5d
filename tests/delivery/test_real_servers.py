"""Integration tests against real MediaWiki and Postgres servers on loopback."""

import html
import re
from datetime import date, timedelta
from pathlib import Path

import pytest
import servers
import sqlalchemy
from batch_helpers import run_batch_on_day, write_config, write_predictions
from fake_servers import FakeSlack, run_fake_server
from helpers import (
    MARKUP,
    build_model_result,
    get_confusion_counts,
    get_error_message,
    make_binary_predictions,
    make_predictions_from_counts,
    run_command,
    write_file,
)

import reportgen

pytestmark = pytest.mark.xdist_group("servers")


@pytest.fixture(scope="module")
def running_wiki():
    with servers.run_mediawiki() as client:
        yield client


@pytest.fixture
def wiki(running_wiki, monkeypatch):
    servers.configure_mediawiki(monkeypatch, running_wiki)
    return running_wiki


@pytest.fixture(scope="module")
def database():
    with servers.run_postgres() as url:
        days = [date(2026, 5, 28) - timedelta(row % 4) for row in range(2000)]
        make_binary_predictions().assign(day=days).to_sql(
            "cases", sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool), index=False
        )
        yield url


@pytest.mark.slow
def test_the_page_is_updated_only_when_the_report_changes_and_preserves_user_text(wiki, monkeypatch):
    report = reportgen.build(make_predictions_from_counts(30, 5, 10, 55))
    report.publish("mediawiki:Fraud model")
    page = wiki.parse_page("Fraud model")
    assert (
        all(part in page["text"] for part in ("<h2>", "<table", "mw-collapsible", '<img alt="'))
        and "redlink" not in page["text"]
    )
    change_count = wiki.count_changes()
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1790000000")
    reportgen.build(make_predictions_from_counts(30, 5, 10, 55)).publish("mediawiki:Fraud model")
    assert wiki.count_changes() == change_count
    wiki.save_page("Fraud model", f"Above.\n{page['wikitext']}\nBelow.")
    reportgen.build(make_predictions_from_counts(20, 5, 20, 55), brief=True).publish("mediawiki:Fraud model")
    text = wiki.parse_page("Fraud model")["wikitext"]
    assert (
        text.startswith("Above.\n")
        and text.endswith("\nBelow.")
        and "catches 50%" in text
        and "catches 75%" not in text
    )


@pytest.mark.slow
def test_a_foreign_page_or_a_wrong_password_raises_and_changes_nothing(wiki, monkeypatch):
    wiki.save_page("Ours", "Hands off.")
    change_count, report = wiki.count_changes(), reportgen.build(make_predictions_from_counts(9, 5, 10, 55), brief=True)
    with pytest.raises(reportgen.SendError, match="not created by reportgen"):
        report.publish("mediawiki:Ours")
    monkeypatch.setenv("REPORTGEN_MEDIAWIKI_PASSWORD", "wrong")
    with pytest.raises(reportgen.SendError, match="authentication failed"):
        report.publish("mediawiki:New")
    assert wiki.count_changes() == change_count


@pytest.mark.slow
def test_a_failed_batch_adds_a_notice_until_the_next_success(wiki, monkeypatch):
    write_config('publish = "mediawiki:Notice"')
    has_notice = []
    for day, has_input in enumerate([True, False, True]):
        write_predictions()
        if not has_input:
            Path("p.csv").unlink()
        run_batch_on_day(monkeypatch, day)
        has_notice.append("may be out of date" in wiki.parse_page("Notice")["text"])
    assert has_notice == [False, True, False]


@pytest.mark.slow
def test_user_text_is_escaped(wiki):
    table = make_predictions_from_counts(30, 5, 10, 55, g=["a]]|b", MARKUP] * 50)
    reportgen.build(table, title=MARKUP, note=MARKUP, by="g", event="[[x]]", sections="groups").publish("mediawiki:Odd")
    page = wiki.parse_page("Odd")
    assert [page[kind] for kind in ("links", "templates", "externallinks", "categories")] == [[]] * 4
    assert MARKUP in html.unescape(re.sub("<[^>]+>", "", page["text"])) and "BookSources" not in page["text"]
    assert len(re.findall("<img ", page["text"])) == page["wikitext"].count("[[File:")


@pytest.mark.slow
def test_a_query_gives_the_same_counts_as_a_data_frame(database):
    query = write_file(
        "select actual::int::bool, score::numeric(9,8), '{\"a\": 1} 5%' as x from cases -- up to {date}\n;", "q.sql"
    )
    assert get_confusion_counts(build_model_result(query, database=database)) == get_confusion_counts(
        build_model_result(make_binary_predictions())
    )


@pytest.mark.parametrize(
    ("query", "password", "expected_text"),
    [
        ("select nothing from cases", "", 'column "nothing" does not exist'),
        ("select * from cases where false", "", "returned no rows"),
        ("select * from cases", "-wrong", "authentication failed"),
    ],
)
def test_a_failed_query_is_reported_without_the_password(database, query, password, expected_text):
    message = get_error_message(write_file(query, "q.sql"), database=database.replace("@", f"{password}@"))
    assert expected_text in message and "s3cret" not in message


@pytest.mark.slow
def test_a_batch_from_postgres_to_wiki_chat_and_powerpoint_is_idempotent(database, wiki, monkeypatch):
    monkeypatch.setenv("REPORTGEN_DATABASE_URL", database)
    write_file("select * from cases where day <= '{yesterday}' and day < {date}::date order by random()", "week.sql")
    write_file(
        '[reports.fraud]\ninput = "week.sql"\nhistory = "history"\noutput = "fraud.pptx"\n'
        'publish = ["slack", "mediawiki:Reports/{name}"]\n',
        "reports.toml",
    )

    def capture_state():
        return (
            wiki.count_changes(),
            len(chat.posts),
            {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()},
        )

    with run_fake_server(monkeypatch, FakeSlack(), "REPORTGEN_SLACK_URL") as chat:
        assert "fraud: built, published, posted" in run_command("batch").stderr
        initial_state = capture_state()
        assert "fraud: unchanged\n" in run_command("batch").stderr and capture_state() == initial_state
    assert "1,500 cases" in wiki.parse_page("Reports/fraud")["text"] and "Reports/fraud" in chat.texts[0]
    assert Path("fraud.pptx") in initial_state[2] and not any(
        b"s3cret" in content for content in initial_state[2].values()
    )
