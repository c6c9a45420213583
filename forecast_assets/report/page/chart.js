// One chart for the whole page. A layer is a line, a band or bars over points [x, y] or [x, low, high].
// It is drawn at the size that it is shown, so its text stays legible on a phone.

const TICK_STEPS = [1, 2, 3, 6, 12, 24, 36, 48, 72, 120, 144, 288, 576, 1440];

const IDEAL = { name: "Ideal", color: "var(--ink)", dashed: true, width: 1.5 };

function multiples(low, high, step) {
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, place) => (first + place) * step);
}

function valueTicks(values) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const rough = (high - low || Math.abs(high) || 1) / 5;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const bottom = Math.floor(low / step) * step;
  return multiples(bottom, Math.max(Math.ceil(high / step) * step, bottom + step), step).map((tick) => tick || 0);
}

/** The stretches of points between missing values. */
function stretches(points) {
  const found = [[]];
  for (const point of points) point.includes(null) ? found.push([]) : found.at(-1).push(point);
  return found.filter((stretch) => stretch.length);
}

function marks({ kind = "line", points, color, dashed, dots, opacity = 1, width = 2 }, x, y) {
  const path = (stretch, at = 1) => stretch.map((point) => `${x(point[0]).toFixed(1)},${y(point[at]).toFixed(1)}`);
  const bar = (at, low, high, half) =>
    svg("rect", {
      x: x(at) - half,
      width: 2 * half,
      y: y(high),
      height: y(low) - y(high),
      rx: 2,
      fill: color,
      opacity,
    });
  return stretches(points).map((stretch) => {
    if (kind === "bars") return stretch.map(([at, value]) => bar(at, 0, value, Math.min((x(1) - x(0)) * 0.42, 28)));
    if (kind === "band" && stretch.length === 1) return bar(...stretch[0], 5);
    if (kind === "band") {
      return svg("polygon", {
        points: [...path(stretch), ...path(stretch, 2).reverse()].join(" "),
        fill: color,
        opacity,
      });
    }
    const stroke = { stroke: color, "stroke-width": width, "stroke-dasharray": dashed ? "5 4" : null };
    return [
      svg("polyline", { points: path(stretch).join(" "), fill: "none", "stroke-linejoin": "round", ...stroke }),
      (dots || stretch.length === 1) &&
        stretch.map(([at, value]) => svg("circle", { cx: x(at), cy: y(value), r: width + 0.8, fill: color })),
    ];
  });
}

/**
 * The pointer or the arrow keys read out each point. The vertical axis reaches the values in `include`, the ground is
 * shaded from `divider` on, and `level` marks an ideal value.
 */
function chart({
  title,
  layers,
  xLabel,
  yLabel = number,
  include = [],
  height = 240,
  margin = 0,
  divider,
  level,
  steps = TICK_STEPS,
}) {
  layers = layers.filter((layer) => stretches(layer.points).length);
  if (!layers.length) return note("There is nothing to draw yet.");
  const points = layers.flatMap((layer) => layer.points);
  const places = distinct(points.map((point) => point[0])).sort((a, b) => a - b);
  const ticks = valueTicks([...include, ...points.flatMap((point) => point.slice(1)).filter((value) => value != null)]);
  const room = margin || (places.length === 1 ? 0.5 : 0);
  const [first, last] = [places[0] - room, places.at(-1) + room];
  const axisLabel =
    yLabel === number ? (tick) => tick.toLocaleString("en-US", { maximumSignificantDigits: 9 }) : yLabel;
  const left = 12 + 7 * Math.max(...ticks.map((tick) => axisLabel(tick).length));
  const picture = svg("svg", {
    height,
    role: "img",
    tabindex: 0,
    "aria-label": `${title}. Arrow keys read its values.`,
  });
  const tip = html("div", { class: "tip", role: "status" });
  const cursor = svg("line", { y1: 8, y2: height - 24, stroke: "var(--muted)", visibility: "hidden" });
  const named = layers.filter((layer) => layer.name);
  let width = 0;
  let current = places.length - 1;
  const x = (at) => left + ((at - first) / (last - first)) * (width - left - 8);
  const y = (value) => height - 24 - ((value - ticks[0]) / (ticks.at(-1) - ticks[0])) * (height - 32);

  function draw() {
    const label = 7 * Math.max(xLabel(places[0]).length, xLabel(places.at(-1)).length);
    const step = steps.find((each) => x(each) - x(0) > label + 14) ?? Math.ceil((last - first) / 2);
    const centred = (at) => Math.min(Math.max(x(at), label / 2), width - label / 2 - 2);
    fill(picture, {}, [
      divider > first &&
        svg("rect", { x: x(divider), width: x(last) - x(divider), y: 8, height: height - 32, fill: "var(--page)" }),
      ticks.map((tick) => [
        svg("line", { class: "grid", x1: left, x2: width - 8, y1: y(tick), y2: y(tick) }),
        svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, axisLabel(tick)),
      ]),
      multiples(first, last, step)
        .filter((at) => Math.abs(centred(at) - x(at)) < x(step) - x(0) - label - 6)
        .map((at) => svg("text", { x: centred(at), y: height - 6, "text-anchor": "middle" }, xLabel(at))),
      layers.map((layer) => marks(layer, x, y)),
      level &&
        marks(
          {
            ...IDEAL,
            points: [
              [first, level],
              [last, level],
            ],
          },
          x,
          y,
        ),
      cursor,
    ]);
  }

  function read(place) {
    current = Math.min(Math.max(place, 0), places.length - 1);
    const at = places[current];
    const lines = named.map(({ name, points }) => {
      const point = points.find((each) => each[0] === at && !each.includes(null));
      return point && html("div", {}, `${name}: ${point.slice(1).map(yLabel).join(" to ")}`);
    });
    const side = x(at) > width / 2 ? `right:${width - x(at) + 10}px` : `left:${x(at) + 10}px`;
    fill(tip, { style: side }, [html("b", {}, xLabel(at)), lines.reverse()]);
    fill(cursor, { x1: x(at), x2: x(at), visibility: "visible" }, []);
  }

  function point(event) {
    const distances = places.map((at) => Math.abs(x(at) - event.clientX + picture.getBoundingClientRect().left));
    read(distances.indexOf(Math.min(...distances)));
  }

  function press(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!move) return;
    event.preventDefault();
    read(current + move);
  }

  function leave() {
    tip.replaceChildren();
    cursor.setAttribute("visibility", "hidden");
  }

  // A finger leaves as soon as it has tapped, so its value stays until the chart loses the focus.
  const onpointerleave = (event) => event.pointerType === "mouse" && leave();
  fill(picture, { onpointermove: point, onpointerdown: point, onpointerleave, onblur: leave, onkeydown: press }, []);
  const frame = html("div", { class: "chart" }, picture, tip, legend(level ? [...named, IDEAL] : named));
  new ResizeObserver(() => {
    if (frame.clientWidth && frame.clientWidth !== width) {
      width = frame.clientWidth;
      draw();
    }
  }).observe(frame);
  return frame;
}
