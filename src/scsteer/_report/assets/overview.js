// The first screen: the cells, the findings, and the map of the features. And the methods.

const NAMED_GROUPS = 12;

function cellsLine({ name, groups, sizes }) {
  const largest = sortedBy(groups.map((group, i) => [group, sizes[i]]), ([, size]) => size, true);
  const named = largest.slice(0, NAMED_GROUPS).map(([group, size]) => `${group} (${format.count(size)})`).join(", ");
  return note(html("strong", {}, `${name}: `), named, groups.length > NAMED_GROUPS && ` and ${groups.length - NAMED_GROUPS} more`);
}

function findingsList() {
  const item = (result) => html("li", {}, link(address("result", result.key), badge(result.finding), html("span", {}, result.finding.sentence)));
  // What was measured comes before what was predicted.
  return html("ul", { class: "findings" }, sortedBy(data.results, (result) => result.verb !== "rank_features").map(item));
}

function overview() {
  const { groupings, mapped, n_mappable: nMappable } = data.features;
  const nStable = features.filter((row) => row.stable).length;
  const kind = nStable ? "stable feature" : "feature";
  return [
    html("h1", {}, data.title),
    html("p", { class: "lead" },
      `${format.count(data.n_cells)} ${data.fit.species ?? ""} cells and ${counted(symbols.length, "gene")}, split into `,
      link(address("features"), counted(features.length, "feature")), features[0].stable != null && `, of which ${format.count(nStable)} are stable`, "."),
    groupings.map(cellsLine),
    panel("Findings",
      data.results.length ? findingsList() : html("p", {}, "Nothing has been steered or compared yet. The features are below."),
      data.skipped.map((problem) => warning(`Left out. ${problem}`)),
      explained(["feature", data.results.length && "steering"]),
      data.results.length > 0 && note(`Model: ${data.fit.model}. `,
        data.fit.local && "It is a small network that was fitted to these cells, so it knows what varies together here, not what causes what.")),
    mapped.length > 0 && panel(`Where the ${kind}s are`,
      note("A larger dot: the feature fires in more of the group’s cells. A stronger colour: it is more active there than in the column’s other groups.",
        mapped.length < nMappable && ` These are the first ${mapped.length} of ${counted(nMappable, kind)}.`),
      figure("feature_map", (width) => mapChart(width, mapped, groupings)),
      explained(["activation", "stability"])),
  ];
}

function methodsView() {
  const columns = [text("Parameter", ([name]) => name), text("Value", ([, value]) => value)];
  const { params } = here();
  const part = (heading, { methods, parameters }, number) => [
    html("h3", {}, heading), html("p", {}, methods),
    html("details", { open: Object.keys(params).some((name) => name.startsWith(`parameters-${number}.`)) && "" },
      html("summary", {}, "Every parameter"), table(`parameters-${number}`, parameters, columns, { size: 100, noun: "parameter" })),
  ];
  return [
    html("h1", {}, "Methods"),
    panel(null, part("Features", data.fit, 0), data.results.map((result, i) => part(result.title, result, i + 1)), note(data.software)),
    panel("Glossary", explained(Object.keys(WORDS))),
  ];
}
