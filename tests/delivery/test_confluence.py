"""Confluence publishing, against a fake server."""

from types import SimpleNamespace

import pytest
from fake_servers import parse_storage_format, run_fake_confluence
from helpers import MARKUP, make_predictions_from_counts, run_command, write_file

import reportgen
from reportgen.delivery import wiki

PNG_SIGNATURE = b"\x89PNG"


def publish_report(true_positive_count=30, extra_flags="--brief"):
    write_file(make_predictions_from_counts(true_positive_count, 5, 40 - true_positive_count, 55).to_csv(index=False))
    return run_command(f"build p.csv -o r.json --publish 'confluence:ML/Fraud / weekly' {extra_flags}")


def get_write_methods(site):
    return [method for method, _ in site.requests if method != "GET"]


@pytest.mark.parametrize("is_cloud", [True, False])
@pytest.mark.slow
def test_the_page_is_updated_only_when_the_report_changes_and_preserves_user_text(monkeypatch, is_cloud):
    with run_fake_confluence(monkeypatch, is_cloud, certificate_host="127.0.0.1") as site:
        assert publish_report(extra_flags="").exit_code == 0
        page = site.pages["Fraud / weekly"]
        tree = parse_storage_format(page["text"])
        assert {element.get("{ri}filename") for element in tree.iter("{ri}attachment")} == set(page["files"])
        assert all(element.get("{ac}alt") for element in tree.iter("{ac}image")) and list(tree.iter("table"))
        assert {element.get("{ac}name") for element in tree.iter("{ac}structured-macro")} >= {"info", "expand"}

        site.requests.clear()
        monkeypatch.setenv("SOURCE_DATE_EPOCH", "1790000000")
        assert (publish_report(extra_flags="").exit_code, get_write_methods(site)) == (0, [])

        site.save_page(
            "Fraud / weekly", f'<h1>Ours</h1><p local-id="1">Typed {page["text"][3:-4]} here</p><p>Below</p>'
        )
        assert publish_report(20).exit_code == 0
    text = "".join(parse_storage_format(page["text"]).itertext())
    assert (
        text.startswith("OursTyped ")
        and text.endswith(" hereBelow")
        and "catches 50%" in text
        and "catches 75%" not in text
    )


@pytest.mark.parametrize("status", ["current", "archived"])
def test_a_page_not_created_by_reportgen_is_not_modified(monkeypatch, status):
    with run_fake_confluence(monkeypatch) as site:
        site.save_page("Fraud / weekly", "<p>reportgen-start-1 reportgen-end</p>", status)
        result = publish_report()
    assert (result.exit_code, get_write_methods(site)) == (1, []) and "Choose another" in result.stderr


@pytest.mark.slow
def test_edit_conflicts_rate_limiting_and_timeouts_are_retried(monkeypatch):
    monkeypatch.setenv("REPORTGEN_HTTP_TIMEOUT", "0.4")
    with run_fake_confluence(monkeypatch) as site:
        site.faults = {"POST": ["hang"], "GET": [429, 503]}
        assert publish_report().exit_code == 0
        page = site.pages["Fraud / weekly"]
        site.faults = {"PUT": [lambda: site.save_page("Fraud / weekly", page["text"] + "<p>Meanwhile</p>")]}
        assert publish_report(20).exit_code == 0
    # The versions are the placeholder, the first report, the concurrent edit and the second report.
    assert page["text"].endswith("<p>Meanwhile</p>") and "catches 50%" in page["text"] and page["version"] == 4


@pytest.mark.parametrize(
    ("status", "expected_text"),
    [(401, "authentication failed"), (403, "403"), (302, "redirect"), (404, "no permission")],
)
def test_an_http_error_is_reported_without_the_token(monkeypatch, status, expected_text):
    with run_fake_confluence(monkeypatch, is_cloud=False) as site:
        site.faults = {"GET": [status]}
        result = publish_report()
    assert (
        (result.exit_code, len(site.requests)) == (1, 1)
        and expected_text in result.stderr
        and "s3cret" not in result.output
    )


def test_a_certificate_mismatch_prevents_any_request(monkeypatch):
    with run_fake_confluence(monkeypatch, certificate_host="other.example.com") as site:
        result = publish_report()
    assert (result.exit_code, site.requests) == (1, []) and "certificate" in result.stderr


def test_user_text_is_escaped(monkeypatch):
    with run_fake_confluence(monkeypatch) as site:
        table = make_predictions_from_counts(30, 5, 10, 55, g=MARKUP)
        reportgen.build(table, title=MARKUP, note=MARKUP, by="g", examples=1, show="g").publish("confluence:ML/T")
    tree = parse_storage_format(site.pages["T"]["text"])
    assert MARKUP in "".join(tree.itertext()) and not list(tree.iter("{ac}link")) and not list(tree.iter("at"))


@pytest.fixture(scope="module")
def report_with_images():
    return reportgen.build(make_predictions_from_counts(30, 5, 10, 55))


def has_intact_images(page):
    filenames = {element.get("{ri}filename") for element in parse_storage_format(page["text"]).iter("{ri}attachment")}
    return bool(filenames) and all(page["files"][filename].startswith(PNG_SIGNATURE) for filename in filenames)


@pytest.mark.parametrize("is_cloud", [True, False])
@pytest.mark.parametrize("corrupt_upload_count", [0, 1, 2])
def test_an_upload_with_status_503_is_replaced(monkeypatch, report_with_images, is_cloud, corrupt_upload_count):
    with run_fake_confluence(monkeypatch, is_cloud) as site:
        site.corrupt_upload_count = corrupt_upload_count
        report_with_images.publish("confluence:ML/T")
    assert has_intact_images(site.pages["T"])
    assert sum(path.endswith("/data") for _, path in site.requests) == corrupt_upload_count


def test_a_corrupt_attachment_of_a_failed_run_is_replaced_by_the_next_run(monkeypatch, report_with_images):
    with run_fake_confluence(monkeypatch) as site:
        site.corrupt_upload_count = 100
        with pytest.raises(reportgen.ReportgenError, match="503"):
            report_with_images.publish("confluence:ML/T")
        assert site.pages["T"]["files"] and "ri:attachment" not in site.pages["T"]["text"]
        site.corrupt_upload_count = 0
        report_with_images.publish("confluence:ML/T")
    assert has_intact_images(site.pages["T"]) and "placeholder" not in site.pages["T"]["text"]


@pytest.mark.parametrize("is_cloud", [True, False])
def test_a_referenced_attachment_of_the_wrong_size_is_replaced(monkeypatch, report_with_images, is_cloud):
    with run_fake_confluence(monkeypatch, is_cloud) as site:
        report_with_images.publish("confluence:ML/T")
        page = site.pages["T"]
        page["files"] = dict.fromkeys(page["files"], b"")
        report_with_images.publish("confluence:ML/T")
    assert has_intact_images(page)


def test_a_rejected_upload_is_reported(monkeypatch, report_with_images):
    with run_fake_confluence(monkeypatch) as site:
        site.faults = {"POST": [None, 400]}
        with pytest.raises(reportgen.ReportgenError, match="400"):
            report_with_images.publish("confluence:ML/T")


@pytest.mark.parametrize(("conflict_count", "expected_delays"), [(0, []), (2, [2, 4])])
def test_status_409_is_retried_after_a_delay(monkeypatch, report_with_images, conflict_count, expected_delays):
    delays = []
    with run_fake_confluence(monkeypatch) as site:
        monkeypatch.setattr(wiki, "CONFLICT_DELAY_SECONDS", 1)
        monkeypatch.setattr(wiki, "time", SimpleNamespace(sleep=delays.append))
        site.faults = {"PUT": [409] * conflict_count}
        report_with_images.publish("confluence:ML/T")
    assert delays == expected_delays and has_intact_images(site.pages["T"])
    assert not any(path.endswith("/data") for _, path in site.requests)
