// The look that all charts share.

// The style sheet has them, light and dark. Lines also differ in their dashes, and points in their shapes.
const COLOURS = {};
const COLOUR_NAMES = ["blue", "vermilion", "green", "purple", "orange", "sky", "grey", "ink", "muted", "card", "grid", "edge"];
const MODEL_COLOURS = ["blue", "orange", "green", "purple", "sky"];
const MODEL_DASHES = ["solid", "6px,3px", "dot", "dashdot"];
const PERCENT = { tickformat: ".4~p", hoverformat: ".3~p" };
const UNIT_RANGE = { range: [-0.02, 1.03] };

function readColours() {
  const style = getComputedStyle(document.documentElement);
  for (const name of COLOUR_NAMES) COLOURS[name] = style.getPropertyValue(`--${name}`).trim();
}

const translucent = (colour, opacity) => colour + Math.round(opacity * 255).toString(16).padStart(2, "0");

// Plotly reads tags and links in its texts, but shows entities as they are.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function modelLine(index) {
  return {
    color: COLOURS[MODEL_COLOURS[index % MODEL_COLOURS.length]],
    dash: MODEL_DASHES[index % MODEL_DASHES.length],
    width: 2,
  };
}

function guideLine(x, y, name) {
  const line = { color: COLOURS.grey, width: 1, dash: "dot" };
  return { x, y, name, line, mode: "lines", hoverinfo: "skip" };
}

function axis(title, options = {}) {
  const style = { gridcolor: COLOURS.grid, zeroline: false, automargin: true, fixedrange: true };
  return { ...(title && { title: { text: title, standoff: 8, font: { size: 12 } } }), ...style, ...options };
}

// Charts are shown or hidden at once and drawn afterwards, since each one's width depends on its neighbours.
const undrawn = new Map();

// With no traces the chart's figure is hidden. The layout may be a function of the chart's width.
function plot(id, traces, layout, onClick) {
  const target = byId(id);
  if (!target) return;
  target.closest("figure").hidden = traces.length === 0;
  if (traces.length) undrawn.set(target, { traces, layout, onClick });
}

function drawPlots() {
  for (const [target, { traces, layout, onClick }] of undrawn) {
    const shared = {
      width: target.clientWidth,
      height: target.clientHeight,
      margin: { l: 10, r: 14, t: 10, b: 10 },
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: COLOURS.muted },
      paper_bgcolor: COLOURS.card,
      plot_bgcolor: COLOURS.card,
      showlegend: false,
      hoverlabel: { bgcolor: COLOURS.card, bordercolor: COLOURS.edge, align: "left", font: { color: COLOURS.ink }, namelength: -1 },
      // Dragging would trap a finger that is scrolling the page.
      dragmode: false,
    };
    showLegend(target, traces);
    const escaped = traces.map((trace) => ({ ...trace, name: literal(trace.name ?? "") }));
    const own = typeof layout === "function" ? layout(shared.width) : layout;
    Plotly.react(target, escaped, { ...shared, ...own }, { displayModeBar: false });
    target.removeAllListeners("plotly_click");
    if (onClick) target.on("plotly_click", ({ points }) => onClick(points[0].pointIndex));
  }
  undrawn.clear();
}
