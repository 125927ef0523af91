// The look that all charts share.

// Okabe and Ito's palette. Lines also differ in their dashes, and points in their shapes.
const COLOURS = {
  blue: "#0072b2",
  vermilion: "#d55e00",
  green: "#009e73",
  purple: "#cc79a7",
  orange: "#e69f00",
  sky: "#56b4e9",
  grey: "#8a94a3",
  ink: "#1c2430",
};
const MODEL_COLOURS = [COLOURS.blue, COLOURS.orange, COLOURS.green, COLOURS.purple, COLOURS.sky];
const MODEL_DASHES = ["solid", "6px,3px", "dot", "dashdot"];
const HOLLOW = "#fff";
const PERCENT = { tickformat: ".4~p", hoverformat: ".3~p" };
const UNIT_RANGE = { range: [-0.02, 1.03] };

const translucent = (colour, opacity) => colour + Math.round(opacity * 255).toString(16).padStart(2, "0");

// Plotly reads tags and links in its texts, but shows entities as they are.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function modelLine(index) {
  return {
    color: MODEL_COLOURS[index % MODEL_COLOURS.length],
    dash: MODEL_DASHES[index % MODEL_DASHES.length],
    width: 2,
  };
}

function guideLine(x, y, name) {
  const line = { color: COLOURS.grey, width: 1, dash: "dot" };
  return { x, y, name, line, mode: "lines", hoverinfo: "skip" };
}

function axis(title, options = {}) {
  const style = { gridcolor: "#edf0f4", zeroline: false, automargin: true, fixedrange: true };
  return { ...(title && { title: { text: title, standoff: 8, font: { size: 12 } } }), ...style, ...options };
}

// Charts are shown or hidden at once and drawn afterwards, since each one's width depends on its neighbours.
const undrawn = new Map();

// With no traces the chart's figure is hidden.
function plot(id, traces, layout) {
  const target = byId(id);
  if (!target) return;
  target.closest("figure").hidden = traces.length === 0;
  if (traces.length) undrawn.set(target, { traces, layout });
}

function drawPlots() {
  for (const [target, { traces, layout }] of undrawn) {
    const shared = {
      width: target.clientWidth,
      height: target.clientHeight,
      margin: { l: 10, r: 14, t: 10, b: 10 },
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#5b6675" },
      showlegend: false,
      hoverlabel: { bgcolor: "#fff", font: { color: COLOURS.ink }, namelength: -1 },
      // Dragging would trap a finger that is scrolling the page.
      dragmode: false,
    };
    showLegend(target, traces);
    const escaped = traces.map((trace) => ({ ...trace, name: literal(trace.name ?? "") }));
    Plotly.react(target, escaped, { ...shared, ...layout }, { displayModeBar: false });
  }
  undrawn.clear();
}
