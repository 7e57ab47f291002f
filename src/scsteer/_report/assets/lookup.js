// One gene or term in a result, across its groups and alphas.

const EFFECT = numeric("Effect", "effect", format.digits);
const ALPHA = numeric("α", "alpha", format.number);
const GROUP = text("Group", (row) => row.group);

/** A gene by its place among the symbols, or a term by its place among the result's sets. */
function lookedUp(tables, id, { gene, term }, alpha = tables.result.alpha) {
  const { result, conditions } = tables;
  const isGene = gene != null;
  if (isGene && tables.column(gene) < 0) return note("This result did not test that gene.");
  const name = isGene ? symbols[gene] : tables.sets.names[term];
  const rows = conditions.map((condition, place) => ({ ...condition, ...(isGene ? tables.gene(place, tables.column(gene)) : tables.term(place, term)) }));
  const groups = [...new Set(rows.map((row) => row.group))];
  const curves = () => groups.map((group, i) =>
    ({ name: group ?? name, points: rows.filter((row) => row.group === group), colour: PALETTE[i % PALETTE.length] }));
  const chart = result.verb === "sweep"
    ? (width) => curveChart(width, curves(), result.facts.usable_alphas, alpha)
    : groups.length > 1 && ((width) => barChart(width, rows.map((row) => ({ name: row.group, value: row.effect })), `Effect on ${name}`));
  const tests = isGene
    ? [ADJUSTED, CONTROL]
    : [text("Enriched", (row) => (row.overlap == null ? "no" : `${row.overlap} of ${row.size} ${row.is_up ? "up" : "down"}`)), ADJUSTED, CONTROL];
  const isShown = (row) => alpha != null && row.alpha === alpha;
  const ordered = groups.length > 1 ? sortedBy(rows, (row) => !isShown(row)) : rows;
  const values = table(id, ordered, [ALPHA, GROUP, EFFECT, ...tests], { size: 11, rowClass: (row) => isShown(row) && "chosen" });
  return [
    chart ? pair(figure(`${name} in ${result.key}`, chart), values) : values,
    !isGene && note(`The effect is the mean over the term’s ${counted(tables.members(term).length, "gene")}.`),
  ];
}

/** What was typed into a result's own box. */
function lookupPanel(tables, query, alpha) {
  const { genes, unknown } = genesNamed(query);
  const terms = termsNamed(query, tables.sets);
  const exact = terms.length === 1 && !genes.length ? terms : terms.filter((term) => term.isExact);
  const subjects = exact.length ? exact : genes;
  const choice = text("Terms with these words", (row) => row.name, (row) => link(changed({ find: row.id }), row.name));
  return html("section", { class: "panel", id: "lookup" },
    subjects.map((subject, i) => [html("h2", {}, subject.name ?? geneName(subject)), lookedUp(tables, `found-${i}`, subject, alpha)]),
    !exact.length && unknown.length > 0 && note(`Not among these cells’ genes: ${unknown.join(", ")}.`),
    !subjects.length && table("choices", terms, [choice], { noun: "term", empty: `No gene or term of this result is called “${query}”.` }),
    link(changed({ find: null }), "Close"));
}

/** `subjectIn(tables)` gives what to look up in each result that has tables, or null. */
async function inEveryResult(subjectIn) {
  const all = await Promise.all(data.results.filter((result) => result.sets).map(Tables.of));
  const found = all.map((tables) => [tables, subjectIn(tables)]).filter(([, subject]) => subject);
  return [
    found.map(([tables, subject], i) => panel(link(address("result", tables.result.key), tables.result.title), lookedUp(tables, `result-${i}`, subject))),
    found.length > 0 && panel(null, explained(["effect", "alpha", "adjusted", "control"], found[0][0].result.facts.mode)),
  ];
}

async function geneView({ name }) {
  const gene = symbols.indexOf(name);
  if (gene < 0) return null;
  return [
    html("h1", {}, name),
    data.genes.aliases[gene] && note(`Also called ${data.genes.aliases[gene].replaceAll(",", ", ")}.`),
    panel("Features that have it", matchedFeatures(featuresWithGenes([{ symbol: name }]), "No feature has it among its genes.")),
    await inEveryResult(() => ({ gene })),
  ];
}

async function termView({ name: id }) {
  const all = (await everySet()).filter((sets) => sets.ids.includes(id));
  if (!all.length) return null;
  const sets = all.at(-1);
  const term = sets.ids.indexOf(id);
  const genes = sets.starts ? Array.from(sets.genes.subarray(sets.starts[term], sets.starts[term + 1]), (gene) => symbols[gene]).sort() : [];
  return [
    html("h1", {}, sets.names[term]),
    id !== sets.names[term] && note(id),
    genes.length > 0 && html("details", {}, html("summary", {}, `Its ${counted(genes.length, "gene")} in these cells`),
      html("p", { class: "cloud" }, joined(genes.map(geneLink), " "))),
    panel("Features enriched for it", matchedFeatures(featuresWithTerms([{ id }]), "No feature is enriched for it.")),
    await inEveryResult((tables) => tables.sets.ids.includes(id) && { term: tables.sets.ids.indexOf(id) }),
  ];
}
