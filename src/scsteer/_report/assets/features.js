// The feature table, and the chosen feature's card.

const FEATURES_A_PAGE = 20;
const flagsOf = (row) =>
  [row.n_cells === 0 && "dead", row.stable === false && "unstable", row.polysemantic && "polysemantic", row.follows && "technical"].filter(Boolean).join(", ");

const FEATURE_NAME = text("Feature", (row) => features[row.feature].label, (row) => featureLink(row.feature));
const STABILITY = numeric("Stability", "stability", format.fixed);

/** The groups that hold most of a feature, in the first column of labels. */
function marked(feature) {
  const [grouping] = data.features.groupings;
  const groups = grouping ? sortedBy(activityOf(feature, grouping), (row) => row.activation * row.n_cells, true) : [];
  const held = groups.filter((row) => row.share > 0 && 3 * row.activation * row.n_cells >= groups[0].activation * groups[0].n_cells);
  return held.slice(0, 2).map((row) => row.group).join(", ") + (held.length > 2 ? ` and ${held.length - 2} more` : "");
}

function featuresView({ view, name, params }) {
  const chosen = view === "feature" ? features[Number(name)] : features[0];
  if (!chosen) return null;
  const columns = [
    { ...numeric("No.", "feature", String), optional: true },
    text("Feature", (row) => row.label, (row) => [link(address("feature", row.feature, params), row.label), html("small", {}, row.term)]),
    text("Mostly in", (row) => marked(row.feature)),
    STABILITY,
    numeric("Cells", "n_cells", format.count, true),
    text("Flags", flagsOf, flagsOf, true),
  ];
  const list = table("features", features, columns, {
    size: FEATURES_A_PAGE, noun: "feature", rowClass: (row) => row === chosen && "chosen",
    page: (rows) => view === "feature" && 1 + Math.floor(rows.indexOf(chosen) / FEATURES_A_PAGE),
    more: [text("Best term", (row) => row.term), text("Genes", (row) => row.genes.join(" "))],
  });
  return html("div", { class: view === "feature" ? "split open" : "split" },
    html("section", { id: "list", class: "panel" }, html("h2", {}, "Features"), list, explained(["feature", "stability"]),
      note("Polysemantic: its genes belong to unrelated terms. Technical: it follows sequencing depth, mitochondrial share or a batch.")),
    html("article", { id: "card", class: "panel" }, html("a", { class: "back", href: address("features", "", params) }, "‹ All features"), card(chosen)));
}

function card(row) {
  const { feature } = row;
  const { groupings, loadings, embedding } = data.features;
  const terms = featureTerms().filter((term) => term.feature === feature);
  const distinct = terms.filter((term) => term.distinct);
  const steered = data.results.filter((result) => result.facts?.features.includes(feature));
  const termName = text("Term", (term) => term.name, (term) => link(address("term", term.id), term.name));
  const groupBars = (grouping) => sortedBy(activityOf(feature, grouping), (group) => Math.abs(group.activation), true)
    .map((group) => ({ name: group.group, value: group.activation, side: "down", text: `fires in ${format.share(group.share)}` }));
  return [
    html("h2", {}, row.label),
    note(`Feature ${feature} fires in ${counted(row.n_cells, "cell")}. `,
      row.stability != null && `Its stability is ${format.fixed(row.stability)}. `,
      row.carry_over != null && `It was learned on other cells, and goes with the same genes here to ${format.share(row.carry_over)}.`),
    row.stable === false && warning("Not stable: other cells may not give this feature again."),
    Boolean(row.polysemantic) && warning(`Its genes belong to unrelated terms: ${row.programmes}.`),
    row.follows ? warning(`It may be technical: it follows ${row.follows.replaceAll(",", ", ")}.`) : null,
    steered.length > 0 && html("p", {}, "Steered in: ", joined(steered.map((result) => link(address("result", result.key), result.title)), "; ")),
    html("h3", {}, "Its genes, best first"),
    html("p", { class: "cloud" }, row.genes.length ? joined(row.genes.map(geneLink), " ") : "None."),
    row.proteins ? [html("h3", {}, "Proteins that follow it"), html("p", {}, row.proteins.replaceAll(",", ", "))] : null,
    groupings.map((grouping) => [
      html("h3", {}, `Mean activation by ${grouping.name}`),
      figure(`${row.label} by ${grouping.name}`, (width) => barChart(width, groupBars(grouping), `Activation by ${grouping.name}`)),
    ]),
    html("h3", {}, "Terms among its genes"),
    table("terms", distinct, [termName, OVERLAP, ADJUSTED], { size: 6, noun: "distinct term", empty: "No term is enriched." }),
    terms.length > distinct.length && note(`${counted(terms.length - distinct.length, "similar term")} are left out. Search finds them too.`),
    loadings && [html("h3", {}, "The genes that it raises and lowers most"), figure(`${row.label} loadings`, (width) =>
      barChart(width, records({ gene: loadings.gene, value: loadings.loading }, feature * loadings.n, (feature + 1) * loadings.n)
        .map(({ gene, value }) => ({ name: symbols[gene], value, href: address("gene", symbols[gene]) })), "Loadings"))],
    embedding && [
      html("h3", {}, `On the ${embedding.name}`),
      figure(`${row.label} on the ${embedding.name}`, (width) => embeddingChart(width, embedding.places,
        records(embedding.active, embedding.active.feature.indexOf(feature), embedding.active.feature.lastIndexOf(feature) + 1).filter((c) => c.level))),
      embedding.places.x.length < data.n_cells && note(`${format.count(embedding.places.x.length)} of the ${counted(data.n_cells, "cell")}.`),
    ],
    explained(["activation", "term", loadings && "loading"]),
  ];
}
