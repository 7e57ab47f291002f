// The feature table, a page of rows at a time, and the chosen feature's card.

const PAGE = 25;
const flagsOf = (row) =>
  [row.n_cells === 0 && "dead", row.polysemantic && "polysemantic", row.follows && "technical"].filter(Boolean).join(", ");

/** [heading, content, whether it is a number, the value to sort by, whether the first click puts the largest first] */
const FEATURE_COLUMNS = [
  ["Feature", (row) => row.feature, true, (row) => row.feature],
  ["Best term", (row) => row.term, false, (row) => row.term.toLowerCase() || null],
  ["Genes", (row) => row.genes.split(",", 8).join(", "), false, (row) => row.genes.toLowerCase() || null],
  ["Adj. p", (row) => format.pval(row.pval_adj), true, (row) => row.pval_adj],
  ["Cells", (row) => format.count(row.n_cells), true, (row) => row.n_cells, true],
  ["Component", (row) => (row.component < 0 ? "" : row.component), true, (row) => (row.component < 0 ? null : row.component)],
  ["Flags", flagsOf, false, (row) => flagsOf(row) || null],
];

/** For a table of columns, a function from a feature to its rows. */
function rowsByFeature(columns) {
  const found = [];
  for (const row of records(columns)) (found[row.feature] ??= []).push(row);
  return (feature) => found[feature] ?? [];
}

class FeatureBrowser {
  constructor(data) {
    this.features = records(data.table);
    this.termsOf = rowsByFeature(data.terms);
    this.activity = data.activity.map(([name, columns]) => [name, rowsByFeature(columns)]);
    this.embedding = data.embedding && { ...data.embedding, activeOf: rowsByFeature(data.embedding.active) };
    for (const row of this.features) {
      const terms = this.termsOf(row.feature).map((found) => found.term);
      row.geneText = `,${row.genes},`.toLowerCase();
      row.text = [...terms, row.programmes, row.proteins, flagsOf(row)].join("\n").toLowerCase();
    }
    this.order = { column: 3, descending: false };
    byId("search").addEventListener("input", () => this.list(true));
    byId("previous").addEventListener("click", () => this.show(this.page - 1));
    byId("next").addEventListener("click", () => this.show(this.page + 1));
    this.list(true);
  }

  /** A number finds its feature, and a whole gene name those that have it. Other text may be part of a gene or a term. */
  matches() {
    const query = byId("search").value.trim().toLowerCase();
    const searches = [
      (row) => String(row.feature) === query,
      (row) => query && row.geneText.includes(`,${query},`),
      (row) => row.text.includes(query) || row.geneText.includes(query),
    ];
    return searches.map((search) => this.features.filter(search)).find((found) => found.length) ?? [];
  }

  list(chooseFirst) {
    const [value, sign] = [FEATURE_COLUMNS[this.order.column][3], this.order.descending ? -1 : 1];
    const keyed = this.matches().map((row) => [value(row), row]);
    keyed.sort(([a], [b]) => (a == null) - (b == null) || sign * ((a > b) - (a < b)));
    this.rows = keyed.map(([, row]) => row);
    if (chooseFirst && this.rows.length) this.choose(this.rows[0].feature);
    this.show(0);
  }

  sort(column) {
    const descending = column === this.order.column ? !this.order.descending : Boolean(FEATURE_COLUMNS[column][4]);
    this.order = { column, descending };
    this.list(false);
    byId("feature-table").querySelectorAll("th button")[column].focus();
  }

  show(page) {
    this.page = page;
    const [first, total] = [page * PAGE, this.rows.length];
    const shown = this.rows.slice(first, first + PAGE);
    const columns = FEATURE_COLUMNS.map(([heading, ...rest], column) => [
      html("button", { type: "button", click: () => this.sort(column) }, heading),
      ...rest,
    ]);
    const drawn = table(shown, columns, ({ feature }) => ({
      "data-feature": feature,
      class: feature === this.chosen ? "chosen" : null,
      tabindex: 0,
      click: () => this.choose(feature),
      keydown: (event) => event.key === "Enter" && this.choose(feature),
    }));
    drawn.querySelectorAll("th")[this.order.column].ariaSort = this.order.descending ? "descending" : "ascending";
    refill(byId("feature-table"), drawn);
    byId("count").textContent = total ? `${first + 1}–${first + shown.length} of ${format.count(total)}` : "No feature matches";
    byId("previous").disabled = page === 0;
    byId("next").disabled = first + PAGE >= total;
  }

  choose(feature) {
    this.chosen = feature;
    for (const row of byId("feature-table").querySelectorAll("tbody tr")) {
      row.classList.toggle("chosen", Number(row.dataset.feature) === feature);
    }
    refill(byId("card"), this.card(this.features[feature]));
  }

  /** A link to a feature's card, from elsewhere on the page. */
  link(feature) {
    const open = () => {
      byId("search").value = feature;
      this.list(true);
    };
    return html("a", { href: "#features", click: open }, feature);
  }

  card(row) {
    const terms = this.termsOf(row.feature);
    const component = `${row.representative ? "The representative of" : "In"} component ${row.component}.`;
    return [
      html("h3", {}, `Feature ${row.feature}`, row.term && `: ${row.term}`),
      note(`Fires in ${format.count(row.n_cells)} cells. `, row.component >= 0 && component),
      row.polysemantic && html("p", { class: "warning" }, `Polysemantic: ${row.programmes}.`),
      row.follows ? html("p", { class: "warning" }, `Technical: it follows ${row.follows.replaceAll(",", ", ")}.`) : null,
      html("h3", {}, "Genes, best first"),
      note(row.genes.replaceAll(",", ", ") || "None."),
      row.proteins ? [html("h3", {}, "Proteins"), note(row.proteins.replaceAll(",", ", "))] : null,
      html("h3", {}, "Distinct terms"),
      terms.length ? table(terms, TERM_COLUMNS) : note("No term is enriched."),
      this.activity.map(([name, rowsOf]) => [html("h3", {}, `Most active groups of ${name}`), activityTable(rowsOf(row.feature))]),
      this.embedding && [
        html("h3", {}, `On the ${this.embedding.name}`),
        embeddingChart(this.embedding.places, this.embedding.activeOf(row.feature)),
        note(`${format.count(this.embedding.places.x.length)} cells; darker is more active.`),
      ],
    ];
  }
}

function activityTable(groups) {
  const largest = Math.max(...groups.map((row) => Math.abs(row.activation)));
  const meter = (row) => html("div", { class: "meter" }, html("div", { style: `width: ${(100 * Math.abs(row.activation)) / largest}%` }));
  return table(groups, [
    ["Group", (row) => row.group],
    ["", meter],
    ["Mean", (row) => format.number(row.activation), true],
    ["Fires in", (row) => format.share(row.share), true],
  ]);
}
