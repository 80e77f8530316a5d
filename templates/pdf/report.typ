// All text arrives as JSON strings, so none of it is ever read as markup.
#let report = json(bytes(sys.inputs.report))
#let charts = json(bytes(sys.inputs.charts))
#let logo = json(bytes(sys.inputs.logo))
#let fonts = json(bytes(sys.inputs.fonts))

#let text-color = rgb("#1b2230")
#let muted = rgb("#545e6e")
#let purple = rgb("#6b3fa0")
#let rule = 0.6pt + rgb("#dde1e7")
#let tones = (
  serious: ("#8c1d18", "#fdeeec"), warning: ("#a86400", "#fff7e6"), good: ("#1f7a45", "#ecf7f0"),
  choice: ("#6b3fa0", "#f3eefa"), note: ("#545e6e", "#f5f6f8"),
)
#let cell-colors = (positive: rgb("#c3322b"), negative: rgb("#2a68ad"))

// A long word, such as a checksum, may break anywhere.
#show regex("\S{28,}"): it => it.text.clusters().join(sym.zws)
#let small(body) = text(size: 8.3pt, fill: muted, weight: "regular", body)

#set document(title: report.title + ": " + report.verdict, date: none)
#set text(font: fonts, size: 10pt, fill: text-color, lang: "en")
#set par(leading: 0.62em, spacing: 1em)
#set page(paper: "a4", margin: (x: 18mm, top: 16mm, bottom: 20mm), footer: context grid(
  columns: (1fr, auto), gutter: 1em, small(report.footer), small(counter(page).display("1 / 1", both: true)),
))
#show heading.where(level: 1): set text(size: 20pt)
#show heading.where(level: 2): set text(size: 14pt)
#show heading: set block(above: 0.55em, below: 0.8em)

#let draw-cell(cell, is-heading) = table.cell({
  let is-bold = is-heading or cell.tone in ("strong", "positive", "negative")
  text(weight: if is-bold { "bold" } else { "regular" }, fill: cell-colors.at(cell.tone, default: text-color), cell.text)
  if cell.small != "" { linebreak(); small(cell.small) }
})

#let draw-table(it) = if it.rows.len() > 0 {
  let column-count = it.rows.first().len()
  set text(size: 9.3pt)
  if it.title != "" { block(sticky: true, below: 0.5em, strong(it.title)) }
  block(breakable: it.rows.len() > 12, table(
    columns: if it.is_prose { (1fr, 4fr) } else { (if column-count > 5 { 1.4fr } else { 2.2fr },) + (1fr,) * (column-count - 1) },
    align: (x, y) => if x == 0 or it.is_prose { left } else { right },
    stroke: (x, y) => (bottom: rule),
    inset: (x: 4pt, y: 4pt),
    ..if it.head.len() > 0 { (table.header(..it.head.map(name => table.cell(align: bottom, small(strong(name))))),) },
    ..it.rows.map(row => row.enumerate().map(((index, cell)) => draw-cell(cell, index == 0))).flatten(),
  ))
}

#let draw(it) = {
  if it.kind == "paragraph" {
    par(if it.is_small { small(it.text) } else { it.text })
  } else if it.kind == "facts" {
    grid(columns: (auto, 1fr), stroke: (x, y) => (top: rule), inset: (x, y) => (y: 8pt, right: 9pt), ..it.facts.map(fact => (
      text(size: 20pt, weight: "bold", fact.figure),
      { fact.text; if fact.small != "" { linebreak(); small(fact.small) } },
    )).flatten())
    par(small(it.small))
  } else if it.kind == "note" and it.label != "" {
    let note-body = {
      block(below: 0.6em, text(fill: purple, weight: "bold", size: 9.3pt, it.label))
      block(below: 0.8em, text(size: 13pt, weight: "bold", it.title))
      it.text
      if it.small != "" { linebreak(); small(it.small) }
    }
    block(width: 100%, inset: 10pt, radius: 5pt, breakable: false, stroke: 1.2pt + purple,
      if it.table == none { note-body } else { grid(columns: (1fr, 1fr), column-gutter: 8mm, note-body, draw-table(it.table)) })
  } else if it.kind == "note" {
    let (accent, background) = tones.at(it.tone)
    block(width: 100%, inset: 8pt, spacing: 0.7em, breakable: false, fill: rgb(background), stroke: (left: 2.5pt + rgb(accent)))[
      #strong(it.title) #it.text
    ]
  } else if it.kind == "table" {
    draw-table(it)
  } else if it.kind == "explorer" {
    draw-table(it.table)
  } else if it.kind == "figure" {
    block(breakable: false, {
      block(below: 0.5em, strong(it.title))
      image(bytes(charts.at(it.name)), format: "svg", width: 70mm, alt: it.alt)
      block(above: 0.5em, small(it.caption))
    })
  } else if it.kind == "columns" {
    for pair in it.blocks.chunks(2) {
      block(breakable: false, grid(columns: (1fr, 1fr), column-gutter: 8mm, ..pair.map(draw)))
    }
  } else if it.kind == "details" {
    block(sticky: true, above: 1.3em, text(fill: purple, weight: "bold", it.summary))
    it.blocks.map(draw).join()
  }
}

#let first-screen = {
  if logo != none { image(bytes(logo), height: 11mm, alt: report.title) }
  block(sticky: true, small[#strong(report.title) · #report.scope])
  heading(level: 1, report.verdict)
  report.lead.map(draw).join()
}

#if sys.inputs.kind == "png" {
  page(height: auto, margin: 9mm, footer: none, { first-screen; small(report.footer) })
} else if report.sections.len() == 0 {
  // A brief is scaled down to fit one page.
  layout(size => {
    let scale-factor = calc.min(1, size.height / measure(first-screen, width: size.width).height * 0.99)
    scale(scale-factor * 100%, origin: top + left, reflow: true, block(width: size.width / scale-factor, breakable: false, first-screen))
  })
} else {
  first-screen
}

#for (index, section) in report.sections.enumerate() {
  if section.is_appendix and not report.sections.slice(0, index).any(earlier-section => earlier-section.is_appendix) { pagebreak() }
  block(sticky: true, width: 100%, above: 1.4em, inset: (top: 1em), stroke: (top: rule),
    text(fill: purple, weight: "bold", size: 9.3pt, section.question))
  heading(level: 2, section.answer)
  section.blocks.map(draw).join()
}
