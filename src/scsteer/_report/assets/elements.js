// Elements are built from nodes and text and never from HTML, so a label cannot become markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const refill = (node, ...children) => (node.replaceChildren(), filled(node, {}, children));
const note = (...text) => html("p", { class: "quiet" }, text);

/** A table that is stored as columns, as an array of rows. */
function records(columns = {}) {
  const names = Object.keys(columns);
  return (columns[names[0]] ?? []).map((_, row) => Object.fromEntries(names.map((name) => [name, columns[name][row]])));
}

const format = {
  count: (value) => value?.toLocaleString("en-US") ?? "",
  number: (value) => (value == null ? "" : String(Number(value.toPrecision(3)))),
  fixed: (value) => value?.toFixed(2) ?? "",
  share: (value) => (value == null ? "" : `${Math.round(100 * value)}%`),
  pval(value) {
    if (value == null) return "";
    if (value < 1e-300) return "< 1e-300";
    return value < 0.001 ? value.toExponential(1) : value.toPrecision(2);
  },
};

/** `columns` are [heading, the cell's content from a row, whether it is a number]. */
function table(rows, columns, rowAttributes = () => ({})) {
  const align = (isNumber) => ({ class: isNumber ? "number" : null });
  const cells = (row) => columns.map(([, content, isNumber]) => html("td", align(isNumber), content(row)));
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, columns.map(([heading, , isNumber]) => html("th", align(isNumber), heading)))),
    html("tbody", {}, rows.map((row) => html("tr", rowAttributes(row), cells(row)))),
  );
}

const TERM_COLUMNS = [
  ["Term", (row) => html("span", { title: row.genes }, row.term)],
  ["Genes", (row) => `${row.overlap} of ${row.size}`, true],
  ["Adj. p", (row) => format.pval(row.pval_adj), true],
];
