// ROC and precision-recall curves, for the explorer and for the overlay of models.

const hasRoc = (points) => points.recall[0] !== null && points.fpr[0] !== null;
const hasPrecisionRecall = (points) => points.recall[0] !== null;

function curveName(name, metric, charts) {
  const quoted = charts.metrics[metric];
  const title = { roc_auc: "AUC", average_precision: "AP" }[metric];
  return [name, quoted && `${title} ${quoted.text}`, quoted && charts.isProvisional && "provisional"].filter(Boolean).join(", ");
}

function rocTrace(charts, name, line) {
  const { fpr, recall } = charts.explorer;
  return {
    x: [...fpr, 0],
    y: [...recall, 0],
    name: curveName(name, "roc_auc", charts),
    mode: "lines",
    line,
    hovertemplate: "recall %{y}<br>false positive rate %{x}<extra></extra>",
  };
}

function precisionRecallTrace(charts, name, line) {
  return {
    x: charts.explorer.recall,
    y: charts.explorer.precision,
    name: curveName(name, "average_precision", charts),
    mode: "lines",
    // In steps, as average precision sums them: a straight line would promise what no threshold gives.
    line: { ...line, shape: "hv" },
    hovertemplate: "precision %{y}<br>recall %{x}<extra></extra>",
  };
}

// The power of ten at which a logarithmic axis starts.
function lowestDecade(rates) {
  return Math.floor(Math.log10(Math.min(0.01, ...rates.filter((rate) => rate > 0))));
}

function rocLayout(isLogarithmic, decade) {
  const scale = isLogarithmic
    ? { type: "log", range: [decade - 0.1, 0.1], dtick: Math.ceil(-decade / 4), tickangle: 0 }
    : { type: "linear", ...UNIT_RANGE };
  return {
    xaxis: axis("False positive rate", { ...PERCENT, ...scale }),
    yaxis: axis("Recall", { ...PERCENT, ...UNIT_RANGE }),
  };
}

// In many steps, since a logarithmic axis bends it.
function chanceLine(decade) {
  const rates = Array.from({ length: 61 }, (_, step) => 10 ** (decade * (1 - step / 60)));
  return guideLine(rates, rates, "guessing");
}

function precisionRecallLayout() {
  return {
    xaxis: axis("Recall", { ...PERCENT, ...UNIT_RANGE }),
    yaxis: axis("Precision", { ...PERCENT, ...UNIT_RANGE }),
  };
}

function positiveRateLine(charts) {
  const rate = charts.metrics.positive_rate.value;
  return guideLine([0, 1], [rate, rate], "guessing");
}
