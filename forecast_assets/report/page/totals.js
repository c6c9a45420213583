// From the grand total down to a series. A total splits by any level whose totals lie wholly inside it.

const LISTED_PARTS = 40;

function totalChart(data, total, name) {
  const end = total.values.length;
  const along = (...columns) => (total.forecast ?? []).map((_, step) => [end + step, ...columns.map((of) => of[step])]);
  const color = "var(--accent)";
  return chart({
    title: `History and forecast of ${name}`,
    xLabel: (at) => data.labels[at],
    divider: end - 0.5,
    layers: [
      { name: "80% band", kind: "band", color, opacity: 0.16, points: along(total.lo_80, total.hi_80) },
      { name: "Forecast", color, points: along(total.forecast) },
      { name: "Actual", color: "var(--ink)", width: 1.5, points: total.values.map((value, at) => [at, value]) },
    ],
  });
}

/** Each way to split a total, coarsest first: a level's name, and its parts as places among the totals or the series. */
function splits(data, place) {
  const codes = data.codes[data.levels.indexOf(data.totals[place].level)];
  const members = data.series.map((_, member) => member).filter((member) => codes[member] === place);
  const found = data.levels.flatMap((level, row) => {
    const volumes = new Map();
    for (const member of members) {
      const part = data.codes[row][member];
      volumes.set(part, (volumes.get(part) ?? 0) + data.volumes[member]);
    }
    const size = [...volumes.keys()].reduce((sum, part) => sum + data.totals[part].size, 0);
    return size === members.length && volumes.size > 1 ? [{ level, parts: [...volumes] }] : [];
  });
  const series = { level: "series", isSeries: true, parts: members.map((member) => [member, data.volumes[member]]) };
  return [...found.sort((a, b) => a.parts.length - b.parts.length), series];
}

function totalsExplorer(data) {
  const holder = html("div", { class: "card drill" });
  const nameOf = (place) =>
    place ? `${data.totals[place].level}: ${data.totals[place].total}` : `Total ${data.variable ?? ""}`.trim();
  const link = (text, onclick) => html("button", { class: "link", onclick }, text);

  function draw(path, chosen = 0, most = LISTED_PARTS) {
    const ways = splits(data, path.at(-1));
    const { level, parts, isSeries } = ways[chosen];
    const whole = parts.reduce((sum, [, volume]) => sum + volume, 0);
    const rows = parts
      .sort((a, b) => b[1] - a[1])
      .slice(0, most)
      .map(([part, volume]) => [
        isSeries
          ? link(data.series[part], () => openSeries(data.series[part] + (data.variable ? ` · ${data.variable}` : "")))
          : link(data.totals[part].total, () => draw([...path, part])),
        number(volume),
        percent(whole ? volume / whole : null),
      ]);
    const above = path.slice(0, -1).map((place, at) => [link(nameOf(place), () => draw(path.slice(0, at + 1))), " › "]);
    const options = ways.map((way, at) => html("option", { value: at, selected: at === chosen ? "" : null }, way.level));
    const picker = html("select", { onchange: (event) => draw(path, +event.target.value) }, options);
    fill(holder, {}, [
      html("h3", {}, above, nameOf(path.at(-1))),
      totalChart(data, data.totals[path.at(-1)], nameOf(path.at(-1))),
      html("div", { class: "controls" }, html("label", {}, "Split by ", picker)),
      table([level, "Forecast over the horizon", "Share"], rows),
      parts.length > most && link(`More of the ${number(parts.length)}`, () => draw(path, chosen, 5 * most)),
    ]);
  }

  draw([0]);
  return holder;
}

async function showTotals() {
  const parts = await Promise.all([...document.querySelectorAll(".totals-part")].map(unpack));
  show("drill", () => parts.map(totalsExplorer));
}
