"""The HTML, PDF, Markdown and email renderers, and template overrides."""

import base64
import html
import io
import re
import subprocess
import sys
from email import message_from_bytes, policy
from pathlib import Path

import pandas as pd
import pytest
from helpers import (
    ALL_OPTIONS,
    FRAUD,
    SAMPLES,
    make_binary_predictions,
    make_multiclass_predictions,
    make_predictions_from_counts,
    write_file,
)
from markdown_it import MarkdownIt
from PIL import Image
from pypdf import PdfReader

import reportgen

MARKUP_TEXT = '</script><b>x</b> {{ 7*7 }} #link("a")[b] *c* [d](e) |f| `g` @h $i$ =?utf-8?q?=0A?= \\'
OUTPUT_NAMES = ("r.html", "r.pdf", "r.md", "r.eml")


def extract_html_text(markup):
    return html.unescape(re.sub(r"<style.*?</style>|<[^>]+>", " ", markup, flags=re.DOTALL))


def read_email():
    return message_from_bytes(Path("r.eml").read_bytes(), policy=policy.default)


def extract_text_by_format(report):
    report.save(*OUTPUT_NAMES)
    rendered = MarkdownIt("commonmark").enable("table").render(Path("r.md").read_text(encoding="utf-8"))
    texts = {
        "html": extract_html_text(Path("r.html").read_text(encoding="utf-8")),
        "pdf": " ".join(page.extract_text() for page in PdfReader("r.pdf").pages),
        "md": extract_html_text(rendered),
        "email html": extract_html_text(read_email().get_body(["html"]).get_content()),
        "email text": read_email().get_body(["plain"]).get_content(),
    }
    return {name: remove_whitespace(text) for name, text in texts.items()}


def remove_whitespace(text):
    return re.sub(r"[\s\u2060\u200b]", "", text)


@pytest.mark.parametrize(
    ("data", "options", "expected_phrases"),
    [
        (make_predictions_from_counts(306, 24, 186, 5000), {}, ["62%", "306 of 492", "93%", "306 of 330"]),
        (pd.DataFrame({"truth": list("aabbcc" * 20), "pred": list("aabccc" * 20)}), {}, ["83%", "100 of 120", "33%"]),
        (
            make_predictions_from_counts(60, 10, 40, 90).assign(idle=0),
            {"predicted": ["predicted", "idle"]},
            ["60%", "Keep “predicted”", "60 of 100"],
        ),
    ],
)
@pytest.mark.slow
def test_every_format_has_the_same_headline(data, options, expected_phrases):
    report = reportgen.build(data, **options)
    for name, text in extract_text_by_format(report).items():
        assert all(remove_whitespace(phrase) in text for phrase in [report.verdict, *expected_phrases]), name


def test_user_text_is_escaped_in_every_format():
    table = make_multiclass_predictions(60, "abc").assign(
        truth=lambda frame: frame.truth.replace("a", "<i>*a*</i>"), pred=lambda frame: frame.truth.shift()
    )
    report = reportgen.build(table[["truth", "pred"]], title=MARKUP_TEXT + "\r\nBcc: x@example.com", note=MARKUP_TEXT)
    for name, text in extract_text_by_format(report).items():
        assert text.count(remove_whitespace(MARKUP_TEXT)) >= 2, name
    assert not re.search(
        "<(b>x|i>|script|/script)",
        Path("r.html").read_text(encoding="utf-8") + Path("r.md").read_text(encoding="utf-8"),
    )
    assert read_email()["Bcc"] is None
    assert remove_whitespace(MARKUP_TEXT) in remove_whitespace(read_email()["Subject"])


@pytest.mark.slow
def test_the_same_input_gives_the_same_bytes_in_another_process():
    command = [sys.executable, "-m", "reportgen", "build", str(FRAUD), "--by", "channel", "--quiet"]
    subprocess.run([*command, *(f"--output=first/{name}" for name in (*OUTPUT_NAMES, "r.json"))], check=True)
    reportgen.build(FRAUD, by="channel").save(*OUTPUT_NAMES, "r.json")
    for name in (*OUTPUT_NAMES, "r.json"):
        assert Path(name).read_bytes() == Path("first", name).read_bytes(), name


@pytest.mark.slow
def test_the_page_contains_no_rows_ids_directories_or_scripts():
    table = make_binary_predictions(100).assign(id=[f"person{row}@example.org" for row in range(100)])
    report = reportgen.build(write_file(table.to_csv(), "private directory/p.csv"), by="id")
    assert not re.search(
        r"example\.org|private directory|<script|src=|href=\"http|url\(", report.to_html() + report.to_json()
    )


@pytest.mark.slow
def test_size_does_not_grow_with_rows_or_classes():
    names = [f"class number {number} of the thousand, with a long name" for number in range(1000)]
    table = pd.DataFrame({"truth": names * 5, "pred": names * 4 + names[::-1]})
    for data, options in [
        (table, {}),
        (make_binary_predictions(300_000), {"cost_miss": 9, "cost_false_alarm": 1}),
        (FRAUD, ALL_OPTIONS),
    ]:
        assert len(reportgen.build(data, **options).to_html().encode()) < 300_000


@pytest.mark.slow
def test_email_uses_only_features_that_clients_support():
    reportgen.build(FRAUD, attach="both", email_to="team@example.com", **ALL_OPTIONS).save("r.eml")
    message = read_email()
    assert [part.get_content_type() for part in message.walk()] == [
        *("multipart/mixed", "multipart/alternative", "text/plain", "multipart/related", "text/html", "image/png"),
        *("text/html", "application/pdf"),
    ]
    assert (message["X-Unsent"], message["To"]) == ("1", "team@example.com")
    assert message["Subject"].startswith("[Target missed] Card fraud: ") and message["Date"] and message["Message-ID"]
    body = message.get_body(["html"]).get_content()
    assert len(body.encode()) < 80_000
    assert not re.search(r"<svg|<style|<details|<script|data:|display:|var\(", body)
    images = {part["Content-ID"].strip("<>") for part in message.walk() if part.get_content_maintype() == "image"}
    assert set(re.findall('src="cid:([^"]+)"', body)) == images


@pytest.mark.slow
def test_pdf_has_bookmarks_page_numbers_and_vector_charts():
    report = reportgen.build(FRAUD)
    report.save("r.pdf")
    pdf = PdfReader("r.pdf")
    assert {bookmark.title for bookmark in pdf.outline[1]} >= {section.answer for section in report.document.sections}
    assert f"2 / {len(pdf.pages)}" in pdf.pages[1].extract_text()
    assert not any(page.images for page in pdf.pages)
    assert "Flagged by the model" in pdf.pages[0].extract_text()


@pytest.mark.slow
def test_a_comparison_takes_four_pages_before_the_appendix():
    reportgen.build(FRAUD, **ALL_OPTIONS | {"by": "channel"}).save("r.pdf")
    pages = [page.extract_text() for page in PdfReader("r.pdf").pages]
    assert "Appendix" in "".join(pages[:5])
    assert all(phrase in "".join(pages[:4]) for phrase in ("F1 score", "Flag nothing", "ROC curve", "Not flagged"))


@pytest.mark.slow
def test_a_brief_is_one_page_even_with_every_option():
    report = reportgen.build(FRAUD, brief=True, **ALL_OPTIONS | {"require": ["recall>=0.8", "f1>0.5", "mcc>0.5"] * 2})
    report.save("r.pdf")
    assert len(PdfReader("r.pdf").pages) == 1
    assert "What to do" in PdfReader("r.pdf").pages[0].extract_text()
    assert "<section" not in report.to_html()


@pytest.mark.parametrize("name", ["r.pdf", "r.md", "r.eml"])
def test_a_missing_glyph_is_reported(name):
    labels = ["\U00010a60 x", "отказ", "c"] * 3
    with pytest.warns(UserWarning, match="can draw '\U00010a60', so"):
        reportgen.build(truth=labels, predicted=labels).save(name)


def test_markdown_deletes_only_stale_generated_images():
    reportgen.build(make_predictions_from_counts(5, 5, 5, 5)).save("my page.md")
    old_images = set(Path("my page-images").iterdir())
    user_images = {
        write_file("mine", "my page-images/photo.png"),
        write_file("mine", "my page-images/reportgen-0123456789ab.png"),
    }
    reportgen.build(make_predictions_from_counts(9, 2, 1, 30)).save("my page.md")
    links = re.findall(r"\]\((\S+\.png)\)", Path("my page.md").read_text(encoding="utf-8"))
    current_images = {Path(link.replace("%20", " ")) for link in links}
    assert set(Path("my page-images").iterdir()) == current_images | user_images
    assert not old_images & current_images


@pytest.mark.slow
@pytest.mark.parametrize("interactive", [False, True])
def test_charts_are_valid_vega_lite(interactive):
    charts = reportgen.build(FRAUD, interactive=interactive, **ALL_OPTIONS).charts()
    assert {"outcomes", "roc", "precision_recall", "cost", "recall by channel"} <= set(charts)
    for name in ("outcomes", "scores", "cutoffs", "calibration", "recall by channel", "recall over time"):
        assert charts[name].to_dict(validate=True)["layer"]


def test_a_report_gives_a_notebook_an_iframe_and_a_metrics_table():
    report = reportgen.build(make_predictions_from_counts(3, 1, 1, 5))
    assert re.fullmatch('<iframe srcdoc="[^<>"]+" [^<>]+></iframe>', report._repr_html_())
    assert report.metrics().set_index("metric").value["recall"] == 0.75


@pytest.mark.parametrize("image_format", ["png", "jpeg", "svg"])
def test_the_logo_is_embedded_in_every_format(image_format):
    content = io.BytesIO(b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><script>a()</script></svg>')
    if image_format != "svg":
        Image.new("RGB", (9, 9), "red").save(content := io.BytesIO(), image_format)
    reportgen.build(
        make_predictions_from_counts(3, 1, 1, 5), logo=write_file(content.getvalue(), "logo"), brief=True
    ).save(*OUTPUT_NAMES)
    embedded = base64.b64decode(re.search('base64,([^"]+)', Path("r.html").read_text(encoding="utf-8"))[1])
    assert Image.open(io.BytesIO(embedded)).format in ("PNG", "JPEG")
    assert len(PdfReader("r.pdf").pages[0].images) == 1
    assert "cid:logo" in read_email().get_body(["html"]).get_content()
    assert Path("r.md").read_text(encoding="utf-8").startswith("![](r-images/")


def test_overrides_change_one_message_a_style_or_a_layout():
    write_file('verdict_better = "We stop {{ counts.tp|num }}."', "house/text/summary.toml")
    write_file("h1 { color: teal }", "house/html/custom.css")
    write_file('<!-- ours -->{% include "default/html/page.html" %}', "house/html/page.html")
    page = reportgen.build(SAMPLES / "ninety_wide_net.csv", templates="house").to_html()
    assert all(phrase in page for phrase in ("<h1>We stop 4.</h1>", "color: teal", "<!-- ours -->", "likely range"))


def test_an_override_may_change_one_variant_of_a_message():
    write_file('verdict_better.flawless = "Spotless."', "house/text/summary.toml")
    assert reportgen.build(make_predictions_from_counts(30, 0, 0, 50), templates="house").verdict == "Spotless."
    assert "catches 75%" in reportgen.build(make_predictions_from_counts(30, 5, 10, 50), templates="house").verdict


@pytest.mark.parametrize(
    ("name", "content", "expected_text"),
    [
        ("text/summary.toml", '\nverdict_better = "{{ oops }}"', "line 2: 'oops' is undefined"),
        ("text/summary.toml", '\n\nfooter = "{% if %}"', "line 3"),
        (
            "text/summary.toml",
            '\nverdict_beter = "x"',
            "line 2: 'verdict_beter' is not a built-in message name with a string value. Did you mean",
        ),
        ("text/summary.toml", "\nverdict_better = x", "line 2"),
        ("text/summary.toml", '\nverdict_better.flawles = "x"', "line 2: 'verdict_better' has no variant 'flawles'"),
        ("html/page.html", "a\n{% for %}", "line 2"),
        ("markdown/page.md", "a\nb\n{{ document.nothing }}", "line 3"),
        ("email/body.txt", "{{ 1 / 0 }}", "line 1"),
        ("pdf/report.typ", "Hello\n#nothing()", "line 2"),
    ],
)
def test_a_broken_override_names_its_file_and_line(name, content, expected_text):
    write_file(content, f"house/{name}")
    with pytest.raises(reportgen.OptionError) as raised:
        reportgen.build(make_predictions_from_counts(30, 1, 1, 50), templates="house").save(*OUTPUT_NAMES)
    assert Path(name).name in str(raised.value) and expected_text in str(raised.value)
    assert not list(Path().glob("r.*"))
