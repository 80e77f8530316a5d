"""Layout, accessibility and interaction tests of the HTML pages, in Chromium."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from axe_playwright_python.sync_playwright import Axe
from helpers import (
    ALL_OPTIONS,
    FRAUD,
    SAMPLES,
    make_binary_predictions,
    make_multiclass_predictions,
    make_predictions_from_counts,
    run_command,
    skip_unavailable,
    write_file,
)
from playwright.sync_api import sync_playwright

import reportgen

pytestmark = pytest.mark.xdist_group("browser")

LONG_NAMES = [
    "合格の可能性が高い応募者のグループ",
    "отказ_по_результатам_проверки_документов_заявителя",
    "W" * 70,
    *"abcde",
]
REPORTS = {
    "every option": lambda: reportgen.build(FRAUD, **ALL_OPTIONS),
    "useless": lambda: reportgen.build(
        make_binary_predictions(separation=0.001, prevalence=0.5), min_recall=0.5, capacity="50%"
    ),
    "perfect": lambda: reportgen.build(
        make_binary_predictions(separation=9), cost_miss=1e7, cost_false_alarm=5e5, currency="CHF"
    ),
    "one class": lambda: reportgen.build(truth=[0, 0, 0], score=[2e6, 6e6, 1e6]),
    "huge counts": lambda: reportgen.build(
        make_predictions_from_counts(1, 1, 1, 1, n=[3.1e8, 2.4e7, 1.8e8, 2.8e11]), count="n"
    ),
    "digits": lambda: reportgen.build(SAMPLES / "digits.csv"),
    "long labels": lambda: reportgen.build(
        make_multiclass_predictions(900, LONG_NAMES).assign(g=[f"{LONG_NAMES[1]} {row % 30}" for row in range(900)]),
        by="g",
        title="T" * 80,
    ),
    "forty classes": lambda: reportgen.build(
        make_multiclass_predictions(4000, [f"Support topic {n} of the help desk" for n in range(40)])
    ),
    "mistakes": lambda: reportgen.build(
        FRAUD, by="channel+amount", weak_spots=True, examples=3, show=["channel", "date"], score=["score", "old_model"]
    ),
    "five models": lambda: reportgen.build(
        truth=make_binary_predictions().actual,
        score={
            f"model_{n}": (make_binary_predictions().score + np.random.default_rng(n).normal(0, n / 9, 2000)).clip(0, 1)
            for n in range(5)
        },
        date=pd.date_range("2026-01-01", periods=2000, freq="20min"),
    ),
}
FIND_LAYOUT_FAULTS_SCRIPT = """() => {
  const faults = [], addFault = (kind, node) => faults.push(`${kind}: ${node.textContent.slice(0, 40)}`);
  if (document.documentElement.scrollWidth > innerWidth) faults.push("scrolls sideways");
  for (const node of document.querySelectorAll("td, th, p, h1, h2, figcaption, label"))
    if (node.scrollWidth > node.clientWidth + 1 && node.clientWidth) addFault("overflows", node);
  for (const svg of document.querySelectorAll("svg")) {
    const frame = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll("text")].map(node => [node, node.getBoundingClientRect()]);
    texts.forEach(([node, box], index) => {
      if (parseFloat(getComputedStyle(node).fontSize) * frame.width / svg.viewBox.baseVal.width < 11)
        addFault("tiny", node);
      if (box.left < frame.left - 1 || box.right > frame.right + 1
          || box.top < frame.top - 1 || box.bottom > frame.bottom + 1)
        addFault("clipped", node);
      for (const [other, otherBox] of texts.slice(index + 1))
        if (Math.min(box.right, otherBox.right) - Math.max(box.left, otherBox.left) > 1
            && Math.min(box.bottom, otherBox.bottom) - Math.max(box.top, otherBox.top) > 3)
          addFault(`overlaps ${other.textContent}`, node);
    });
  }
  return faults;
}"""


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        skip_unavailable("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def open_page(browser, name="r.html", **context_options):
    """Open the file `name` in a new context, assert that it requests no other resource, and return the page."""
    page, requests = browser.new_context(**context_options).new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(name).absolute().as_uri())
    assert requests == [page.url]
    return page


def assert_readable(page):
    page.evaluate("document.querySelectorAll('details').forEach(element => element.open = true)")
    for width in (320, 720, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(FIND_LAYOUT_FAULTS_SCRIPT) == [], width
    assert [violation["id"] for violation in Axe().run(page).response["violations"]] == []
    page.context.close()


@pytest.mark.slow
@pytest.mark.parametrize("name", REPORTS)
def test_readable_and_accessible_from_320_px(browser, name):
    REPORTS[name]().save("r.html")
    assert_readable(open_page(browser))


@pytest.mark.slow
def test_the_site_is_readable_and_accessible(browser):
    write_file(f"[reports.a]\ninput = '{SAMPLES / 'ninety_strict.csv'}'\n[reports.b]\ninput = 'none.csv'\n", "r.toml")
    run_command("batch r.toml")
    assert_readable(open_page(browser, "site/index.html"))


@pytest.mark.slow
def test_the_explorer_works_without_javascript(browser):
    reportgen.build(truth=[1, 1, 0, 0], score=[0.9, 0.3, 0.4, 0.1]).save("r.html")
    page = open_page(browser, java_script_enabled=False)
    assert "catches 50%" in page.locator(".stop:visible").inner_text()
    page.locator(".stops label").last.click()
    assert "catches 100%" in page.locator(".stop:visible").inner_text()
    page.keyboard.press("ArrowLeft")
    assert "catches 50%" in page.locator(".stop:visible").inner_text()


@pytest.mark.slow
def test_the_demo_is_short_and_its_decision_fits_a_phone(browser):
    options = {"title": "Card fraud model (simulated data)", "subject": "transaction", "event": "fraud"}
    reportgen.build(FRAUD, **options, by="channel", date="date").save("r.html")
    page = open_page(browser, viewport={"width": 390, "height": 844})
    assert len(page.locator("body").inner_text().split()) <= 1100
    assert page.evaluate("document.documentElement.scrollHeight") <= 8000
    page.locator("#cutoffs label").nth(4).click()
    assert "Then raise" in page.locator("#cutoffs .stop:visible").inner_text()
    reportgen.build(FRAUD, **ALL_OPTIONS | {"score": ["old_model", "score"]}).save("r.html")
    warning_box = open_page(browser, viewport={"width": 390, "height": 844}).locator(".callout").first.bounding_box()
    assert warning_box["y"] + warning_box["height"] <= 844


@pytest.mark.slow
def test_interactive_adds_tooltips_and_zoom_and_keeps_static_charts(browser):
    report = reportgen.build(
        make_binary_predictions(), interactive=True, title="</script><script>document.title = 'broken'</script>"
    )
    report.save("r.html")
    chart_count = len(report.document.figures)
    assert open_page(browser, java_script_enabled=False).locator(".chart > svg").count() == chart_count
    page = open_page(browser)
    page.wait_for_function(f"document.querySelectorAll('.vega-embed svg').length == {chart_count}")
    chart = page.locator("#curves .vega-embed svg").first
    chart.locator(".mark-symbol path").last.hover(force=True)
    assert "%" in page.locator("#vg-tooltip-element").inner_text()
    initial_text = chart.text_content()
    page.keyboard.down("Control")
    page.mouse.wheel(0, -600)
    page.wait_for_function(
        "([chart, initial_text]) => chart.textContent != initial_text", arg=[chart.element_handle(), initial_text]
    )
    assert page.title() != "broken"


@pytest.mark.slow
def test_interactive_charts_let_the_page_scroll_and_show_a_tooltip_on_tap(browser):
    reportgen.build(FRAUD, interactive=True, date="date", cost_miss=500, cost_false_alarm=20).save("r.html")
    page = open_page(browser, has_touch=True)
    page.locator("#money .vega-embed svg .mark-symbol path").last.hover(force=True)
    assert "e+" not in page.locator("#vg-tooltip-element").inner_text()
    scroll_offset = page.evaluate("scrollY")
    page.mouse.wheel(0, 300)
    page.wait_for_function(f"scrollY > {scroll_offset}")
    page = open_page(browser, has_touch=True)
    page.locator("#periods .vega-embed svg").first.locator(".mark-symbol path").nth(-3).tap(force=True)
    page.wait_for_function("document.querySelector('#vg-tooltip-element.visible')?.innerText.includes('Apr 2026')")


@pytest.mark.slow
def test_printing_does_not_split_the_confusion_matrix(browser):
    reportgen.build(make_binary_predictions()).save("r.html")
    page = open_page(browser)
    page.emulate_media(media="print")
    assert page.locator("#outcomes table").first.evaluate("table => getComputedStyle(table).breakInside") == "avoid"
