// The search, and the chosen series. Only the part that holds it is unpacked.

const LISTED_MATCHES = 50;

const recentPeriods = (index, series) =>
  Math.max(4 * (series.periods?.length ?? 0), Math.min(2 * index.season, 110), 48);

const adjustmentReasons = (series) => [...new Set(series.adjustment_reason?.filter(Boolean))];

function seriesChart(index, name, series, whole) {
  const periods = series.periods ?? [];
  const recent = recentPeriods(index, series);
  const history = (series.values ?? []).map((value, place) => [series.start + place, value]).slice(whole ? 0 : -recent);
  const along = (...columns) => periods.map((at, place) => [at, ...columns.map((column) => column?.[place] ?? null)]);
  const color = "var(--accent)";
  return chart({
    title: `History and forecast of ${name}`,
    height: 270,
    xLabel: (at) => index.labels[at - index.first],
    divider: periods[0] - 0.5,
    layers: [
      { name: "80% band", kind: "band", color, opacity: 0.16, points: along(series.low, series.high) },
      { name: "50% band", kind: "band", color, opacity: 0.26, points: along(series.innerLow, series.innerHigh) },
      ...(adjustmentReasons(series).length
        ? [{ name: "Before adjustments", color: "var(--muted)", width: 1.5, points: along(series.statistical) }]
        : []),
      { name: "Baseline demand", color: "var(--c1)", dashed: true, width: 1.5, points: along(series.baseline) },
      { name: "Forecast", color, dots: periods.length <= 18, points: along(series.point) },
      { name: "Actual", color: "var(--ink)", width: 1.5, points: history },
    ],
  });
}

function seriesFacts(index, series) {
  if (!series.reasons) return note("This series has no current forecast.");
  const scores = [
    series.demand_class && `Pattern: ${series.demand_class}.`,
    series.mase != null &&
      `Backtest MASE ${series.mase.toFixed(2)}${
        series.naive_mase == null ? "" : `, against ${series.naive_mase.toFixed(2)} for the baseline`
      }.`,
    series.wape != null && `WAPE ${percent(series.wape)}.`,
    series.note,
  ];
  const reason = ({ method, leads, reason }) =>
    html("p", {}, "Method: ", html("b", {}, index.texts[method]), leads ? ` at ${leads}. ` : ". ", index.texts[reason]);
  const rest = series.reasons.slice(2);
  return [
    adjustmentReasons(series).map((why) => html("p", {}, html("b", {}, "Adjusted: "), why)),
    series.reasons.slice(0, 2).map(reason),
    rest.length > 0 && html("details", {}, html("summary", {}, "The methods at longer leads"), rest.map(reason)),
    scores.some(Boolean) && note(scores.filter(Boolean).join(" ")),
  ];
}

function seriesTables(index, series) {
  const folded = (title, content) => html("details", {}, html("summary", {}, title), content);
  const rows = (series.periods ?? []).map((at, place) => [
    index.labels[at - index.first],
    ...[series.point, series.low, series.high].map((column) => number(column[place])),
    ...(series.baseline ? [series.baseline[place], ...(series.uplifts[place] ?? [])].map((each) => number(each)) : []),
  ]);
  const parts = series.baseline ? ["Baseline demand", ...index.covariates.map((name) => `Uplift: ${name}`)] : [];
  const rivals = (series.rivals ?? [])
    .map((method, place) => [index.texts[method], series.rivalScores[place]])
    .filter(([, score]) => score != null)
    .sort((a, b) => a[1] - b[1]);
  return [
    rows.length > 0 &&
      folded("The forecast in numbers", table(["Period", "Forecast", "Low 80%", "High 80%", ...parts], rows)),
    rivals.length > 0 &&
      folded(
        "Every method on this series",
        table(
          ["Method", "Backtest MASE"],
          rivals.map(([method, score]) => [method, score.toFixed(2)]),
        ),
      ),
  ];
}

async function showSeries() {
  const [head, ...parts] = document.querySelectorAll(".series-part");
  const index = await unpack(head);
  const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
  const keys = index.names.map(plain);
  let chosen = null;
  let whole = false;

  async function choose(place) {
    chosen = place;
    for (const button of byId("matches").children) button.setAttribute("aria-current", button.value === `${place}`);
    const row = index.rows[place];
    const series = (await unpack(parts[Math.floor(row / index.part)])).series[row % index.part];
    if (chosen !== place) return;
    const name = index.names[place];
    const holder = html("div", {}, seriesChart(index, name, series, whole));
    const toggle = (event) => {
      whole = event.target.checked;
      holder.replaceChildren(seriesChart(index, name, series, whole));
    };
    const box = html("input", { type: "checkbox", checked: whole ? "" : null, onchange: toggle });
    const longer =
      series.values?.length > recentPeriods(index, series) && html("label", { class: "muted" }, box, " Longer history");
    show("chosen", () => [
      html("div", { class: "title" }, html("h3", {}, name), longer),
      holder,
      seriesFacts(index, series),
      seriesTables(index, series),
    ]);
  }

  function search() {
    const query = plain(byId("search").value.trim());
    const words = query.split(/\s+/);
    const [exact, partial] = [[], []];
    keys.forEach((key, place) => {
      if (words.every((word) => key.includes(word))) (key === query ? exact : partial).push(place);
    });
    const found = exact.concat(partial);
    const listed = found.slice(0, LISTED_MATCHES);
    const button = (place) => html("button", { value: place, onclick: () => choose(place) }, index.names[place]);
    show("matches", () => listed.map(button));
    const more = found.length > listed.length ? `, first ${listed.length} listed` : "";
    byId("found").textContent = found.length ? `${number(found.length)} series${more}` : "No series matches.";
    return found.length ? choose(found[0]) : null;
  }

  byId("search").addEventListener("input", search);
  byId("finder").addEventListener("keydown", (event) => {
    const from = event.target;
    const below = from === byId("search") ? byId("matches").firstChild : from.nextSibling;
    const target = { ArrowDown: below, ArrowUp: from.matches("button") && (from.previousSibling ?? byId("search")) }[
      event.key
    ];
    if (!target) return;
    event.preventDefault();
    target.focus();
    target.click();
  });
  byId("finder").hidden = keys.length < 2;
  await search();
}
