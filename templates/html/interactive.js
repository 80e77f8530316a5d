// Each static chart stays in place until its interactive twin has drawn.
for (const chart of document.querySelectorAll("[data-spec]")) {
  const live = document.createElement("div");
  vegaEmbed(live, JSON.parse(chart.dataset.spec), { renderer: "svg", actions: false }).then(() => {
    live.style.display = "block";
    chart.replaceChildren(live);
  });
}
// A tap moves no pointer, which is all that a tooltip listens for.
document.addEventListener("click", (tap) => {
  setTimeout(() => tap.target.dispatchEvent(new PointerEvent("pointermove", tap)), 50);
});
