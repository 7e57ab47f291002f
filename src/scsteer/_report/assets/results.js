// A section for each stored result.

const SIDES = [["up", "Up"], ["down", "Down"]];
const CONTROL_COLUMN = [
  "Control p",
  (row) => html("span", { class: row.pval_control <= 0.05 ? "specific" : null }, format.pval(row.pval_control)),
  true,
];
const GENE_COLUMNS = [
  ["Gene", (row) => row.gene],
  ["Effect", (row) => row.effect.toPrecision(3), true],
  ["Adj. p", (row) => format.pval(row.pval_adj), true],
];
const GROUP_COLUMNS = {
  group: ["Group", (row) => row.group],
  n_cells: ["Cells", (row) => format.count(row.n_cells), true],
  n_reached: ["Reached", (row) => format.count(row.n_reached), true],
  n_up: ["Genes up", (row) => format.count(row.n_up), true],
  n_down: ["Genes down", (row) => format.count(row.n_down), true],
  behaviour: ["Verdict", (row) => row.behaviour],
  symmetry: ["Symmetry", (row) => format.fixed(row.symmetry), true],
  pval_control: ["Control p", (row) => format.pval(row.pval_control), true],
};

function resultSection(result, id, browser) {
  const heading = html("h2", {}, result.title, html("code", {}, result.key));
  if (result.screen) return html("section", { id }, heading, screenTables(result, browser));
  const groupColumns = Object.keys(GROUP_COLUMNS).filter((name) => result.groups?.[name]).map((name) => GROUP_COLUMNS[name]);
  return html(
    "section",
    { id },
    heading,
    headline(result, browser),
    result.groups && html("details", { open: result.groups.group.length <= 12 ? "" : null }, html("summary", {}, "The groups"), table(records(result.groups), groupColumns)),
    result.conditions ? explorer(result) : note("No genes were tested: run ss.tl.rank_genes."),
    result.observed && observedCharts(result.observed),
  );
}

function screenTables(result, browser) {
  const columns = [
    ["Feature", (row) => browser.link(row.feature)],
    ["Its best term", (row) => row.term],
    ["Slope", (row) => format.number(row.effect), true],
  ];
  const side = (name, heading, sign) =>
    html("div", {}, html("h3", { class: name }, heading), table(records(result.screen).filter((row) => sign * row.effect > 0), columns));
  return [
    note("The slope of those genes' mean output against each feature's α. It holds for small edits only."),
    html("div", { class: "pair" }, side("up", "Features that raise them", 1), side("down", "Features that lower them", -1)),
  ];
}

function headline({ facts, verb, groups }, browser) {
  const reach = `The edit reached ${format.count(facts.n_reached)} of ${format.count(facts.n_cells)} chosen cells. ` +
    (facts.n_untested ? `${format.count(facts.n_untested)} have no group or sample, and are untested. ` : "");
  const strength = (i) => (verb === "sweep" || facts.features.length === 1 ? "" : ` (α = ${format.number(facts.alphas[i])})`);
  const features = facts.features.map((feature, i) => [i > 0 && ", ", browser.link(feature), strength(i)]);
  const usable = facts.usable_alphas;
  return [
    html("p", {}, reach, facts.features.length > 1 ? "Features " : "Its card: feature ", features, "."),
    verb === "sweep" &&
      html("p", {}, `Verdict on “${facts.term}”${groups ? ", over all groups" : ""}: `, html("strong", {}, facts.behaviour), ". ",
        facts.pval_control != null && `${groups ? "The largest control p is" : "Control p ="} ${format.pval(facts.pval_control)}. `,
        facts.symmetry != null && `Symmetry ${format.fixed(facts.symmetry)}. `,
        usable.length ? `Usable from α = ${format.number(usable[0])} to ${format.number(usable.at(-1))}.` : "No α is usable."),
    verb === "steer_towards" && facts.n_held_out != null &&
      html("p", {}, `Of ${format.count(facts.n_held_out)} held-out cells, ${format.share(facts.fraction_closer)} ended nearer to the target, and `,
        html("strong", {}, `${format.share(facts.gap_closed)} of the gap`),
        ` was closed. The plain difference of the groups' mean hidden states closes ${format.share(facts.gap_closed_mean_difference)}.`),
    facts.usable === false &&
      html("p", { class: "warning" }, `Outside the usable range: the steered cells are ${facts.distance?.toFixed(1)} times as far from real cells as they were.`),
    facts.controls === "uncontrolled" &&
      html("p", { class: "warning" }, "Uncontrolled: nothing here says that a random direction would do less. Run ss.tl.test_specificity."),
  ];
}

/** The genes, terms and controls of one alpha and group, and the inputs that choose them. */
function explorer(result) {
  const { facts } = result;
  const [conditions, genes, terms, curves] = ["conditions", "genes", "terms", "curves"].map((name) => records(result[name]));
  const chosen = { alpha: result.alpha, group: result.group };
  const here = (row) => (row.alpha ?? null) === chosen.alpha && (row.group ?? null) === chosen.group;
  const [body, shownAlpha, range] = [html("div"), html("output"), html("span", { class: "quiet range" })];

  function draw() {
    if (chosen.alpha != null) {
      shownAlpha.textContent = `α = ${format.number(chosen.alpha)}`;
      range.textContent = facts.usable_alphas.includes(chosen.alpha) ? "" : "⚠ Outside the usable range: these cells are unlike real ones.";
    }
    const condition = conditions.find(here);
    const points = curves.filter((row) => (row.group ?? null) === chosen.group);
    refill(
      body,
      points.length > 0 && [
        curveChart(points, facts.usable_alphas, chosen.alpha, result.alpha),
        note(`The genes that move most at α = ${format.number(result.alpha)}. The usable range is shaded.`),
      ],
      condition ? sides(result, condition, genes.filter(here), terms.filter(here)) : note("The edit reached no cell here, so nothing was tested."),
      result.controls?.length > 0 && condition && controlCharts(result, here),
    );
  }

  const choose = (name, value) => ((chosen[name] = value), draw());
  const slider = chosen.alpha != null && html("input", {
    type: "range", min: 0, max: facts.alphas.length - 1, value: facts.alphas.indexOf(chosen.alpha), "aria-label": "Alpha",
    input: ({ target }) => choose("alpha", facts.alphas[target.value]),
  });
  const menu = result.groups && html("select", { change: ({ target }) => choose("group", result.groups.group[target.selectedIndex]) },
    result.groups.group.map((name) => html("option", { selected: name === chosen.group ? "" : null }, name)));
  draw();
  const inputs = [menu && html("label", {}, "Group", menu), slider && [slider, shownAlpha, range]];
  return html("div", {}, menu || slider ? html("div", { class: "bar choices" }, inputs) : null, body);
}

function sides(result, condition, genes, terms) {
  const listed = (rows, columns, name, otherwise) => {
    const controlled = rows.some((row) => row.pval_control != null);
    const shown = controlled ? [...columns, CONTROL_COLUMN] : columns;
    return html("div", { class: name }, rows.length ? table(rows, shown) : note(otherwise));
  };
  const geneLists = SIDES.map(([side, heading]) =>
    html("div", {},
      html("h3", { class: side }, `${heading}: ${format.count(condition[`n_${side}`])} significant genes`),
      listed(genes.filter((row) => row.effect > 0 === (side === "up")), GENE_COLUMNS, `genes-${side}`, "No gene is significant.")));
  const termLists = SIDES.map(([side]) =>
    html("div", {},
      html("h3", { class: side }, `Distinct terms among genes ${side}`),
      listed(terms.filter((row) => row.direction === side), TERM_COLUMNS, `terms-${side}`, "No term is enriched.")));
  return [
    html("div", { class: "pair" }, geneLists, result.has_terms && termLists),
    note(`An effect is the mean of steered minus unsteered output (${result.facts.output}). `,
      !result.has_terms && "This result has no terms: run ss.tl.enrich."),
  ];
}

function controlCharts(result, here) {
  const charts = result.controls.flatMap(({ name, expected, nulls }) =>
    records(nulls).filter(here).map((found) =>
      html("div", { class: "control" },
        html("p", {}, `${name}: `, html("strong", {}, `control p = ${format.pval(found.pval)}`)),
        nullChart(found),
        note(expected ? "The term that this feature was expected to move." : "Picked for leading the result, so its p flatters it."))));
  const controlled = [...new Set(result.controls[0].nulls.alpha)].map(format.number).join(", ");
  return [
    html("h3", {}, "Against chance"),
    charts.length
      ? [note(`The real edit (line) among ${result.facts.controls}.`), html("div", { class: "multiples wide" }, charts)]
      : note(`The controls ran only at α = ${controlled}. ss.tl.test_specificity runs them at every α that changes a cell.`),
  ];
}

function observedCharts(observed) {
  const [groups, genes] = [records(observed.groups), records(observed.genes)];
  const panel = ({ group, correlation, ...rest }) =>
    html("div", {},
      html("p", {}, groups.length > 1 || group !== "steered" ? `${group}: ` : null, html("strong", {}, `r = ${format.fixed(correlation) || "none"}`)),
      observedChart(genes.filter((row) => row.group === group), rest));
  return [
    html("h3", {}, "Against the measured contrast"),
    note("The genes that change most are dots, and the rest lie in the box; r is over all. A model that was fitted to both conditions has seen the answer, ",
      "so agreement then shows that the edit describes the response, not that it predicts it."),
    html("div", { class: "multiples observed" }, groups.map(panel)),
  ];
}
