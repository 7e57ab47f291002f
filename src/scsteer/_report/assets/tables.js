// Tables that sort, page and download. Their order and page are in the address.

/** A column: `value` is what is sorted and downloaded, and `show` what is drawn. */
const text = (heading, value, show = value, optional = false) => ({ heading, value, show, optional });
const numeric = (heading, name, write, optional = false) =>
  ({ heading, value: (row) => row[name], show: (row) => write(row[name]), isNumber: true, optional });

const beatsControls = (pval) => pval != null && pval < 0.05 + 1e-6;
const ADJUSTED = numeric("Adj. p", "pval_adj", format.pval);
const CONTROL = numeric("Control p", "pval_control", (pval) => html("span", { class: beatsControls(pval) && "specific" }, format.pval(pval)));
const OVERLAP = { ...text("Genes", (row) => `${row.overlap} of ${row.size}`), isNumber: true };

/** Rows with no value come last in either direction. */
function sortedBy(rows, value, descending = false) {
  const keyed = rows.map((row) => [value(row), row]);
  keyed.sort(([a], [b]) => (a == null) - (b == null) || (descending ? -1 : 1) * ((a > b) - (a < b)));
  return keyed.map(([, row]) => row);
}

function asCsv(rows, columns) {
  const field = (value) => {
    if (typeof value === "number") return String(Number(value.toPrecision(7)));
    // A spreadsheet would run a label that begins like a formula.
    const inert = String(value ?? "").replace(/^(?=\s*[=+\-@]|[\t\r])/, "'");
    return /[",\n\r]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
  };
  const lines = [columns.map((column) => column.heading), ...rows.map((row) => columns.map((column) => column.value(row)))];
  return `\ufeff${lines.map((line) => line.map(field).join(",")).join("\r\n")}\r\n`;
}

/** `more` are columns for the download alone. A column that is empty in every row is left out. */
function table(id, rows, allColumns, { size = 12, noun = "row", empty = "None.", more = [], rowClass = () => null, page } = {}) {
  if (!rows.length) return html("div", { id }, note(empty));
  const columns = allColumns.filter((column) => column && rows.some((row) => (column.value(row) ?? "") !== ""));
  const { params } = here();
  const order = params[`${id}.sort`] ?? "";
  const sorter = columns.find((column) => column.heading === order.replace(/^-/, ""));
  const sorted = sorter ? sortedBy(rows, sorter.value, order[0] === "-") : rows;
  const nPages = Math.ceil(rows.length / size);
  const shownPage = Math.min(nPages, Math.max(1, parseInt(params[`${id}.page`]) || page?.(sorted) || 1));
  const first = (shownPage - 1) * size;
  const shown = sorted.slice(first, first + size);

  const classes = (column) => [column.isNumber && "number", column.optional && "optional"].filter(Boolean).join(" ") || null;
  const heading = (column) => {
    const largestFirst = column.isNumber && !/ p$/.test(column.heading);
    const next = (column === sorter ? order[0] !== "-" : largestFirst) ? `-${column.heading}` : column.heading;
    const direction = column === sorter && (order[0] === "-" ? "descending" : "ascending");
    return html("th", { class: classes(column), "aria-sort": direction }, link(changed({ [`${id}.sort`]: next, [`${id}.page`]: 1 }), column.heading));
  };
  const turn = (step, label) => link(changed({ [`${id}.page`]: shownPage + step }), label);
  const save = () => download(`${here().name || here().view || "report"}_${id}.csv`, "text/csv", asCsv(sorted, [...columns, ...more]));
  return html("div", { id },
    html("div", { class: "scroll" }, html("table", {},
      html("thead", {}, html("tr", {}, columns.map(heading))),
      html("tbody", {}, shown.map((row) => html("tr", { class: rowClass(row) }, columns.map((c) => html("td", { class: classes(c) }, c.show(row)))))))),
    html("div", { class: "tools" },
      html("span", {}, nPages > 1 && `${format.count(first + 1)}–${format.count(first + shown.length)} of `, counted(rows.length, noun)),
      shownPage > 1 && turn(-1, "‹ Previous"), shownPage < nPages && turn(1, "Next ›"),
      html("button", { type: "button", click: save }, "Download CSV")));
}
