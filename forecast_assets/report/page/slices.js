// The sections that follow the reader's choice of variable, lead, baseline and method.
// Each takes a view: the data, those choices, and the rows of a table in the chosen scope or slice.

const COLORS = [0, 1, 2, 3, 4, 5].map((place) => `var(--c${place})`);
const LISTED_METHODS = 12;
const MOST_DECADES = 6; // of evidence on the chart, or one runaway winner would flatten the rest
const LOSSES = {
  absolute: "the mean absolute error",
  squared: "the root mean squared error",
  brier: "the Brier score, which is the mean squared error of a probability",
  pinball: "the pinball loss, which scores the whole forecast range",
};
const scopeName = (row) => (row.series == null ? row.variable : `${row.variable} · ${row.series}`);
const errorNote = ({ data, slice }) =>
  `Error is ${LOSSES[slice.loss_name]}${data.scaled ? ", with each series on its own scale" : ""}.`;
const standingOf = (view, slice, method) => view.rows("evidence", slice.pool).find((row) => row.method === method);

function matrix(view) {
  const { data, slices, picks } = view;
  const ratios = view.rows("ratios").filter((row) => row.reference === picks.baseline);
  const saved = (method, { lead_bucket }) => {
    const ratio = ratios.find((row) => row.method === method && row.lead_bucket === lead_bucket)?.ratio;
    return method === picks.baseline ? 0 : ratio == null ? null : 1 - ratio;
  };
  const rows = distinct(view.rows("board").map((row) => row.method)).map((method) => {
    const values = slices.map((slice) => saved(method, slice));
    const known = values.filter((value) => value != null);
    const cases = view.rows("board").reduce((sum, row) => sum + (row.method === method ? row.n : 0), 0);
    return { method, values, cases, mean: known.length ? known.reduce((a, b) => a + b) / known.length : -1e9 };
  });
  rows.sort(fewCasesLast(rows, (a, b) => b.mean - a.mean));
  const references = view
    .rows("board")
    .filter((row) => row.is_reference)
    .map((row) => row.method);
  const always = new Set([...references, picks.baseline, ...slices.map((slice) => slice.served)]);
  const cell = (method, value, slice) => {
    const served = slice.served === method;
    const depth = Math.min(Math.abs(value ?? 0), 0.5) * 70;
    const style = `background:color-mix(in srgb, var(${value > 0 ? "--good" : "--bad"}) ${depth}%, var(--page))`;
    const { in_mcs: tied, why_not: whyNot } = (data.gated && standingOf(view, slice, method)) || {};
    const title = `${method} at ${slice.lead_bucket}${served ? ", served" : ""}${tied ? ", in the confidence set" : ""}${whyNot ? `, not eligible: ${whyNot}` : ""}`;
    const text = whyNot && value != null ? `${percent(value)}*` : percent(value);
    return html("td", { class: served ? "served" : null, style, title }, text, tied && " ●");
  };
  const line = ({ method, values, cases }, place) => {
    const role = method === picks.baseline ? "baseline" : data.gated && references.includes(method) && "reference";
    const count = html("small", {}, `${number(cases)} ${cases === 1 ? "case" : "cases"}`);
    const name = html("th", { scope: "row" }, method, role && tag(role), count);
    const hidden = place >= LISTED_METHODS && !always.has(method) ? "" : null;
    return html(
      "tr",
      { hidden },
      name,
      values.map((value, column) => cell(method, value, slices[column])),
    );
  };
  const lines = rows.map(line);
  const folded = lines.filter((row) => row.hidden);
  const unfold = (event) => folded.forEach((row) => (row.hidden = !event.target.open));
  const head = html(
    "tr",
    {},
    html("th", {}, "Method"),
    slices.map((slice) => html("th", { style: `width:${100 / slices.length}%` }, slice.lead_bucket)),
  );
  const key = data.gated
    ? "Outlined: served. ● In the confidence set: it cannot be told apart from the best. *\u00a0Too few forecasts to be eligible."
    : "Outlined: serves the most series.";
  return [
    scrolling(html("table", { class: "matrix" }, head, lines)),
    folded.length > 0 && html("details", { ontoggle: unfold }, html("summary", {}, `All ${rows.length} methods`)),
    html("div", { class: "legend" }, `The baseline is ${picks.baseline}. ${key} ${errorNote(view)} ${FEW_CASES}`),
  ];
}

function board(view) {
  const rows = view.rows("board", view.slice.lead_bucket).map((row) => {
    const whyNot = view.data.gated && standingOf(view, view.slice, row.method)?.why_not;
    const name = [
      row.method,
      row.method === view.slice.served && tag("served"),
      whyNot && html("small", {}, `Not eligible: ${whyNot}`),
    ];
    return [name, number(row.loss), number(row.bias), percent(row.band_coverage), number(row.n)];
  });
  return [
    table(["Method", "Error", "Bias", "Inside the 80% band", "Cases"], rows),
    html(
      "div",
      { class: "legend" },
      `${errorNote(view)} Each method is scored on its own cases, so compare rows with care where those differ.`,
    ),
  ];
}

function looks(view) {
  const latest = (row) => row.log_e.at(-1);
  const everReached = (row) => row.log_e.some((has, place) => has >= (row.log_e_needed[place] ?? Infinity));
  const decades = (logE) => (logE == null ? null : Math.min(Math.max(logE / Math.LN10, -2), MOST_DECADES));
  const worth = (power) => `${power >= MOST_DECADES ? "≥" : power <= -2 ? "≤" : ""}${number(10 ** power)}`;
  const rows = view
    .rows("looks", view.slice.pool)
    .sort((a, b) => everReached(b) - everReached(a) || latest(b) - latest(a));
  const along = (row, column) => row.day.map((day, place) => [day, decades(row[column][place])]);
  if (!rows.length) return note("No decision has recorded evidence at this lead yet.");
  if (!rows.some((row) => row.log_e.some(Boolean)))
    return note("No challenger has enough scored rounds for the test to start.");
  const days = distinct(rows.flatMap((row) => row.day)).sort((a, b) => a - b);
  // Thresholds differ a little by challenger. The last entry wins, so the one that is shown is the leader's.
  const thresholds = new Map(
    [...rows]
      .reverse()
      .flatMap((row) => along(row, "log_e_needed"))
      .filter(([, needed]) => needed != null),
  );
  if (days.length === 1) {
    const needed = thresholds.get(days[0]);
    const share = ({ log_e: [has], log_e_needed: [needs] }) => (needs ? Math.min(Math.max(has / needs, 0), 1) : 0);
    const meter = (row) => html("span", { class: "meter" }, html("i", { style: `width:${100 * share(row)}%` }));
    return [
      table(
        ["Challenger", "Way to a trial", "Evidence"],
        rows.slice(0, 8).map((row) => [row.method, meter(row), worth(decades(latest(row)))]),
        2,
      ),
      html(
        "div",
        { class: "legend" },
        `There has been one look so far, so there is no line yet.${needed ? ` The leader needs ${worth(needed)} for a trial.` : ""}`,
      ),
    ];
  }
  const layers = rows.map((row, place) =>
    place < 4
      ? { name: row.method, color: COLORS[place], dots: days.length <= 20, points: along(row, "log_e") }
      : { color: "var(--rest)", width: 1, points: along(row, "log_e") },
  );
  const needed = {
    name: "Threshold",
    color: "var(--ink)",
    dashed: true,
    width: 1.5,
    points: days.map((day) => [day, thresholds.get(day) ?? null]),
  };
  return chart({
    title: "Each challenger's evidence over time",
    layers: [...layers.reverse(), needed],
    xLabel: dayLabel,
    yLabel: worth,
    include: [0],
    height: 270,
  });
}

function standing(view) {
  const { slice } = view;
  const fact = (title, text) => text && [html("dt", {}, title), html("dd", {}, text)];
  const [price] = view.rows("price", slice.lead_bucket);
  const own = standingOf(view, slice, slice.served);
  const curse = own?.loss_bootstrap != null && [
    `The winner of a contest tends to look better than it is. Measured error: ${number(own.loss)}. `,
    `Corrected for that: ${distinct([own.loss_bootstrap, own.loss_hybrid ?? own.loss_bootstrap].map(number)).join(" or ")}`,
    own.loss_upper != null && `, and unlikely to be above ${number(own.loss_upper)}`,
    own.near_tie ? ". The contest was a near tie." : ".",
  ];
  return [
    fact(`Why ${slice.served} is served`, slice.reason),
    fact("What would change it", slice.changes),
    price &&
      fact(
        "The price of caution",
        `The served error is ${number(price.backtest_error)}, and the lowest on the board ${number(price.best_error)}, on that method's own cases. ${price.lacks}`,
      ),
    fact("The winner's curse", curse),
  ];
}

function calibration(view) {
  const own = (row) => row.method === view.picks.method;
  const panel = (title, text, picture) => html("div", {}, html("h3", {}, title), note(text), picture);
  const color = "var(--accent)";
  const shared = { yLabel: percent, height: 200 };
  const diagram = (row) => {
    if (row.diagnostic === "pit") {
      const bars = {
        name: "Share of actual values",
        kind: "bars",
        color,
        opacity: 0.7,
        points: row.share.map((share, bin) => [bin + 1, share]),
      };
      return panel(
        "Where the actual values fell",
        "Each bar is a tenth of the forecast's range, from low to high (a PIT histogram). Level bars are right. Tall ends mean that the bands are too narrow.",
        chart({
          ...shared,
          title: "PIT histogram",
          layers: [bars],
          level: 0.1,
          xLabel: String,
          include: [0],
          margin: 0.5,
        }),
      );
    }
    const points = row.forecast
      .map((said, bin) => [Math.round(said * 100), row.observed[bin]])
      .filter(([, seen]) => seen != null);
    const layers = [
      {
        ...IDEAL,
        points: [
          [0, 0],
          [100, 1],
        ],
      },
      { name: "How often it happened", color, dots: true, points },
    ];
    return panel(
      "Do the probabilities come true?",
      "Of the times that the forecast said 30%, the event should happen in 30% (a reliability diagram).",
      chart({ ...shared, title: "Reliability diagram", layers, xLabel: (said) => `${said}%`, steps: [10, 20, 25, 50] }),
    );
  };
  const held = view.slices.map((slice, place) => [
    place,
    view.rows("board", slice.lead_bucket).find(own)?.band_coverage ?? null,
  ]);
  const layers = [{ name: "Inside the band", kind: "bars", color, opacity: 0.7, points: held }];
  const panels = [
    ...view.rows("diagnostics", view.slice.lead_bucket).filter(own).map(diagram),
    held.some(([, share]) => share != null) &&
      panel(
        "How often the 80% band held",
        "The share of actual values inside the band at each lead, in the backtest.",
        chart({
          ...shared,
          title: "Band coverage by lead",
          layers,
          level: 0.8,
          xLabel: (place) => view.slices[place].lead_bucket,
          include: [0, 1],
          margin: 0.5,
        }),
      ),
  ];
  return panels.some(Boolean) ? panels : note("This method has too few scored forecasts at this lead.");
}

function timeline(view) {
  const [releases, verdicts] = [view.rows("releases"), view.rows("verdicts")];
  const days = distinct([...releases, ...verdicts].map((row) => row.day));
  const [first, last] = [Math.min(...days), Math.max(...days)];
  if (!(last > first)) return [];
  const at = (day) => `${(96 * (day - first)) / (last - first)}%`;
  const methods = distinct(releases.map((row) => row.method));
  const color = (method) => COLORS[methods.indexOf(method)] ?? `hsl(${methods.indexOf(method) * 67} 35% 58%)`;
  const strip = ({ lead_bucket }) => {
    const changes = view
      .rows("releases", lead_bucket)
      .filter((row, place, rows) => row.method !== rows[place - 1]?.method);
    const spans = changes.map(({ day, method }) =>
      html("i", {
        style: `left:${at(day)};right:0;background:${color(method)}`,
        title: `${method} from ${dayLabel(day)}`,
      }),
    );
    const falls = view
      .rows("verdicts", lead_bucket)
      .filter((row) => row.verdict === "demoted")
      .map(({ day, method }) =>
        html("b", { style: `left:${at(day)}`, title: `${method} demoted on ${dayLabel(day)}` }, "▼"),
      );
    const label = changes.map(({ day, method }) => `${method} from ${dayLabel(day)}`).join(", ");
    return [
      html("span", {}, lead_bucket),
      html("div", { class: "strip", role: "img", "aria-label": label }, spans, falls),
    ];
  };
  const ends = html("div", { class: "title" }, html("span", {}, dayLabel(first)), html("span", {}, dayLabel(last)));
  const key = legend(methods.map((name) => ({ name, kind: "band", color: color(name) })));
  if (verdicts.some((row) => row.verdict === "demoted")) key.append(html("span", {}, "▼ demotion"));
  return [html("div", { class: "strips" }, view.slices.map(strip), html("span"), ends), key];
}

function verdicts(view) {
  if (!view.data.gated) return [];
  const rows = view
    .rows("verdicts", view.slice.lead_bucket)
    .filter((row) => row.live_error != null && !["returned", "still demoted"].includes(row.verdict));
  const along = (value) => rows.map((row) => [row.day, value(row)]);
  const layers = [
    {
      name: "Demotion limit",
      color: "var(--bad)",
      dashed: true,
      width: 1.5,
      points: along((row) => row.backtest_error && row.backtest_error * view.data.limit),
    },
    { name: "Backtest error", color: "var(--rest)", points: along((row) => row.backtest_error) },
    {
      name: "Recent served error",
      color: "var(--accent)",
      dots: rows.length <= 30,
      points: along((row) => row.live_error),
    },
  ];
  return (
    rows.length > 1 && chart({ title: "Served error over time", layers, xLabel: dayLabel, include: [0], height: 210 })
  );
}

function verification({ data, slice }) {
  const own = data.verification.filter(
    (row) => row.variable === slice.variable && (!data.gated || row.lead_bucket === slice.lead_bucket),
  );
  const rows = own.map((row) => {
    const ratio = row.backtest_error && row.served_error != null ? row.served_error / row.backtest_error : null;
    const times = html(
      "span",
      { class: ratio > data.limit ? "worse" : null },
      ratio == null ? "–" : `${ratio.toFixed(2)}×`,
    );
    return [
      [row.method, html("small", {}, `${row.lead_bucket}, ${row.mode}`)],
      number(row.served_error),
      number(row.backtest_error),
      times,
      percent(row.band_coverage),
      number(row.n),
    ];
  });
  if (!rows.length) return note("Too few served forecasts have an actual value yet.");
  return table(["Method", "Served error", "Backtest error", "Ratio", "Inside the 80% band", "Cases"], rows);
}

async function showSlices() {
  if (!byId("slice-data")) return;
  const data = await unpack(byId("slice-data"));
  const picks = {};

  /** Offers the options in every control of that name. The reader's choice stands while it is one of them. */
  function offer(name, options, usual) {
    if (!options.includes(picks[name])) picks[name] = options.includes(usual) ? usual : options[0];
    for (const select of document.querySelectorAll(`[data-pick="${name}"]`)) {
      select.replaceChildren(...options.map((option) => new Option(option, option, false, option === picks[name])));
      select.parentElement.hidden = options.length < 2;
    }
  }

  function render() {
    offer("scope", distinct(data.slices.map(scopeName)));
    const scoped = {};
    const rows = (name, lead) =>
      (scoped[name] ??= data[name].filter((row) => scopeName(row) === picks.scope)).filter(
        (row) => lead === undefined || row.lead_bucket === lead,
      );
    const slices = rows("slices");
    offer(
      "lead",
      slices.map((slice) => slice.lead_bucket),
    );
    const slice = slices.find((each) => each.lead_bucket === picks.lead);
    offer("baseline", distinct(rows("ratios").map((row) => row.reference)), slice.baseline);
    offer(
      "method",
      rows("board", picks.lead).map((row) => row.method),
      slice.served,
    );
    const view = { data, picks, slices, slice, rows };
    for (const section of [matrix, board, looks, standing, calibration, timeline, verdicts, verification]) {
      show(section.name, () => section(view));
    }
  }

  document.addEventListener("change", ({ target }) => {
    const name = target.dataset.pick;
    if (!name) return;
    picks[name] = target.value;
    if (name === "scope" || name === "lead") delete picks.method;
    const top = target.getBoundingClientRect().top;
    render();
    scrollBy(0, target.getBoundingClientRect().top - top); // sections above may have changed their height
  });
  render();
}
