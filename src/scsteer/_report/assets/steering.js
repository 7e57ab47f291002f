// A steer, a sweep or a combination: its genes, terms and controls at one alpha in one group.

const [CURVES, FEW_CELLS] = [5, 10];
const SIDES = [["up", "rose", 1], ["down", "fell", -1]];
const verdictText = (row) => (row.behaviour !== "untested" ? row.behaviour : row.n_reached ? "untested: too few cells or samples" : "not reached");

async function steeringView(result, params) {
  const tables = await Tables.of(result);
  const { facts, groups } = result;
  const alpha = result.verb === "sweep" && facts.alphas.includes(Number(params.alpha)) ? Number(params.alpha) : result.alpha;
  const group = groups?.some((row) => row.group === params.group) ? params.group : result.group;
  const condition = tables.conditions?.findIndex((each) => each.alpha === alpha && each.group === group) ?? -1;
  const reached = groups?.find((row) => row.group === group).n_reached ?? facts.n_reached;
  if (!facts.features.length) return null;
  return [
    aboutTheEdit(result),
    result.verb === "steer_towards" && combination(facts),
    tables.conditions ? [
      choices(result, alpha, group, params.find),
      params.find && lookupPanel(tables, params.find, alpha),
      condition < 0 ? panel(null, note("The edit reached no cell here, so nothing was tested.")) : [
        reached > 0 && reached < FEW_CELLS && warning(`The edit reached only ${counted(reached, "cell")} here: too few cells to test. The effects are shown all the same.`),
        charts(tables, alpha, group, condition),
        genePanels(tables, condition),
        tables.terms && termPanels(tables, condition, params),
      ],
    ] : panel(null, note("No genes were tested.")),
    groups && groupPanel(result, group),
    tables.transitions.length > 0 && transitionPanel(result, tables.transitions),
    tables.observed && observedPanel(tables.observed),
  ];
}

function aboutTheEdit({ facts, verb }) {
  const which = facts.cells ? `chosen cells (${facts.cells})` : "cells";
  return [
    html("p", {}, `The edit reached ${format.count(facts.n_reached)} of ${format.count(facts.n_cells)} ${which}`,
      facts.mode === "scale" && facts.n_reached > 0 && facts.n_reached < facts.n_cells && ": those where the feature fires", ". ",
      facts.n_untested > 0 && `${format.count(facts.n_untested)} have no group or sample, and are untested. `,
      verb !== "steer_towards" && ["About ", joined(facts.features.map(featureLink)), "."]),
    facts.note && warning(facts.note),
    facts.usable === false && warning(`The edited cells are ${facts.distance.toFixed(1)} times as far from real cells as they were, so trust the model less here.`),
  ];
}

function combination(facts) {
  const rows = facts.features.map((feature, i) => ({ feature, alpha: facts.alphas[i] }));
  const scores = [
    ["Gap closed", facts.gap_closed], ["… by shifting everything", facts.gap_closed_mean_difference], ["Cells that end nearer", facts.fraction_closer],
  ].filter(([, value]) => value != null).map(([name, value]) => ({ name, value, side: "down", text: format.share(value) }));
  return panel("The combination",
    pair(table("combination", rows, [FEATURE_NAME, ALPHA], { noun: "feature" }), html("div", {},
      figure("held-out scores", (width) => barChart(width, scores, "Held-out scores")),
      note(`On ${counted(facts.n_held_out, "held-out cell")}`, facts.held_out?.length > 0 && ` of the samples ${facts.held_out.join(", ")}`,
        ". Shifting everything is the plain alternative: it adds the groups’ whole mean difference, and has no parts to name."))),
    explained(["gap", "alpha"], facts.mode));
}

function choices({ facts, groups, verb }, alpha, group, query) {
  const chip = (each) => html("a", {
    href: changed({ alpha: each }), "aria-current": each === alpha && "true", class: !facts.usable_alphas.includes(each) && "unusable",
  }, format.number(each));
  const menu = groups && html("select", { change: ({ target }) => (location.hash = changed({ group: groups[target.selectedIndex].group })) },
    groups.map((row) => html("option", { selected: row.group === group && "" }, row.group)));
  const box = html("input", { id: "find", type: "search", value: query, placeholder: "A gene or a term", "aria-label": "Look up" });
  const submit = (event) => (event.preventDefault(), (location.hash = changed({ find: box.value.trim() || null })));
  return panel(null,
    html("div", { class: "bar" },
      menu && html("label", {}, "Group", menu),
      verb === "sweep" && html("div", { class: "chips" }, html("span", {}, "α "), facts.alphas.map(chip)),
      html("form", { submit }, box, html("button", {}, "Look up"))),
    verb === "sweep" && !facts.usable_alphas.includes(alpha) && warning("Outside the usable range: at this α the cells are unlike real ones."),
    verb !== "steer_towards" && explained(["alpha", verb === "sweep" && "usable"], facts.mode));
}

function charts(tables, alpha, group, condition) {
  const { result, conditions } = tables;
  const { facts } = result;
  const panels = [];
  if (result.verb === "sweep") {
    const own = conditions.map((each, place) => ({ ...each, place })).filter((each) => each.group === group);
    const probed = sortedBy(tables.allGenes(own.find((each) => each.alpha === result.alpha)?.place ?? condition), (row) => row.effect, true);
    const curves = [...new Set([...probed.slice(0, CURVES), ...probed.slice(-CURVES)])].map(({ gene, column, effect }) => ({
      name: gene, side: effect > 0 ? "up" : "down", points: own.map((each) => ({ alpha: each.alpha, effect: tables.gene(each.place, column).effect })),
    }));
    panels.push(panel("Dose and response",
      figure(`${result.key} dose response`, (width) => curveChart(width, curves, facts.usable_alphas, alpha)),
      note(`The ${CURVES} genes that rise most at α = ${format.number(result.alpha)}, and the ${CURVES} that fall most. The usable range is shaded.`)));
  }
  if (tables.controls) {
    const found = tables.controls.find((each) => each.condition === condition);
    const ran = [...new Set(tables.controls.map((each) => conditions[each.condition].alpha))].map(format.number).join(", ");
    panels.push(panel("Against random edits", found ? [
      html("p", {}, `“${facts.term}”${group == null ? "" : ` in ${group}`}: `, html("strong", {}, `control p = ${format.pval(found.pval)}`)),
      figure(`${result.key} controls`, (width) => nullChart(Math.min(width, 760), found.effects)),
      note(`${facts.controls[0].toUpperCase()}${facts.controls.slice(1)}, each as large as the edit.`),
    ] : note(`The random edits were run only at α = ${ran}.`)));
  }
  return panels.length > 1 ? pair(panels) : panels;
}

function genePanels(tables, condition) {
  const genes = tables.allGenes(condition);
  const name = text("Gene", (row) => row.gene, (row) => html("a", { class: "gene", href: changed({ find: row.gene }) }, row.gene));
  const side = ([id, verb, sign]) => {
    const rows = sortedBy(genes.filter((row) => sign * row.effect > 0), (row) => -sign * row.effect);
    const nSignificant = rows.filter((row) => row.significant).length;
    return html("div", {},
      html("h3", { class: id }, `${counted(rows.length, "gene")} ${verb}, ${format.count(nSignificant)} significantly`),
      table(`genes-${id}`, rows, [name, EFFECT, ADJUSTED, CONTROL],
        { noun: "gene", rowClass: (row) => !row.significant && "faint", more: [text("Significant", (row) => row.significant)] }));
  };
  return panel("Genes", pair(SIDES.map(side)), explained(["effect", "adjusted", "control"]),
    note(`The output is ${tables.result.facts.output}. `,
      tables.genes.is_rounded && "This result is large, so the page and its downloads have only the digits that are shown."));
}

function termPanels(tables, condition, params) {
  const [enriched, ownTerm, showsAll] = [tables.enriched(condition), tables.result.facts.term, params.terms === "all"];
  const describe = (row, rows) => {
    const similar = rows.filter((other) => other.theme === row.term && other !== row).length;
    const standing = row.theme !== row.term ? `Similar to “${tables.sets.names[row.theme]}”. ` : !showsAll && similar > 0 && `Stands for ${counted(similar, "similar term")}. `;
    return [link(changed({ find: row.id }), row.name), row.name === ownTerm && " (this result’s term)", html("small", {}, standing, row.genes.replaceAll(",", ", "))];
  };
  const side = ([id, verb, sign]) => {
    const rows = enriched.filter((row) => Boolean(row.is_up) === sign > 0);
    const shown = sortedBy(rows.filter((row) => showsAll || row.theme === row.term || row.name === ownTerm), (row) => row.name !== ownTerm);
    return html("div", {},
      html("h3", { class: id }, `Among the top genes that ${verb}`),
      table(`terms-${id}`, shown, [text("Term", (row) => row.name, (row) => describe(row, rows)), { ...OVERLAP, optional: true }, ADJUSTED, CONTROL],
        { size: 6, noun: "term", empty: "No term is enriched.", more: [text("Id", (row) => row.id), text("Its top genes", (row) => row.genes)] }));
  };
  const toggle = link(changed({ terms: showsAll ? null : "all" }), showsAll ? "Fold similar terms" : `Show all ${format.count(enriched.length)}`);
  return panel("Terms", enriched.length > 0 && note(showsAll ? "Every enriched term. " : "Terms that rest on the same genes are folded into one. ", toggle),
    pair(SIDES.map(side)), explained(["term"]));
}

function groupPanel({ groups, verb }, group) {
  const columns = [
    text("Group", (row) => row.group, (row) => link(changed({ group: row.group }), row.group)),
    numeric("Cells", "n_cells", format.count, true), numeric("Reached", "n_reached", format.count),
    numeric("Genes up", "n_up", format.count), numeric("Genes down", "n_down", format.count), text("Verdict", verdictText), CONTROL,
  ];
  return panel("Group by group", table("groups", groups, columns, { size: 20, noun: "group", rowClass: (row) => row.group === group && "chosen" }),
    verb === "sweep" && [note("The finding above has the control p of all the groups together."), explained(["verdict"])]);
}

function transitionPanel({ key }, transitions) {
  const columns = [
    text("Edited cells", (row) => row.source), text("Look like", (row) => row.label),
    numeric("Before", "before", format.share), numeric("After", "after", format.share), numeric("Of", "n_cells", format.count, true),
  ];
  const part = ({ name, rows }, i) => html("div", {}, html("h3", {}, `By ${name}`),
    table(`transitions-${i}`, sortedBy(records(rows), (row) => row.n_cells * (row.before - row.after)), columns, { size: 6 }));
  return panel("What the cells become", pair(transitions.map(part)),
    note("The share of each group’s edited cells whose nearest real cells mostly have that label, the largest gains first. ",
      "To recluster these cells, ", html("code", {}, `scsteer counts FILE --key ${key}`), " writes their own counts as they would be after the edit."));
}

function observedPanel({ groups, genes }) {
  const rows = records(genes);
  const part = ({ group, correlation, ...rest }) => html("div", {},
    html("p", {}, groups.length > 1 || group !== "steered" ? `${group}: ` : null, html("strong", {}, `r = ${format.fixed(correlation) || "none"}`)),
    figure(`measured in ${group}`, (width) => observedChart(width, rows.filter((row) => row.group === group), rest)));
  return panel("Against the measured change", html("div", { class: "multiples" }, groups.map(part)),
    note("The genes that change most are dots, and the rest lie in the box; the correlation r is over all. A model that was fitted to both conditions ",
      "has seen the answer, so agreement then shows that the edit describes the response, not that it predicts it."));
}
