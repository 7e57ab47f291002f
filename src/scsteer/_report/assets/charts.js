// Small charts, drawn as SVG or on a canvas.

function extent(values, margin = 0.05) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const room = margin * (high - low) || Math.abs(high) || 1;
  return [low - room, high + room];
}

const linear = ([low, high], from, to) => (value) => from + ((value - low) / (high - low)) * (to - from);

function ticks([low, high], most) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (power * factor) <= most);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

/** Axes around what `draw(x, y)` returns, where x and y turn values into positions. */
function chart({ width = 300, height = 190, right = 12, xs, ys, xLabel, yLabel, name }, draw) {
  const [left, top, bottom] = [58, 8, height - 36];
  const [x, y] = [linear(xs, left, width - right), linear(ys, bottom, top)];
  const centred = { "text-anchor": "middle" };
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, class: name, role: "img", "aria-label": `${yLabel} against ${xLabel}` },
    draw(x, y),
    svg("path", { class: "axis", d: `M${left},${top}V${bottom}H${width - right}` }),
    ticks(xs, width / 55).map((at) => svg("text", { x: x(at), y: bottom + 14, ...centred }, format.number(at))),
    ticks(ys, height / 40).map((at) => svg("text", { x: left - 5, y: y(at) + 4, "text-anchor": "end" }, format.number(at))),
    svg("text", { x: (left + width - right) / 2, y: height - 5, ...centred }, xLabel),
    svg("text", { transform: `translate(11,${(top + bottom) / 2}) rotate(-90)`, ...centred }, yLabel),
  );
}

function nullChart({ effect, random }) {
  const [xs, bins] = [extent([effect, 0, ...random]), 30];
  const counts = Array(bins).fill(0);
  for (const value of random) counts[Math.floor(linear(xs, 0, bins)(value))] += 1;
  const [edge, tallest] = [linear([0, bins], ...xs), Math.max(...counts, 4)];
  return chart({ height: 150, xs, ys: [0, tallest], xLabel: "Effect", yLabel: "Random directions" }, (x, y) => [
    counts.map((count, bin) => {
      const width = x(edge(bin + 1)) - x(edge(bin)) - 1;
      return svg("rect", { class: "null", x: x(edge(bin)), y: y(count), width, height: y(0) - y(count) });
    }),
    svg("line", { class: "real", x1: x(effect), x2: x(effect), y1: y(0), y2: y(tallest) }),
  ]);
}

/** Each gene's effect against alpha. A line has the colour of its direction at `probe`. */
function curveChart(points, usable, alpha, probe) {
  const [xs, ys] = [extent(points.map((p) => p.alpha), 0.02), extent([0, ...points.map((p) => p.effect)])];
  const curves = [...new Set(points.map((p) => p.gene))].map((gene) => points.filter((p) => p.gene === gene));
  curves.sort((a, b) => b.at(-1).effect - a.at(-1).effect);
  const options = { width: 620, height: 270, right: 125, xs, ys, xLabel: "α", yLabel: "Effect", name: "curves" };
  return chart(options, (x, y) => {
    const [top, bottom] = [y(ys[1]), y(ys[0])];
    let taken = -Infinity;
    const lines = curves.map((curve, rank) => {
      const side = curve.find((p) => p.alpha === probe).effect > 0 ? "up" : "down";
      taken = Math.min(Math.max(y(curve.at(-1).effect) + 4, taken + 12), bottom - 12 * (curves.length - rank - 1));
      return [
        svg("polyline", { class: side, points: curve.map((p) => `${x(p.alpha)},${y(p.effect)}`).join(" ") }),
        svg("text", { class: side, x: x(xs[1]) + 2, y: taken }, curve[0].gene),
      ];
    });
    const [from, to] = [x(usable[0]) - 2, x(usable.at(-1)) + 2];
    return [
      usable.length > 0 && svg("rect", { class: "usable", x: from, width: to - from, y: top, height: bottom - top }),
      svg("line", { class: "axis", x1: x(xs[0]), x2: x(xs[1]), y1: y(0), y2: y(0) }),
      lines,
      svg("line", { class: "now", x1: x(alpha), x2: x(alpha), y1: top, y2: bottom }),
    ];
  });
}

function observedChart(genes, { left, right, bottom, top }) {
  const [xs, ys] = ["observed", "predicted"].map((name) => extent([0, ...genes.map((gene) => gene[name])]));
  return chart({ width: 250, xs, ys, xLabel: "Measured change", yLabel: "Predicted effect" }, (x, y) => [
    left != null && svg("rect", { class: "rest", x: x(left), width: x(right) - x(left), y: y(top), height: y(bottom) - y(top) }),
    genes.map((g) => svg("circle", { cx: x(g.observed), cy: y(g.predicted), r: 2 }, svg("title", {}, g.gene))),
  ]);
}

/** All cells in grey, and on top the `active` ones, darker for a higher `level`. */
function embeddingChart({ x: xs, y: ys }, active) {
  const canvas = html("canvas", { width: 700, height: 560, role: "img", "aria-label": "Activation on the embedding" });
  const [x, y, pen] = [linear(extent(xs), 0, 700), linear(extent(ys), 560, 0), canvas.getContext("2d")];
  const dot = (cell, colour) => {
    pen.fillStyle = colour;
    pen.beginPath();
    pen.arc(x(xs[cell]), y(ys[cell]), 4, 0, 2 * Math.PI);
    pen.fill();
  };
  xs.forEach((_, cell) => dot(cell, "#dde1e6"));
  for (const { cell, level } of [...active].sort((a, b) => a.level - b.level)) dot(cell, `hsl(205 90% ${78 - 0.6 * level}%)`);
  return canvas;
}
