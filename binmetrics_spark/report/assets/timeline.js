// The charts over time, and the choice of a grain and a period.

const WHOLE_RANGE = { range: [-0.04, 1.06] };
const SHARE = { format: formatPercent, scale: PERCENT };
const SERIES = {
  positive_rate: SHARE,
  roc_auc: { format: formatDecimal, scale: {} },
  label_coverage: { ...SHARE, scale: { ...PERCENT, ...WHOLE_RANGE } },
  accuracy: SHARE,
  precision: SHARE,
  recall: SHARE,
  calibration_ratio: { format: formatDecimal, scale: { rangemode: "tozero" } },
  flagged_rate: SHARE,
  score_psi: { format: formatDecimal, scale: { tickformat: ".3~r", rangemode: "tozero" } },
  rows: { format: formatCount, scale: { rangemode: "tozero" } },
};

function setUpTimeline(view, choose) {
  if (!byId("time")) return;
  offer(byId("grain-choice"), view.data.grains.map((grain) => grain.name));
  byId("grain-choice").addEventListener("change", (event) => choose({ grain: Number(event.target.value), period: null }));
  byId("period-choice").addEventListener("change", (event) => choose({ period: Number(event.target.value) }));
}

// Until the reader chooses: the newest period with an alert, or else with an explanation.
function shownPeriod(view) {
  const grain = view.data.grains[view.grain];
  const alerted = alertsOf(view.charts.timelines[view.grain]).map(({ slot }) => slot);
  const explained = Object.keys(grain.causes[view.model].explained).map(Number);
  return view.period ?? Math.max(...[alerted, explained, [grain.periods.length - 1]].find((slots) => slots.length));
}

function showTimeline(view, choose) {
  if (!byId("time")) return;
  const [grain, period] = [view.data.grains[view.grain], shownPeriod(view)];
  byId("grain-choice").value = view.grain;
  if (grain !== view.offeredGrain) offer(byId("period-choice"), (view.offeredGrain = grain).periods);
  byId("period-choice").value = period;
  // Logged decisions have no threshold that we know of.
  for (const note of all(".at-threshold")) {
    note.hidden = !view.charts.distribution;
    note.textContent = ` at threshold ${view.data.thresholds[view.model]}`;
  }
  for (const [name, { format, scale }] of Object.entries(SERIES)) {
    const parts = partsOf(view.charts.timelines[view.grain], name);
    const traces = seriesTraces(periodPositions(grain), parts, format, view.data);
    const yaxis = axis("", { ...scale, ...(!scale.range && !scale.rangemode && leastRange(parts.measured)) });
    const layout = (width) => ({ ...periodLayout(grain, period, width), yaxis });
    plot(`${name}-series`, traces, layout, (slot) => choose({ period: slot }));
    say(byId(`${name}-alerts`), ...alertsOf(parts).filter(({ slot }) => slot === period).map(({ text }) => `${text}.`));
  }
}

// An axis that fitted a steady rate tightly would make it look like a change.
function leastRange(series) {
  const rate = series?.value.find((value) => value > 0 && value < 1);
  if (rate === undefined) return WHOLE_RANGE;
  const room = Math.min(rate, 1 - rate) / 8;
  return { autorangeoptions: { include: [rate - room, rate + room] } };
}
