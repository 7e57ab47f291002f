// Charts are SVG, drawn at the width that they get, so that their text is never scaled down.

const pen = Object.assign(document.createElement("canvas").getContext("2d"), { font: "12px system-ui, sans-serif" });
const widthOf = (names) => Math.max(...names.map((name) => pen.measureText(name).width));
const PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b88a00", "#56b4e9", "#8c6bb1", "#8a8f98", "#a6761d"];

function clipped(name, room) {
  let kept = name;
  while (kept.length > 3 && widthOf([kept === name ? kept : `${kept}…`]) > room) kept = kept.slice(0, -1);
  return kept === name ? name : `${kept}…`;
}

const drawers = new WeakMap();

/** `draw(width)` gives the chart. */
function figure(name, draw) {
  const holder = html("div", { class: "scroll chart" });
  drawers.set(holder, draw);
  const save = () => download(`${name}.svg`, "image/svg+xml", standalone(holder.firstChild));
  return html("figure", {}, holder, html("div", { class: "tools" }, html("button", { type: "button", click: save }, "Download SVG")));
}

function drawCharts() {
  const widths = [...document.querySelectorAll(".chart")].map((holder) => [holder, holder.clientWidth]);
  for (const [holder, width] of widths) if (width) refill(holder, drawers.get(holder)(width));
}

/** A copy that carries its own styles and background. */
function standalone(chart) {
  const copy = chart.cloneNode(true);
  const copies = [copy, ...copy.querySelectorAll("*")];
  [chart, ...chart.querySelectorAll("*")].forEach((node, i) => {
    const style = getComputedStyle(node);
    for (const name of ["fill", "fill-opacity", "stroke", "stroke-width", "stroke-dasharray", "font-family", "font-size"]) {
      copies[i].setAttribute(name, style.getPropertyValue(name));
    }
    copies[i].removeAttribute("href");
  });
  copy.prepend(svg("rect", { width: "100%", height: "100%", fill: getComputedStyle(chart.closest(".panel")).backgroundColor }));
  return new XMLSerializer().serializeToString(copy);
}

function extent(values, margin = 0.05) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const room = margin * (high - low) || Math.abs(high) || 1;
  return [low - room, high + room];
}

const linear = ([low, high], from, to) => (value) => from + ((value - low) / (high - low)) * (to - from);
const canvas = (width, height, label, ...children) => svg("svg", { width, height, role: "img", "aria-label": label }, children);

function ticks([low, high], most) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (power * factor) <= most);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

/** Axes around what `draw(x, y)` returns, where x and y turn values into positions. */
function plot({ width, height, right = 14, xs, ys, xLabel, yLabel }, draw) {
  const [left, top, bottom] = [58, 8, height - 38];
  const [x, y] = [linear(xs, left, width - right), linear(ys, bottom, top)];
  const centred = { "text-anchor": "middle" };
  return canvas(width, height, `${yLabel} against ${xLabel}`,
    draw(x, y),
    svg("path", { class: "axis", d: `M${left},${top}V${bottom}H${width - right}` }),
    ticks(xs, Math.max(3, (width - left - right) / 45)).map((at) => svg("text", { x: x(at), y: bottom + 16, ...centred }, format.number(at))),
    ticks(ys, height / 40).map((at) => svg("text", { x: left - 6, y: y(at) + 4, "text-anchor": "end" }, format.number(at))),
    svg("text", { x: (left + width - right) / 2, y: height - 4, ...centred }, xLabel),
    svg("text", { transform: `translate(11,${(top + bottom) / 2}) rotate(-90)`, ...centred }, yLabel));
}

/** The first of the `effects` is the real edit's. */
function nullChart(width, [effect, ...random]) {
  const [xs, bins] = [extent([effect, 0, ...random]), 30];
  const counts = Array(bins).fill(0);
  for (const value of random) counts[Math.floor(linear(xs, 0, bins)(value))] += 1;
  const [edge, tallest] = [linear([0, bins], ...xs), 1.2 * Math.max(...counts, 4)];
  return plot({ width, height: 230, xs, ys: [0, tallest], xLabel: "Mean effect on the term’s genes", yLabel: "Random edits" }, (x, y) => {
    const isRight = x(effect) > width / 2;
    return [
      counts.map((count, bin) =>
        svg("rect", { class: "null", x: x(edge(bin)), y: y(count), width: Math.max(1, x(edge(bin + 1)) - x(edge(bin)) - 1), height: y(0) - y(count) })),
      svg("line", { class: "real", x1: x(effect), x2: x(effect), y1: y(0), y2: y(tallest) }),
      svg("text", { class: "up", x: x(effect) + (isRight ? -6 : 6), y: 20, "text-anchor": isRight ? "end" : "start" }, "This edit"),
    ];
  });
}

/** `curves` have a `name`, a `side` or else a `colour`, and `points` of alpha and effect. */
function curveChart(width, curves, usable, alpha) {
  const points = curves.flatMap((curve) => curve.points);
  const [xs, ys] = [extent(points.map((p) => p.alpha), 0.02), extent([0, ...points.map((p) => p.effect)])];
  const ordered = sortedBy(curves, (curve) => curve.points.at(-1).effect, true);
  const right = Math.min(width / 3.6, 6 + widthOf(curves.map((curve) => curve.name)));
  return plot({ width, height: Math.max(290, 60 + 14 * curves.length), right, xs, ys, xLabel: "α", yLabel: "Effect" }, (x, y) => {
    const [top, bottom] = [y(ys[1]), y(ys[0])];
    let taken = -Infinity;
    const lines = ordered.map(({ name, side, colour, points: own }, rank) => {
      taken = Math.min(Math.max(y(own.at(-1).effect) + 4, taken + 14), bottom - 14 * (curves.length - rank - 1));
      return [
        svg("polyline", { class: side, style: colour && `color: ${colour}`, points: own.map((p) => `${x(p.alpha)},${y(p.effect)}`).join(" ") }, svg("title", {}, name)),
        svg("text", { class: side, style: colour && `fill: ${colour}`, x: x(xs[1]) + 3, y: taken }, clipped(name, right - 4)),
      ];
    });
    const [from, to] = [x(usable[0]) - 2, x(usable.at(-1)) + 2];
    return [
      usable.length > 0 && svg("rect", { class: "usable", x: from, width: to - from, y: top, height: bottom - top }),
      svg("line", { class: "axis", x1: x(xs[0]), x2: x(xs[1]), y1: y(0), y2: y(0) }),
      lines,
      alpha != null && svg("line", { class: "now", x1: x(alpha), x2: x(alpha), y1: top, y2: bottom }),
    ];
  });
}

/** `bars` have a `name`, a `value`, and perhaps a `side`, an `href` and the `text` to write beside them. */
function barChart(width, bars, label) {
  const left = Math.min(width * 0.45, 10 + widthOf(bars.map((bar) => bar.name)));
  const written = bars.map((bar) => bar.text ?? format.number(bar.value));
  const [low, high] = [Math.min(0, ...bars.map((bar) => bar.value)), Math.max(0, ...bars.map((bar) => bar.value))];
  const x = linear([low, high > low ? high : 1], left, Math.min(width, 720) - 8 - widthOf(written));
  return canvas(width, 21 * bars.length + 4, label,
    bars.map(({ name, value, side, href }, row) => svg(href ? "a" : "g", { href, transform: `translate(0,${21 * row + 2})` },
      svg("text", { class: "name", x: left - 8, y: 14, "text-anchor": "end" }, clipped(name, left - 8), svg("title", {}, name)),
      svg("rect", { class: side ?? (value < 0 ? "down" : "up"), x: x(Math.min(0, value)), width: Math.abs(x(value) - x(0)), y: 3, height: 14, rx: 2 }),
      svg("text", { x: x(Math.max(0, value)) + 5, y: 14 }, written[row]))));
}

function observedChart(width, genes, { left, right, bottom, top }) {
  const [xs, ys] = ["observed", "predicted"].map((name) => extent([0, ...genes.map((gene) => gene[name])]));
  return plot({ width: Math.min(width, 420), height: 240, xs, ys, xLabel: "Measured change", yLabel: "Predicted effect" }, (x, y) => [
    left != null && svg("rect", { class: "rest", x: x(left), width: x(right) - x(left), y: y(top), height: y(bottom) - y(top) }),
    genes.map((g) => svg("circle", { cx: x(g.observed), cy: y(g.predicted), r: 2.2, "fill-opacity": 0.5 }, svg("title", {}, g.gene))),
  ]);
}

/** All cells in grey, and on top the `active` ones, stronger for a higher `level`. */
function embeddingChart(width, { x: xs, y: ys }, active) {
  const size = Math.min(width, 420);
  const [x, y] = [linear(extent(xs), 0, size), linear(extent(ys), 0.8 * size, 0)];
  const dot = (cell, style) => svg("circle", { cx: x(xs[cell]).toFixed(1), cy: y(ys[cell]).toFixed(1), r: 2.3, ...style });
  return canvas(size, 0.8 * size, "Activation on the embedding",
    Array.from(xs, (_, cell) => dot(cell, { class: "null", "fill-opacity": 0.45 })),
    sortedBy(active, (row) => row.level).map(({ cell, level }) => dot(cell, { "fill-opacity": 0.15 + 0.0085 * level })));
}

/** A feature's mean activation and the share of cells where it fires, in each group of one column. */
function activityOf(feature, { groups, sizes, activation, share }) {
  return groups.map((group, i) =>
    ({ group, n_cells: sizes[i], activation: activation[feature * groups.length + i], share: share[feature * groups.length + i] }));
}

/** Features down the side, and the groups of each column across. */
function mapChart(width, shown, groupings) {
  const nGroups = groupings.reduce((sum, { groups }) => sum + groups.length + 0.5, 0);
  const left = Math.min(width < 500 ? 138 : 240, 8 + widthOf(shown.map((feature) => features[feature].label)));
  const step = Math.max(17, Math.min(46, (width - left - 20) / nGroups));
  const [top, rowHeight] = [30 + Math.min(110, widthOf(groupings.flatMap(({ groups }) => groups))), 23];
  const starts = [left];
  for (const { groups } of groupings) starts.push(starts.at(-1) + (groups.length + 0.5) * step);
  const next = starts.at(-1);
  const roomForTerms = width - next - 12;
  const row = (feature, place) => svg("a", { href: address("feature", feature), transform: `translate(0,${top + rowHeight * (place + 0.5)})` },
    svg("line", { class: "grid", x1: left, x2: next - step / 2, y1: 0, y2: 0 }),
    svg("text", { class: "name", x: left - 6, y: 4, "text-anchor": "end" }, clipped(features[feature].label, left - 6)),
    groupings.map((grouping, column) => {
      const groups = activityOf(feature, grouping);
      const largest = Math.max(1e-30, ...groups.map((group) => Math.abs(group.activation)));
      return groups.map(({ group, activation, share }, i) => share > 0.005 && svg("circle",
        { cx: starts[column] + step * (i + 0.5), r: (Math.min(step, rowHeight) / 2 - 1) * Math.sqrt(share), "fill-opacity": 0.12 + (0.88 * Math.abs(activation)) / largest },
        svg("title", {}, `${features[feature].label} fires in ${format.share(share)} of ${group}`)));
    }),
    roomForTerms > 150 && svg("text", { x: next + 4, y: 4 }, clipped(features[feature].term, roomForTerms)));
  return canvas(Math.max(width, next), top + rowHeight * shown.length + 4, "Features against groups of cells",
    groupings.map(({ name, groups }, column) => [
      svg("text", { x: starts[column] + step / 2 - 6, y: 12, "font-weight": 600 }, clipped(name, 0.88 * ((column + 1 < groupings.length ? starts[column + 1] : Math.max(width, next)) - starts[column] - step / 2))),
      groups.map((group, i) => svg("text", { class: "name", transform: `translate(${starts[column] + step * (i + 0.5) + 4},${top - 4}) rotate(-90)` }, clipped(group, 110))),
    ]),
    roomForTerms > 150 && svg("text", { x: next + 4, y: top - 6, "font-weight": 600 }, "Best term"),
    shown.map(row));
}
