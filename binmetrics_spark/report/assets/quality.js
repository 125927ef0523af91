// Calibration, gains and lift, with every model on each chart.

function showQuality(view) {
  const section = byId("quality");
  if (!section) return;
  const [calibrated, ranked] = [view.modelsWith("calibration"), view.modelsWith("gains")];
  section.hidden = !calibrated.length && !ranked.length;
  say(byId("quality-caveat"), [...calibrated, ...ranked].some(({ charts }) => charts.isProvisional) && PROVISIONAL);
  plotCalibration(calibrated);

  const reviewed = (options) => axis("Share of rows reviewed, top scores first", { ...PERCENT, ...options });
  const gains = ranked.map((model) => {
    const { share, gain } = model.charts.gains;
    return modelTrace(model, [0, ...share], [0, ...gain], "the top %{x} hold %{y} of the positives");
  });
  plot("gains-chart", withGuide(gains, [0, 1], [0, 1]), {
    xaxis: reviewed(UNIT_RANGE),
    yaxis: axis("Share of positives found", { ...PERCENT, ...UNIT_RANGE }),
  });
  const lifts = ranked.map((model) => {
    const { share, lift } = model.charts.gains;
    return modelTrace(model, share, lift, "the top %{x} are %{y} as often positive");
  });
  plot("lift-chart", withGuide(lifts, [0.01, 1], [1, 1]), {
    xaxis: reviewed({ type: "log", tickvals: [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1] }),
    yaxis: axis("Lift", { ticksuffix: "\u00d7", hoverformat: ".3~r", rangemode: "tozero" }),
  });
}

function modelTrace({ name, index }, x, y, hover) {
  const style = { mode: "lines+markers", line: modelLine(index), marker: { size: 5 } };
  return { x, y, name, hovertemplate: `${hover}<extra></extra>`, ...style };
}

const withGuide = (traces, x, y) => (traces.length ? [...traces, guideLine(x, y)] : []);

function plotCalibration(models) {
  const bins = models.map(({ charts }) => charts.calibration);
  const isLogarithmic = bins.some(({ areRare }) => areRare);
  const values = bins.flatMap(({ mean_score, positive_rate }) => [...mean_score, ...positive_rate]);
  const lowest = Math.max(Math.min(...values.filter((value) => value > 0)), 1e-9);
  const ends = isLogarithmic ? [lowest / 1.5, Math.max(...values) * 1.5] : [0, 1];
  const range = ends.map(Math.log10);
  const scale = isLogarithmic
    ? { type: "log", range, dtick: range[1] - range[0] > 1.5 ? Math.ceil((range[1] - range[0]) / 4) : "D2" }
    : { type: "linear", ...UNIT_RANGE };
  // A logarithmic axis has no zero, so such bins wait at its edge.
  const placed = (value) => (isLogarithmic ? Math.max(value, ends[0]) : value);
  const traces = models.map((model, at) => {
    const { mean_score: scores, positive_rate: rates } = bins[at];
    const text = scores.map((score, bin) => `scored ${formatPercent(score)}, and ${formatPercent(rates[bin])} were positive`);
    return { ...modelTrace(model, scores.map(placed), rates.map(placed), "%{text}"), text, cliponaxis: false };
  });
  const empty = bins.flatMap((of) => of.mean_score.filter((_, bin) => of.positive_rate[bin] === 0).map(placed));
  if (isLogarithmic && empty.length) {
    const marker = { size: 9, symbol: "triangle-down", color: COLOURS.ink };
    const style = { mode: "markers", marker, hoverinfo: "skip", cliponaxis: false };
    traces.push({ x: empty, y: empty.map(() => ends[0]), name: "no positives", ...style });
  }
  plot("calibration-chart", withGuide(traces, ends, ends), {
    xaxis: axis("Mean score, in tenths of the rows", { ...PERCENT, ...scale }),
    yaxis: axis("Positive rate", { ...PERCENT, ...scale }),
  });
}
