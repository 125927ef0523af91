// The N x N matrix of a column of logged decisions, or of the likeliest class.

const DARKEST_CELL = 0.5; // keeps the text readable

function showMatrix(view) {
  const section = byId("matrix");
  if (!section) return;
  // The head of all classes together comes last.
  const models = view.modelsWith("matrix", view.data.heads.at(-1));
  const shown = models.find(({ index }) => index === view.model) ?? models[0];
  const { matrix, isProvisional } = shown?.charts ?? {};
  section.hidden = !matrix;
  if (!matrix) return;
  say(byId("matrix-caveat"), models.length > 1 && `This is ${shown.name}.`, isProvisional && PROVISIONAL);
  const headings = ["Actual \\ predicted", ...matrix.classes].map((name) => element("th", name));
  const rows = matrix.counts.map((counts, actual) => {
    const cells = counts.map((count, predicted) => {
      const share = matrix.shares[actual][predicted];
      const cell = element("td", element("b", formatCount(count)), element("small", formatPercent(share)));
      const colour = actual === predicted ? COLOURS.blue : COLOURS.vermilion;
      cell.style.background = translucent(colour, DARKEST_CELL * Math.sqrt(share ?? 0));
      return cell;
    });
    return element("tr", element("th", matrix.classes[actual]), ...cells);
  });
  byId("class-matrix").replaceChildren(element("thead", element("tr", ...headings)), element("tbody", ...rows));
  byId("classes-left-out").hidden = !matrix.classes_left_out;
  byId("classes-left-out").textContent = `${matrix.classes_left_out} smaller classes are in the class_confusion table.`;
}
