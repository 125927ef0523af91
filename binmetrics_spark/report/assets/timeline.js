// Series over time. Final values are solid, provisional ones hollow, estimates diamonds and projections triangles.

const DECIMAL = { hoverformat: ".3f" };
const WHOLE_RANGE = { range: [-0.04, 1.06] };
const SERIES_AXES = {
  positive_rate: PERCENT,
  roc_auc: DECIMAL,
  label_coverage: { ...PERCENT, ...WHOLE_RANGE },
  accuracy: PERCENT,
  precision: PERCENT,
  recall: PERCENT,
  calibration_ratio: { ...DECIMAL, rangemode: "tozero" },
  flagged_rate: PERCENT,
  score_psi: { hoverformat: ".3~r", tickformat: ".3~r", rangemode: "tozero" },
  rows: { hoverformat: ",.0f", rangemode: "tozero" },
};
const MOST_MARKED_PERIODS = 100;
const HOVER_LINE = /.{1,44}(\s+|$)|.{44}/gu;

function setUpTimeline(view, refresh) {
  const choice = byId("grain-choice");
  if (!choice) return;
  offer(choice, view.data.grains.map((grain) => grain.name));
  choice.addEventListener("change", () => refresh({ grain: Number(choice.value) }));
}

function showTimeline(view) {
  if (!byId("time")) return;
  const grain = view.data.grains[view.grain];
  const allSeries = view.charts.timelines[view.grain];
  // Logged decisions have no threshold that we know of.
  for (const note of all(".at-threshold")) {
    note.hidden = !view.charts.distribution;
    note.textContent = ` at threshold ${view.data.thresholds[view.model]}`;
  }
  for (const [name, scale] of Object.entries(SERIES_AXES)) {
    const [estimate, projection] = ["estimated", "projected"].map((kind) => allSeries[`${kind}_${name}`]);
    const traces = seriesTraces(periodPositions(grain), allSeries[name], estimate, projection, view.data.confidence);
    const yaxis = axis("", { ...scale, ...(!scale.range && !scale.rangemode && leastRange(allSeries[name])) });
    plot(`${name}-series`, traces, { xaxis: periodAxis(grain), yaxis, hovermode: "x unified" });
  }
}

// An axis that fitted a steady rate tightly would make it look like a change.
function leastRange(series) {
  const rate = series?.value.find((value) => value > 0 && value < 1);
  if (rate === undefined) return WHOLE_RANGE;
  const room = Math.min(rate, 1 - rate) / 8;
  return { autorangeoptions: { include: [rate - room, rate + room] } };
}

const periodPositions = (grain) => grain.periods.map(literal);

function periodAxis(grain) {
  const shared = { showgrid: false, ticks: "outside", tickcolor: "#c5ccd6", tickangle: 0, spikethickness: 1 };
  const [first, last] = [grain.periods[0], grain.periods.at(-1)].map(Date.parse);
  const day = 86400000;
  // Over a few days, a date axis would have ticks at hours.
  if (grain.areDates && last - first > 7 * day) {
    const margin = Math.max(0.6 * day, (last - first) / 100);
    const range = [first - margin, last + margin].map((time) => new Date(time).toISOString().slice(0, 19));
    const tickformat = last - first > 365 * day ? "%Y-%m-%d" : "%b %-d";
    return axis("", { ...shared, type: "date", range, tickformat, hoverformat: "%a %Y-%m-%d" });
  }
  const categoryarray = periodPositions(grain);
  const stride = Math.ceil(categoryarray.length / (grain.periods[0].length > 7 ? 3 : 6));
  const tickvals = categoryarray.filter((_, slot) => slot % stride === 0);
  return axis("", { ...shared, type: "category", categoryarray, tickvals, range: [-0.5, categoryarray.length - 0.5] });
}

function seriesTraces(x, series, estimate, projection, confidence) {
  const traces = [];
  if (series) {
    const [lower, upper] = ["expected_lower", "expected_upper"].map((end) =>
      x.map((_, slot) => series[end]?.[slot] ?? estimate?.[end]?.[slot] ?? null),
    );
    traces.push(...band(x, lower, upper, "expected range", COLOURS.grey));
    // Two bands would hide each other, so beside an expected range the intervals are whiskers.
    const asWhiskers = traces.length > 0 || x.length < 10;
    if (!asWhiskers) traces.push(...band(x, series.ci_lower, series.ci_upper, `${confidence} interval`, COLOURS.blue));
    traces.push(...measuredTraces(x, series, asWhiskers));
  }
  if (estimate) traces.push(estimateTrace(x, estimate, "estimated", "diamond", COLOURS.green));
  if (projection) traces.push(estimateTrace(x, projection, "projected", "triangle-up", COLOURS.orange));
  const alerts = [series, estimate, projection].flatMap((of) => (of?.alerts ?? []).map(([slot, text]) => [x[slot], of.value[slot], text]));
  if (alerts.length) traces.push(alertTrace(alerts));
  return traces;
}

// One closed shape for each run of periods, since a filled line would bridge the gaps.
function band(x, lower, upper, name, colour) {
  if (!upper || !lower?.some((end) => end !== null)) return [];
  const runs = [[]];
  x.forEach((_, slot) => (lower[slot] === null || upper[slot] === null ? runs.push([]) : runs.at(-1).push(slot)));
  const outline = (top, bottom) =>
    runs.filter((run) => run.length).flatMap((run) => [...run.map((slot) => top[slot]), ...run.map((slot) => bottom[slot]).reverse(), null]);
  // A run of one period has no area, and is seen by its outline.
  const line = { color: translucent(colour, 0.2), width: runs.some((run) => run.length > 1) ? 0 : 14 };
  const fill = { fill: "toself", fillcolor: translucent(colour, 0.2) };
  return [{ x: outline(x, x), y: outline(upper, lower), name, mode: "lines", line, hoverinfo: "skip", legendrank: 1, ...fill }];
}

function whiskers({ value, ci_lower, ci_upper }, colour) {
  if (!ci_lower || !ci_upper) return { visible: false };
  const reach = (ends) => ends.map((end, slot) => (end === null ? 0 : Math.abs(end - value[slot])));
  return { array: reach(ci_upper), arrayminus: reach(ci_lower), color: translucent(colour, 0.45), thickness: 1, width: 0 };
}

function measuredTraces(x, series, withWhiskers) {
  const provisional = new Set(series.provisional);
  const short = new Set(series.short);
  const kindOf = (slot) => (provisional.has(slot) ? "provisional" : short.has(slot) ? "short window" : "measured");
  const part = (name) => ({
    x,
    name,
    y: series.value.map((value, slot) => (kindOf(slot) === name ? value : null)),
    error_y: withWhiskers ? whiskers(series, COLOURS.blue) : { visible: false },
    mode: "lines+markers",
  });
  const hollow = (name, symbol) => ({
    ...part(name),
    line: { color: COLOURS.blue, width: 1, dash: "dot" },
    marker: { size: 8, symbol, color: HOLLOW, line: { color: COLOURS.blue, width: 1.5 } },
  });
  const size = x.length > MOST_MARKED_PERIODS ? 2 : 5;
  const traces = [
    { ...part("measured"), line: { color: COLOURS.blue, width: 1.8 }, marker: { size } },
    hollow("provisional", "circle"),
    hollow("short window", "square"),
  ];
  return traces.filter(({ y }) => y.some((value) => value !== null));
}

function estimateTrace(x, estimate, name, symbol, colour) {
  return {
    x,
    y: estimate.value,
    error_y: whiskers(estimate, colour),
    name,
    mode: "lines+markers",
    line: { color: colour, width: 1, dash: "dash" },
    marker: { size: 8, symbol, color: colour },
  };
}

function alertTrace(alerts) {
  const wrapped = (text) => text.match(HOVER_LINE).map(literal).join("<br>");
  return {
    x: alerts.map(([x]) => x),
    y: alerts.map(([, y]) => y),
    text: alerts.map(([, , text]) => wrapped(text)),
    name: "alert",
    mode: "markers",
    marker: { size: 15, symbol: "circle-open", color: COLOURS.vermilion, line: { width: 2.5 } },
    hovertemplate: "%{text}<extra></extra>",
    cliponaxis: false,
  };
}
