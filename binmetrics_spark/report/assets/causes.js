// The split of a change in the overall positive rate into mix and rates.

function setUpCauses(refresh) {
  byId("slicing-choice")?.addEventListener("change", (event) => refresh({ slicing: Number(event.target.value) }));
}

function showCauses(view) {
  if (!byId("time")) return;
  const grain = view.data.grains[view.grain];
  const ofModel = grain.causes.filter(({ model }) => (model ?? view.model) === view.model);
  const slicing = Math.min(view.slicing, ofModel.length - 1);
  const causes = view.segment === TOTAL ? ofModel[slicing] : undefined;
  byId("causes-message").textContent = causes?.messages[view.model] ?? "";
  if (!causes?.contributors.length) return plot("causes-chart", []);

  offer(byId("slicing-choice"), ofModel.map((of) => of.slicing), slicing);
  byId("causes-period").textContent = causes.period;
  byId("contributors").replaceChildren(...causes.contributors.map(tableRow));
  const bars = (effects, name, color) => ({
    type: "bar",
    x: periodPositions(grain),
    y: effects.map((effect) => effect && effect * 100),
    name,
    marker: { color },
  });
  const traces = [
    bars(causes.mix_effect, "mix of segments", COLOURS.orange),
    bars(causes.rate_effect, "rates within segments", COLOURS.blue),
  ];
  plot("causes-chart", traces, {
    barmode: "relative",
    hovermode: "x unified",
    xaxis: periodAxis(grain),
    yaxis: axis("Percentage points", { zeroline: true, zerolinecolor: COLOURS.grey, hoverformat: "+.3~r" }),
  });
}
