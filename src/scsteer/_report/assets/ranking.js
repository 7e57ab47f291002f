// Results that rank the features: by how they differ between conditions, or by what they do to some genes.

async function rankingView(result, params) {
  const { contrasts, n_kept: nKept, rows } = await block(result.tables);
  const wanted = contrasts.findIndex(({ condition, group }) => condition === params.condition && group === params.group);
  const chosen = wanted >= 0 ? contrasts[wanted] : sortedBy(contrasts, (each) => each.n_significant, true)[0];
  const rowsOf = (contrast, n = nKept) => records(rows, contrasts.indexOf(contrast) * nKept, contrasts.indexOf(contrast) * nKept + n);
  const nameOf = ({ condition, group }) => (result.groupby == null ? condition : `${condition} in ${group}`);
  const values = [numeric("AUROC", "auroc", format.fixed), ADJUSTED, numeric("Explained", "explained", format.share)];
  const faint = (row) => !(row.pval_adj != null && row.pval_adj < 0.05) && "faint";

  const leaders = contrasts.map((contrast) => ({ ...contrast, ...rowsOf(contrast, 1)[0], contrast }));
  const open = ({ condition, group }) => changed({ condition, group, "ranked.page": null });
  const leader = text("First feature", (row) => (row.n_significant ? features[row.feature].label : "none"), (row) => (row.n_significant ? featureLink(row.feature) : "none"));
  const overviewColumns = [
    text("Comparison", nameOf, (row) => link(open(row), nameOf(row))), numeric("Cells", "n_cells", format.count, true),
    numeric("Features that differ", "n_significant", format.count), leader,
  ];
  const columns = [FEATURE_NAME, text("Is", (row) => (row.auroc === 0.5 ? "alike" : row.auroc > 0.5 ? "higher" : "lower"), undefined, true), ...values];
  const details = panel(`${nameOf(chosen)} against ${result.reference}`,
    note(`${format.count(chosen.n_cells)} cells against ${format.count(chosen.n_reference)}. Grey rows are not significant.`,
      nKept < features.length && ` The page has the first ${format.count(nKept)} of ${counted(features.length, "feature")}.`),
    table("ranked", rowsOf(chosen), columns, { noun: "feature", rowClass: faint, more: [numeric("Difference", "difference", format.digits)] }),
    explained(["auroc", "explained"]));
  const list = contrasts.length > 1 && panel("Comparisons",
    table("contrasts", leaders, overviewColumns, { noun: "comparison", rowClass: (row) => row.contrast === chosen && "chosen" }));
  return [
    result.sample_key == null && warning("Cells were tested, not donors or animals. A difference between samples would look like one between conditions."),
    list ? pair(list, details) : details,
  ];
}

async function screenView(result) {
  const rows = records((await block(result.tables)).screen);
  const columns = [FEATURE_NAME, text("Its best term", (row) => features[row.feature].term, undefined, true), numeric("Slope", "effect", format.digits)];
  const side = ([id, , sign]) => panel(`Features that ${sign > 0 ? "raise" : "lower"} them`,
    table(`screen-${id}`, sortedBy(rows.filter((row) => sign * row.effect > 0), (row) => -sign * row.effect), columns, { noun: "feature" }));
  return [
    note("The slope is how far those genes’ mean output would move if the feature were doubled, judged from a tiny edit. ",
      result.cells && `The cells: ${result.cells}.`),
    pair(SIDES.map(side)),
  ];
}
