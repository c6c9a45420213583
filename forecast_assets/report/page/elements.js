// Elements are built from text nodes and attributes, never from markup, so a name cannot become code.

const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (...text) => html("p", { class: "muted" }, text);
const tag = (text) => [" ", html("span", { class: "tag" }, text)];
const scrolling = (child) => html("div", { class: "scroll", tabindex: 0 }, child);
const distinct = (values) => [...new Set(values)];

/** Replaces the content of a section, if this product's page has it. */
function show(id, content) {
  if (byId(id)) fill(byId(id), {}, [content()]);
}

async function unpack(script) {
  const bytes = Uint8Array.from(atob(script.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function number(value) {
  if (value == null) return "–";
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en-US", digits).replace("-", "−");
}

const FEW_CASES = "Methods with under half of the cases come last.";

/** An order for rows with `cases`: a score on a few of them must not rank beside one on all. */
function fewCasesLast(rows, order) {
  const most = Math.max(...rows.map((row) => row.cases));
  const few = (row) => 2 * row.cases < most;
  return (a, b) => few(a) - few(b) || order(a, b);
}

const percent = (share) => (share == null ? "–" : `${number(Math.round(share * 100) || 0)}%`);
const dayLabel = (day) => new Date(day * 864e5).toISOString().slice(0, 10);

/** The first `words` columns are text, and the rest numbers. */
function table(titles, rows, words = 1) {
  const kind = (column) => (column < words ? "whole" : "number");
  const cell = (value, column) =>
    column ? html("td", { class: kind(column) }, value) : html("th", { scope: "row", class: "whole" }, value);
  const head = html(
    "tr",
    {},
    titles.map((title, column) => html("th", { class: kind(column) }, title)),
  );
  return scrolling(
    html(
      "table",
      {},
      head,
      rows.map((row) => html("tr", {}, row.map(cell))),
    ),
  );
}

function legend(layers) {
  const swatch = ({ kind = "line", color, dashed, opacity = 1 }) =>
    kind === "line"
      ? html("i", { class: "line", style: `color:${color};border-top-style:${dashed ? "dashed" : "solid"}` })
      : html("i", { style: `background:${color};opacity:${Math.min(1, opacity * 1.3)}` });
  return html(
    "div",
    { class: "legend" },
    layers.map((layer) => html("span", {}, swatch(layer), layer.name)),
  );
}
