"""The Word, PowerPoint and PNG renderers, and consistency across all formats."""

import html
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import docx
import pptx
import pytest
from helpers import (
    ALL_OPTIONS,
    FRAUD,
    MARKUP,
    make_binary_predictions,
    make_multiclass_predictions,
    make_predictions_from_counts,
    skip_unavailable,
    write_file,
)
from PIL import Image
from pypdf import PdfReader

import reportgen
from reportgen.delivery.chat import build_slack_payload, build_teams_payload
from reportgen.document.blocks import Table, iter_blocks
from reportgen.renderers.message import Message
from reportgen.renderers.wiki import ConfluenceRenderer, MediaWikiRenderer


def extract_docx_text(path):
    return " ".join(docx.Document(path).element.xpath("//w:t/text()"))


def extract_pptx_text(path):
    return " ".join(text for slide in pptx.Presentation(path).slides for text in slide.element.xpath("//a:t/text()"))


@pytest.mark.slow
def test_every_format_gives_the_same_counts_and_recommendation():
    table = make_binary_predictions()
    report = reportgen.build(table, cost_miss=100, cost_false_alarm=5, sections="outcomes")
    report.save("r.html", "r.md", "r.pdf", "r.docx", "r.pptx", "r.json")
    texts = {name: Path(f"r.{name}").read_text(encoding="utf-8") for name in ("html", "md")}
    texts |= {"docx": extract_docx_text("r.docx"), "pptx": extract_pptx_text("r.pptx")}
    texts["pdf"] = " ".join(page.extract_text() for page in PdfReader("r.pdf").pages)
    for renderer in (ConfluenceRenderer(), MediaWikiRenderer()):
        texts[renderer.template_name] = renderer.render_fragment(report.content).text
    true_positive_count, positive_count = (table.actual & (table.score >= 0.5)).sum(), table.actual.sum()
    recommendation_title = json.loads(Path("r.json").read_bytes())["recommendation"]["title"]
    for name, text in texts.items():
        text = " ".join(html.unescape(text).replace("\u2060", "").split())
        assert recommendation_title in text and f"{true_positive_count} of {positive_count}" in text, name
    for build_payload in (build_slack_payload, build_teams_payload):
        assert recommendation_title in json.dumps(build_payload(Message("", (), report.content), None))


def test_word_has_native_headings_tables_and_text_alternatives():
    report = reportgen.build(make_predictions_from_counts(30, 5, 10, 55), title=MARKUP)
    report.save("r.docx")
    word, sections = docx.Document("r.docx"), report.document.sections
    assert {section.answer for section in sections} <= {
        paragraph.text for paragraph in word.paragraphs if paragraph.style.name == "Heading 1"
    }
    tables = [block for section in sections for block in iter_blocks(section.blocks) if isinstance(block, Table)]
    word_tables = [[[cell.text.split("\n")[0] for cell in row.cells] for row in table.rows] for table in word.tables]
    assert all(
        any(rows[-len(table.rows) :] == [[cell.text for cell in row] for row in table.rows] for rows in word_tables)
        for table in tables
    )
    assert word.element.xpath("//wp:docPr/@descr") == [figure.alt for figure in report.document.figures]
    assert MARKUP in extract_docx_text("r.docx")


@pytest.mark.slow
def test_output_is_deterministic_and_includes_the_logo(monkeypatch):
    Image.new("RGB", (300, 20), "teal").save("logo.png")
    report, names = (
        reportgen.build(make_predictions_from_counts(30, 5, 10, 55), logo="logo.png", brief=True),
        ["r.docx", "r.pptx", "r.png"],
    )
    report.save(*names)
    initial_bytes = [Path(name).read_bytes() for name in names]
    monkeypatch.setattr(time, "time", lambda: 2e9)
    report.save(*names)
    assert [Path(name).read_bytes() for name in names] == initial_bytes
    assert len(docx.Document("r.docx").inline_shapes) == 2
    assert all(slide.element.xpath("//p:pic") for slide in pptx.Presentation("r.pptx").slides)
    assert (0, 128, 128) in {color for _, color in Image.open("r.png").convert("RGB").getcolors(2**24)}


REPORT_BUILDERS = {
    "every option": lambda: reportgen.build(FRAUD, **ALL_OPTIONS),
    "long names": lambda: reportgen.build(
        make_multiclass_predictions(
            900, [f"Refund request, where the order came late or damaged ({n})" for n in range(12)]
        ),
        title="W" * 300,
    ),
}


@pytest.mark.slow
def test_the_presentation_starts_with_the_recommendation_and_nothing_overflows():
    """After conversion to PDF by LibreOffice, each line of text must start inside a shape."""
    if not shutil.which("soffice"):
        skip_unavailable("needs LibreOffice")
    reports = {name: build_report() for name, build_report in REPORT_BUILDERS.items()}
    for name, report in reports.items():
        report.save(f"{name}.pptx")
    reports["every option"].save("full.docx")
    profile = f"-env:UserInstallation={Path('profile').absolute().as_uri()}"
    files = ["full.docx", *(f"{name}.pptx" for name in REPORT_BUILDERS)]
    subprocess.run(["soffice", profile, "--headless", "--convert-to", "pdf", *files], check=True, capture_output=True)
    assert "What to do" in PdfReader("full.pdf").pages[0].extract_text()
    for name, report in reports.items():
        slides = list(pptx.Presentation(f"{name}.pptx").slides)
        assert 5 <= len(slides) <= 7 and slides[0].shapes.title.text == report.recommendation.title
        for slide, page in zip(slides, PdfReader(f"{name}.pdf").pages, strict=True):
            lines = []
            page.extract_text(
                visitor_text=lambda text, _, matrix, *__, lines=lines: lines.append((text, matrix[4], 540 - matrix[5]))
            )
            boxes = [
                [length / 12700 for length in (shape.left, shape.top, shape.width, shape.height)]
                for shape in slide.shapes
            ]
            assert all(left + width <= 960 and top + height <= 540 for left, top, width, height in boxes)
            for text, x, y in (line for line in lines if line[0].strip() and line[1]):
                assert any(
                    left - 1 <= x <= left + width and top <= y <= top + height for left, top, width, height in boxes
                ), text


@pytest.mark.slow
def test_a_plain_report_imports_no_office_network_or_database_library():
    write_file(make_binary_predictions().to_csv(index=False))
    script = "import sys, reportgen.cli as c; c.main(['build', 'p.csv'], standalone_mode=False); print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout.split()
    assert not [name for name in module_names if re.match(r"(docx|pptx|requests|urllib3|sqlalchemy|smtplib)\b", name)]


@pytest.mark.slow
@pytest.mark.parametrize("truth", [[0, 0, 0], [1, 1, 0]])
def test_tiny_reports_are_rendered(truth):
    report = reportgen.build(truth=truth, score=[0.9, 0.2, 0.6])
    report.save("r.pptx", "r.docx", "r.png")
    assert report.verdict in extract_pptx_text("r.pptx") and report.verdict in extract_docx_text("r.docx")


def test_a_presentation_declares_its_notes_master_and_no_4_by_3_size():
    reportgen.build(make_predictions_from_counts(30, 5, 10, 55), brief=True).save("r.pptx")
    presentation = pptx.Presentation("r.pptx")
    tags = [element.tag.rpartition("}")[2] for element in presentation.element]
    assert tags[:5] == ["sldMasterIdLst", "notesMasterIdLst", "sldIdLst", "sldSz", "notesSz"]
    [relationship_id] = presentation.element.xpath("p:notesMasterIdLst/p:notesMasterId/@r:id")
    assert presentation.part.related_part(relationship_id).partname == "/ppt/notesMasters/notesMaster1.xml"
    assert dict(presentation.element.sldSz.attrib) == {"cx": "12192000", "cy": "6858000"}
