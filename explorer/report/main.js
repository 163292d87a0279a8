// Builds the page. `data-ready` on the body says that it is done.

const MIN_SEEN_PX = 150; // of the details panel's head, without which it is scrolled to

Report.open().then(async (report) => {
  function choose(design) {
    showDetails(report, design);
    chart.ring(design);
    list.highlight(design);
  }
  function open(design) {
    choose(design);
    const { top } = byId("details").getBoundingClientRect();
    if (top < -MIN_SEEN_PX / 4 || top > innerHeight - MIN_SEEN_PX) byId("details").scrollIntoView({ block: "start" });
  }
  showSummary(report);
  showBest(report, open);
  const list = startTable(report, open);
  const chart = await startPareto(report, open, list.show);
  showImportance(report);
  showProgress(report);
  showRuledOut(report);
  startParallel(report);
  const first = bestOf(report, report.front, report.objectives[0]) ?? report.designs.find((design) => !isPreset(design));
  byId("details").hidden = !first;
  if (first) choose(first);
  document.body.dataset.ready = "true";
});
