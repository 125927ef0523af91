// Every model's curves on one pair of charts.

function showModels(view) {
  const scored = view.modelsWith("explorer");
  const withRoc = scored.filter(({ charts }) => hasRoc(charts.explorer));
  const decade = lowestDecade(withRoc.flatMap(({ charts }) => charts.explorer.fpr));
  const rocs = withRoc.map(({ charts, name, index }) => rocTrace(charts, name, modelLine(index)));
  plot("models-roc-chart", rocs.length ? [...rocs, chanceLine(decade)] : [], rocLayout(view.isLogFpr, decade));

  const curves = scored
    .filter(({ charts }) => hasPrecisionRecall(charts.explorer))
    .map(({ charts, name, index }) => precisionRecallTrace(charts, name, modelLine(index)));
  plot("models-pr-chart", curves, precisionRecallLayout());
}
