// What the reader has chosen, and redrawing the page when that changes.

const TOTAL = 0;
const RARE = 0.02; // at a lower positive rate, all useful thresholds hug the ROC curve's left edge

const view = {
  data: JSON.parse(byId("chart-data").textContent),
  model: 0,
  segment: TOTAL,
  grain: 0,
  slicing: 0,
  isLogFpr: false,
  get charts() {
    return this.data.segments[this.segment].models[this.model];
  },
  modelsWith(chart) {
    return this.data.segments[this.segment].models
      .map((charts, index) => ({ charts, index, name: this.data.models[index] }))
      .filter(({ charts }) => charts[chart]);
  },
};

function refresh(changes = {}) {
  Object.assign(view, changes);
  showChoices();
  for (const show of [showExplorer, showModels, showQuality, showMatrix, showTimeline, showCauses, showSegmentTable]) {
    show(view);
  }
  drawPlots();
}

function showChoices() {
  const model = view.data.models.length > 1 ? view.data.models[view.model] : "";
  const segment = view.segment === TOTAL ? "" : view.data.segments[view.segment].title;
  const captions = { showing: [model, segment].filter(Boolean).join(", "), "showing-model": model, "showing-segment": segment };
  for (const [kind, text] of Object.entries(captions)) {
    for (const caption of all(`.${kind}`)) caption.textContent = text;
  }
  byId("model-choice").value = view.model;
  byId("segment-choice").value = view.segment;
  for (const box of all(".log-fpr")) box.checked = view.isLogFpr;
}

function setUpChoices() {
  offer(byId("model-choice"), view.data.models);
  offer(byId("segment-choice"), view.data.segments.map((segment) => segment.title));
  for (const kind of ["model", "segment"]) {
    byId(`${kind}-choice`).addEventListener("change", (event) => refresh({ [kind]: Number(event.target.value) }));
  }
  for (const box of all(".log-fpr")) box.addEventListener("change", () => refresh({ isLogFpr: box.checked }));
  for (const button of all("[data-segment]")) {
    button.addEventListener("click", () => {
      refresh({ segment: Number(button.dataset.segment), model: Number(button.dataset.model ?? view.model) });
      const charted = all("#choices ~ section:not([hidden])");
      (charted.find((section) => section.id === button.dataset.target) ?? charted[0]).scrollIntoView();
    });
  }
}

function redrawOnNewWidth() {
  const page = document.querySelector("main");
  let width = page.clientWidth;
  new ResizeObserver(() => {
    if (page.clientWidth === width) return;
    width = page.clientWidth;
    requestAnimationFrame(() => refresh());
  }).observe(page);
}

setUpChoices();
setUpExplorer(view);
setUpTimeline(view, refresh);
setUpCauses(refresh);
setUpSegmentTables();
refresh({ isLogFpr: view.charts.metrics?.positive_rate?.value < RARE });
redrawOnNewWidth();
