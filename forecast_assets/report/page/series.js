// The search, and the chosen series. Only the part that holds it is unpacked.

const LISTED_MATCHES = 50;
const unfolded = new Set(); // the titles of the folds that the reader has opened, on any series

function folded(title, ...content) {
  const ontoggle = ({ target }) => (target.open ? unfolded.add(title) : unfolded.delete(title));
  return html("details", { open: unfolded.has(title) ? "" : null, ontoggle }, html("summary", {}, title), content);
}

/** A forecast far below one unit is 0, unless the series itself is measured in fractions. */
function withoutDust(series) {
  const largest = Math.max(0, ...(series.values ?? []).map(Math.abs));
  if (largest > 0 && largest < 1) return series;
  const swept = (value) => (value && Math.abs(value) < 0.005 ? 0 : value);
  for (const name of ["point", "low", "high", "innerLow", "innerHigh", "statistical", "baseline"]) {
    series[name] &&= series[name].map(swept);
  }
  return series;
}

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
    series.wape != null && `Backtest WAPE ${percent(series.wape)}.`,
    series.bias != null && `Bias ${series.bias > 0 ? "+" : ""}${percent(series.bias)}.`,
    series.mase != null &&
      `MASE ${series.mase.toFixed(2)}${
        series.baseline_mase == null ? "" : `, against ${series.baseline_mase.toFixed(2)} for the baseline method`
      }.`,
    series.note,
  ];
  const reason = ({ method, leads, reason }) =>
    html("p", {}, "Method: ", html("b", {}, index.texts[method]), leads ? ` at ${leads}. ` : ". ", index.texts[reason]);
  const rest = series.reasons.slice(2);
  return [
    adjustmentReasons(series).map((why) => html("p", {}, html("b", {}, "Adjusted: "), why)),
    series.reasons.slice(0, 2).map(reason),
    rest.length > 0 && folded("The methods at longer leads", rest.map(reason)),
    scores.some(Boolean) && note(scores.filter(Boolean).join(" ")),
  ];
}

function seriesTables(index, series) {
  const rows = (series.periods ?? []).map((at, place) => [
    index.labels[at - index.first],
    ...[series.point, series.low, series.high].map((column) => number(column[place])),
    ...(series.baseline ? [series.baseline[place], ...(series.uplifts[place] ?? [])].map((each) => number(each)) : []),
  ]);
  const parts = series.baseline ? ["Baseline demand", ...index.covariates.map((name) => `Uplift: ${name}`)] : [];
  const rivals = (series.rivals ?? [])
    .map((method, place) => ({ method, score: series.rivalScores[place], cases: series.rivalCases[place] }))
    .filter(({ score }) => score != null);
  rivals.sort(fewCasesLast(rivals, (a, b) => a.score - b.score));
  return [
    rows.length > 0 &&
      folded("The forecast in numbers", table(["Period", "Forecast", "Low 80%", "High 80%", ...parts], rows)),
    rivals.length > 0 &&
      folded(
        "Every method on this series",
        table(
          ["Method", "Backtest MASE", "Cases"],
          rivals.map(({ method, score, cases }) => [index.texts[method], score.toFixed(2), number(cases)]),
        ),
        note(FEW_CASES),
      ),
  ];
}

function openSeries(name) {
  byId("search").value = name;
  byId("search").dispatchEvent(new Event("input"));
  byId("series").scrollIntoView();
}

async function showSeries() {
  const [head, ...parts] = document.querySelectorAll(".series-part");
  const index = await unpack(head);
  const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
  const tight = (text) => text.replace(/\s*\|\s*/g, "|");
  const keys = index.names.map((name) => tight(plain(name)));
  const nameAt = (place) => index.names[place].replace(/^(?= · |$)/, "(blank id)");
  let chosen = null;
  let whole = false;

  async function choose(place) {
    chosen = place;
    for (const button of byId("matches").children) {
      const current = button.value === `${place}`;
      button.setAttribute("aria-current", current);
      button.tabIndex = current ? 0 : -1; // the list is one Tab stop, and the arrow keys move inside it
    }
    const row = index.rows[place];
    const series = withoutDust((await unpack(parts[Math.floor(row / index.part)])).series[row % index.part]);
    if (chosen !== place) return;
    const name = nameAt(place);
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
    const typed = byId("search").value.trim();
    const query = tight(plain(typed));
    const words = query.split(/[\s|]+/);
    const is = (name, text) => name === text || name.startsWith(`${text} · `);
    const closestFirst = [
      (key, place) => is(tight(index.names[place]), tight(typed)),
      (key) => is(key, query),
      (key) => key.startsWith(query),
      (key) => key.includes(query),
      () => true,
    ];
    const ranks = closestFirst.map(() => []);
    keys.forEach((key, place) => {
      if (!words.every((word) => key.includes(word))) return;
      ranks[query ? closestFirst.findIndex((fits) => fits(key, place)) : 0].push(place);
    });
    const found = ranks.flat();
    const listed = found.slice(0, LISTED_MATCHES);
    const button = (place) => html("button", { value: place, onclick: () => choose(place) }, nameAt(place));
    show("matches", () => listed.map(button));
    const more = found.length > listed.length ? `, first ${listed.length} listed` : "";
    byId("found").textContent = found.length ? `${number(found.length)} series${more}` : "No series matches.";
    if (found.length) return choose(found[0]);
    chosen = null;
    show("chosen", () => note(typed ? `No series matches “${typed}”.` : "There is no series yet."));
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
  byId("exceptions")?.addEventListener("click", ({ target }) => target.matches("button") && openSeries(target.value));
  byId("finder").hidden = keys.length < 2;
  await search();
}
