// Elements are built from nodes and text and never from HTML, so a label cannot become markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child != null && child !== false) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const refill = (node, ...children) => (node.replaceChildren(), filled(node, {}, children));
const link = (href, ...text) => html("a", { href }, text);
const note = (...text) => html("p", { class: "quiet" }, text);
const warning = (...text) => html("p", { class: "warning" }, text);
const panel = (heading, ...children) => html("section", { class: "panel" }, heading && html("h2", {}, heading), children);
const pair = (...children) => html("div", { class: "pair" }, children);
const badge = ({ status, verdict }) => html("span", { class: `badge ${status}` }, verdict);
const joined = (items, between = ", ") => items.map((item, i) => [i > 0 && between, item]);

const featureLink = (feature) => link(address("feature", feature), features[feature].label);
const geneLink = (symbol) => html("a", { class: "gene", href: address("gene", symbol) }, symbol);

const format = {
  count: (value) => value?.toLocaleString("en-US") ?? "",
  number: (value) => (value == null ? "" : String(Number(value.toPrecision(3)))),
  digits: (value) => value?.toPrecision(3) ?? "",
  fixed: (value) => value?.toFixed(2) ?? "",
  share: (value) => (value == null ? "" : `${Math.round(100 * value) + 0}%`),
  pval(value) {
    if (value == null) return "";
    if (value < 1e-300) return "< 1e-300";
    return value < 0.001 ? value.toExponential(1) : String(Number(value.toPrecision(2)));
  },
};
const counted = (n, noun) => `${format.count(n)} ${noun}${n === 1 ? "" : "s"}`;

function download(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  html("a", { href, download: name.replace(/[^\p{L}\p{N}.+-]+/gu, "_") }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}
