// The feature table, a page of rows at a time, and the chosen feature's card.

const PAGE = 20;
const flagsOf = (row) =>
  [row.n_cells === 0 && "dead", row.stable === false && "unstable", row.polysemantic && "polysemantic", row.follows && "technical"].filter(Boolean).join(", ");

/** [heading, content, whether it is a number, the value to sort by, whether the first click puts the largest first] */
const FEATURE_COLUMNS = [
  ["Feature", (row) => row.feature, true, (row) => row.feature],
  ["Label", (row) => row.label, false, (row) => row.label.toLowerCase()],
  ["Stability", (row) => format.fixed(row.stability), true, (row) => row.stability, true],
  ["Best term", (row) => row.term, false, (row) => row.term.toLowerCase() || null],
  ["Adj. p", (row) => format.pval(row.pval_adj), true, (row) => row.pval_adj],
  ["Cells", (row) => format.count(row.n_cells), true, (row) => row.n_cells, true],
  ["Component", (row) => (row.component < 0 ? "" : row.component), true, (row) => (row.component < 0 ? null : row.component)],
  ["Flags", flagsOf, false, (row) => flagsOf(row) || null],
];

/** Rows with no value come last in either direction. */
function sortedBy(rows, value, descending = false) {
  const keyed = rows.map((row) => [value(row), row]);
  keyed.sort(([a], [b]) => (a == null) - (b == null) || (descending ? -1 : 1) * ((a > b) - (a < b)));
  return keyed.map(([, row]) => row);
}

/** For a table of columns, a function from a feature to its rows. */
function rowsByFeature(columns) {
  const found = [];
  for (const row of records(columns)) (found[row.feature] ??= []).push(row);
  return (feature) => found[feature] ?? [];
}

class FeatureBrowser {
  constructor(data, firstCard) {
    this.features = records(data.table);
    this.enriched = data.enriched;
    this.termsOf = rowsByFeature(data.terms);
    this.activity = data.activity.map(([name, columns]) => [name, rowsByFeature(columns)]);
    this.embedding = data.embedding && { ...data.embedding, activeOf: rowsByFeature(data.embedding.active) };
    for (const row of this.features) row.geneText = `,${row.genes},`.toLowerCase();
    this.order = null;
    byId("search").addEventListener("input", () => this.search());
    byId("previous").addEventListener("click", () => this.show(this.page - 1));
    byId("next").addEventListener("click", () => this.show(this.page + 1));
    this.search();
    if (firstCard != null) this.choose(firstCard);
  }

  /** Best first: the feature of that number, else those with that gene, else those with the text in a term, gene or flag. */
  matches(query) {
    if (!query) return this.features;
    if (/^\d+$/.test(query) && this.features[Number(query)]) return [this.features[Number(query)]];
    const withGene = this.features.filter((row) => row.geneText.includes(`,${query},`));
    if (withGene.length) return sortedBy(withGene, (row) => row.geneText.split(",").indexOf(query));
    const { names, term, feature } = this.enriched;
    const named = names.map((name) => name.toLowerCase().includes(query));
    const byTerm = feature.filter((_, i) => named[term[i]]).map((number) => this.features[number]);
    const byRest = this.features.filter((row) => [row.geneText, row.proteins, flagsOf(row)].join().toLowerCase().includes(query));
    return [...new Set([...byTerm, ...byRest])];
  }

  search() {
    this.found = this.matches(byId("search").value.trim().toLowerCase());
    this.list();
    if (this.rows.length) this.choose(this.rows[0].feature);
  }

  list() {
    const { column, descending } = this.order ?? {};
    this.rows = this.order ? sortedBy(this.found, FEATURE_COLUMNS[column][3], descending) : this.found;
    this.show(0);
  }

  sort(column) {
    const descending = column === this.order?.column ? !this.order.descending : Boolean(FEATURE_COLUMNS[column][4]);
    this.order = { column, descending };
    this.list();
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
    if (this.order) drawn.querySelectorAll("th")[this.order.column].ariaSort = this.order.descending ? "descending" : "ascending";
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
      this.search();
    };
    return html("a", { href: "#features", click: open }, this.name(feature));
  }

  name(feature) {
    return `${feature} (${this.features[feature].label})`;
  }

  card(row) {
    const terms = this.termsOf(row.feature);
    const component = `${row.representative ? "The representative of" : "In"} component ${row.component}.`;
    return [
      html("h3", {}, `Feature ${this.name(row.feature)}`, row.term && `: ${row.term}`),
      note(`Fires in ${format.count(row.n_cells)} cells. `,
        row.stability != null && `Stability ${format.fixed(row.stability)}. `,
        row.carry_over != null && `Carry-over to these cells ${format.fixed(row.carry_over)}. `,
        row.component >= 0 && component),
      row.stable === false && html("p", { class: "warning" }, "Not stable: other cells may not give this feature again."),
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
