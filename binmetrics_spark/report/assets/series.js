// One series over time. Final values are solid, provisional ones hollow, estimates diamonds and projections triangles.

const MOST_MARKED_PERIODS = 100;
const HOVER_LINE = /.{1,44}(\s+|$)|.{44}/gu;
const HOLLOW_KINDS = {
  provisional: { slots: "provisional", symbol: "circle" },
  "short window": { slots: "short", symbol: "square" },
  "partial period": { slots: "partial", symbol: "square" },
};
const STAND_INS = {
  estimated: { symbol: "diamond", colour: "green" },
  projected: { symbol: "triangle-up", colour: "orange" },
  early: { symbol: "triangle-up", colour: "orange" },
};

// What was measured, estimated and projected of one metric.
function partsOf(allSeries, name) {
  const parts = { measured: allSeries[name] };
  for (const kind of Object.keys(STAND_INS)) parts[kind] = allSeries[`${kind}_${name}`];
  return Object.fromEntries(Object.entries(parts).filter(([, series]) => series));
}

function alertsOf(parts) {
  return Object.values(parts).flatMap(({ alerts = [], value }) => alerts.map(([slot, text]) => ({ slot, text, y: value[slot] })));
}

const expectedEnd = (parts, end, slot) => parts.measured?.[end]?.[slot] ?? parts.estimated?.[end]?.[slot] ?? null;

function kindOf(series, slot) {
  return Object.keys(HOLLOW_KINDS).find((kind) => series[HOLLOW_KINDS[kind].slots]?.includes(slot)) ?? "measured";
}

function seriesTraces(x, parts, format, { confidence, olderMonitor }) {
  const traces = [];
  const series = parts.measured;
  if (series) {
    const [lower, upper] = ["expected_lower", "expected_upper"].map((end) => x.map((_, slot) => expectedEnd(parts, end, slot)));
    traces.push(...band(x, lower, upper, "expected range", COLOURS.grey));
    // Two bands would hide each other, so beside an expected range the intervals are whiskers.
    const asWhiskers = traces.length > 0 || x.length < 10;
    if (!asWhiskers) traces.push(...band(x, series.ci_lower, series.ci_upper, `${confidence} interval`, COLOURS.blue));
    traces.push(...measuredTraces(x, series, asWhiskers));
  }
  for (const kind of Object.keys(STAND_INS)) {
    if (parts[kind]) traces.push(standInTrace(x, parts[kind], kind));
  }
  const alerts = alertsOf(parts);
  if (alerts.length) traces.push(alertTrace(x, alerts, olderMonitor));
  return traces.length ? [...traces, readoutTrace(x, parts, alerts, format)] : [];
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
  const part = (name) => ({
    x,
    name,
    y: series.value.map((value, slot) => (kindOf(series, slot) === name ? value : null)),
    error_y: withWhiskers ? whiskers(series, COLOURS.blue) : { visible: false },
    mode: "lines+markers",
    hoverinfo: "skip",
  });
  const hollow = ([name, { symbol }]) => ({
    ...part(name),
    line: { color: COLOURS.blue, width: 1, dash: "dot" },
    marker: { size: 8, symbol, color: COLOURS.card, line: { color: COLOURS.blue, width: 1.5 } },
  });
  const final = part("measured");
  // Between two gaps there is no line, and only the marker shows the value.
  const isAlone = (slot) => (final.y[slot - 1] ?? final.y[slot + 1] ?? null) === null;
  const size = x.map((_, slot) => (x.length > MOST_MARKED_PERIODS && !isAlone(slot) ? 2 : 5));
  const traces = [
    { ...final, line: { color: COLOURS.blue, width: 1.8 }, marker: { size, opacity: 1, line: { width: 0 } } },
    ...Object.entries(HOLLOW_KINDS).map(hollow),
  ];
  return traces.filter(({ y }) => y.some((value) => value !== null));
}

function standInTrace(x, series, name) {
  const color = COLOURS[STAND_INS[name].colour];
  return {
    x,
    y: series.value,
    error_y: whiskers(series, color),
    name,
    mode: "lines+markers",
    line: { color, width: 1, dash: "dash" },
    marker: { size: 8, symbol: STAND_INS[name].symbol, color },
    hoverinfo: "skip",
  };
}

function alertTrace(x, alerts, areOlder) {
  return {
    x: alerts.map(({ slot }) => x[slot]),
    y: alerts.map(({ y }) => y),
    name: areOlder ? "older alert" : "alert",
    mode: "markers",
    marker: { size: 15, symbol: "circle-open", color: areOlder ? COLOURS.grey : COLOURS.vermilion, line: { width: 2.5 } },
    hoverinfo: "skip",
    cliponaxis: false,
  };
}

// The one trace that answers the pointer. Each of the others would bring its nearest point, of whichever period.
function readoutTrace(x, parts, alerts, format) {
  const known = (slot) => Object.entries(parts).filter(([, { value }]) => value[slot] !== null);
  const lines = (slot) => {
    const values = known(slot).map(([kind, series]) => {
      const interval = formatRange(format, series.ci_lower?.[slot], series.ci_upper?.[slot]);
      return `${kind === "measured" ? kindOf(series, slot) : kind} ${format(series.value[slot])}${interval && ` (${interval})`}`;
    });
    const expected = formatRange(format, expectedEnd(parts, "expected_lower", slot), expectedEnd(parts, "expected_upper", slot));
    const sentences = alerts.filter((alert) => alert.slot === slot).flatMap(({ text }) => text.match(HOVER_LINE));
    return [...(values.length ? values : ["no value"]), expected && `expected range ${expected}`, ...sentences].filter(Boolean);
  };
  const anyValue = Object.values(parts)[0].value.find((value) => value !== null);
  return {
    x,
    y: x.map((_, slot) => known(slot)[0]?.[1].value[slot] ?? anyValue),
    text: x.map((_, slot) => lines(slot).map(literal).join("<br>")),
    mode: "markers",
    marker: { opacity: 0 },
    hovertemplate: "%{text}<extra></extra>",
  };
}
