// The threshold slider. Each operating point was computed when the run was scored, so it makes no request.
for (const panel of document.querySelectorAll("[data-points]")) {
  const points = JSON.parse(panel.dataset.points);
  const slider = panel.querySelector("[type=range]");
  const language = document.documentElement.lang;
  const percentFormat = new Intl.NumberFormat(language, { style: "percent", minimumFractionDigits: 1 });
  const formatRatio = (numerator, denominator) => (denominator ? percentFormat.format(numerator / denominator) : "–");

  function renderPoint() {
    const [threshold, tp, fn, fp, tn] = points[slider.value];
    const thresholdText = threshold === null ? panel.dataset.noThresholdText : String(+threshold.toPrecision(6));
    const metrics = {
      threshold: thresholdText,
      recall: formatRatio(tp, tp + fn),
      precision: formatRatio(tp, tp + fp),
      fpr: formatRatio(fp, fp + tn),
      ...Object.fromEntries(Object.entries({ tp, fn, fp, tn }).map(([name, n]) => [name, n.toLocaleString(language)])),
    };
    slider.setAttribute("aria-valuetext", thresholdText);
    for (const cell of panel.querySelectorAll("[data-metric]")) cell.textContent = metrics[cell.dataset.metric];
    for (const link of panel.querySelectorAll("a")) {
      const url = new URL(link.href);
      url.searchParams.set("threshold", threshold ?? Number.MAX_VALUE);
      link.href = url;
    }
    const coordinates = { roc: [fp / (fp + tn), tp / (tp + fn)], pr: [tp / (tp + fn), tp + fp ? tp / (tp + fp) : 1] };
    for (const dot of document.querySelectorAll("[data-curve]")) {
      const [x, y] = coordinates[dot.dataset.curve];
      dot.setAttribute("cx", 50 + 240 * x);
      dot.setAttribute("cy", 210 - 200 * y);
    }
  }

  slider.addEventListener("input", renderPoint);
  renderPoint();
}
