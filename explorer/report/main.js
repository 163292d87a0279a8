// Builds the page. `data-ready` on the body says that it is done.

Report.open().then((report) => {
  function choose(design, scroll = false) {
    showDetails(report, design);
    ringInChart(design);
    highlightInTable(design);
    if (scroll) byId("details").scrollIntoView({ behavior: "smooth", block: "nearest" });
  }
  showSummary(report);
  const ringInChart = startPareto(report, choose);
  const highlightInTable = startTable(report, choose);
  showImportance(report);
  showProgress(report);
  showRuledOut(report);
  startParallel(report);
  if (report.designs.length) choose(report.designs[0]);
  document.body.dataset.ready = "true";
});
