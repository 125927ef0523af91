// ROC, precision-recall and DET curves, for the explorer and for the overlay of models.

const hasRoc = ({ charts }) => charts.explorer.recall[0] !== null && charts.explorer.fpr[0] !== null;
const hasPrecisionRecall = ({ charts }) => charts.explorer.recall[0] !== null;

function showModels(view) {
  const scored = view.modelsWith("explorer");
  plotRoc("models-roc-chart", scored.filter(hasRoc), view.isLogFpr);
  plotPrecisionRecall("models-pr-chart", scored.filter(hasPrecisionRecall));
}

// The explorer gives one model, and the step to mark on its curve.
function plotRoc(id, models, isLogarithmic, step) {
  if (!models.length) return plot(id, []);
  const decade = lowestDecade(models.flatMap(({ charts }) => charts.explorer.fpr));
  const traces = [...models.map(rocTrace), chanceLine(decade)];
  if (step !== undefined) {
    const { fpr, recall } = models[0].charts.explorer;
    // A logarithmic axis has no zero, so the point waits at its edge.
    traces.push(chosenPoint(isLogarithmic ? Math.max(fpr[step], 10 ** decade) : fpr[step], recall[step]));
  }
  const scale = isLogarithmic ? logScale(decade) : { type: "linear", ...UNIT_RANGE };
  plot(id, traces, {
    xaxis: axis("False positive rate", { ...PERCENT, ...scale }),
    yaxis: axis("Recall", { ...PERCENT, ...UNIT_RANGE }),
  });
}

function plotPrecisionRecall(id, models, step) {
  if (!models.length) return plot(id, []);
  const traces = models.map(precisionRecallTrace);
  if (step !== undefined) {
    const { explorer, metrics } = models[0].charts;
    const rate = metrics.positive_rate.value;
    traces.push(guideLine([0, 1], [rate, rate], "guessing"), chosenPoint(explorer.recall[step], explorer.precision[step]));
  }
  plot(id, traces, {
    xaxis: axis("Recall", { ...PERCENT, ...UNIT_RANGE }),
    yaxis: axis("Precision", { ...PERCENT, ...UNIT_RANGE }),
  });
}

// Logarithmic axes have no place for a step without errors of one kind.
function plotDet(id, charts, step) {
  const { fpr = [], fn, tp } = charts?.explorer ?? {};
  const fnr = fpr.map((_, at) => fn[at] / (fn[at] + tp[at]));
  const drawn = [...fpr.keys()].filter((at) => fpr[at] > 0 && fnr[at] > 0);
  if (drawn.length < 2) return plot(id, []);
  const [x, y] = [fpr, fnr].map((rates) => drawn.map((at) => rates[at]));
  const hovertemplate = "false negative rate %{y}<br>false positive rate %{x}<extra></extra>";
  const traces = [{ x, y, mode: "lines", line: modelLine(0), hovertemplate }];
  const equal = charts.metrics.equal_error_rate;
  if (equal?.value) {
    const marker = { size: 10, symbol: "diamond", color: COLOURS.vermilion };
    traces.push({ x: [equal.value], y: [equal.value], name: `equal error rate ${equal.text}`, mode: "markers", marker, hoverinfo: "skip" });
  }
  const [left, bottom] = [x, y].map(lowestDecade);
  traces.push(chosenPoint(Math.max(fpr[step], 10 ** left), Math.max(fnr[step], 10 ** bottom)));
  plot(id, traces, {
    xaxis: axis("False positive rate", { ...PERCENT, ...logScale(left) }),
    yaxis: axis("False negative rate", { ...PERCENT, ...logScale(bottom) }),
  });
}

const logScale = (decade) => ({ type: "log", range: [decade - 0.1, 0.1], dtick: Math.ceil(-decade / 4), tickangle: 0 });

function curveName(name, metric, charts) {
  const quoted = charts.metrics[metric];
  const title = { roc_auc: "AUC", average_precision: "AP" }[metric];
  return [name, quoted && `${title} ${quoted.text}`, quoted && charts.isProvisional && "provisional"].filter(Boolean).join(", ");
}

function rocTrace({ charts, name, index }) {
  const { fpr, recall } = charts.explorer;
  return {
    x: [...fpr, 0],
    y: [...recall, 0],
    name: curveName(name, "roc_auc", charts),
    mode: "lines",
    line: modelLine(index),
    hovertemplate: "recall %{y}<br>false positive rate %{x}<extra></extra>",
  };
}

function precisionRecallTrace({ charts, name, index }) {
  return {
    x: charts.explorer.recall,
    y: charts.explorer.precision,
    name: curveName(name, "average_precision", charts),
    mode: "lines",
    // In steps, as average precision sums them: a straight line would promise what no threshold gives.
    line: { ...modelLine(index), shape: "hv" },
    hovertemplate: "precision %{y}<br>recall %{x}<extra></extra>",
  };
}

// The power of ten at which a logarithmic axis starts.
function lowestDecade(rates) {
  return Math.floor(Math.log10(Math.min(0.01, ...rates.filter((rate) => rate > 0))));
}

// In many steps, since a logarithmic axis bends it.
function chanceLine(decade) {
  const rates = Array.from({ length: 61 }, (_, step) => 10 ** (decade * (1 - step / 60)));
  return guideLine(rates, rates, "guessing");
}

function chosenPoint(x, y) {
  const marker = { size: 12, color: COLOURS.ink, line: { color: COLOURS.card, width: 2 } };
  return { x: [x], y: [y], marker, mode: "markers", hoverinfo: "skip", cliponaxis: false };
}
