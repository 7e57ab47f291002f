// Search goes by whole names and words, and says why each row matched.

const SPELLINGS = [[/ll(ing|ed)\b/g, "l$1"], [/ence\b/g, "ense"], [/isation\b/g, "ization"], [/(?<=\w\w)our\b/g, "or"], [/[ao]e(?=\w\w)/g, "e"]];
const plainWords = (words) =>
  ` ${SPELLINGS.reduce((all, [british, american]) => all.replace(british, american), words.toLowerCase().replace(/[^\p{L}\p{N}+]+/gu, " ")).trim()} `;
const plainGene = (name) => name.toUpperCase().replace(/[._]/g, "-");

const genesByName = once(() => {
  const found = new Map(symbols.map((symbol, gene) => [plainGene(symbol), [{ gene, symbol }]]));
  data.genes.aliases.forEach((aliases, gene) => {
    for (const alias of aliases ? aliases.split(",") : []) {
      const rivals = found.get(plainGene(alias)) ?? [];
      if (rivals.every((rival) => rival.alias)) found.set(plainGene(alias), [...rivals, { gene, symbol: symbols[gene], alias }]);
    }
  });
  return found;
});

/** The genes that a query names, if it is one name, or a list of which most are genes. */
function genesNamed(query) {
  const whole = genesByName().get(plainGene(query.trim()));
  if (whole) return { genes: whole, unknown: [] };
  const names = query.split(/[\s,;]+/).filter(Boolean);
  const found = names.map((name) => genesByName().get(plainGene(name)));
  // Many plain words have been some gene's alias, so a list without commas needs symbols.
  const isList = /[,;]/.test(query) ? found.some(Boolean) : found.every((genes) => genes && !genes[0].alias);
  return isList ? { genes: found.flatMap((genes) => genes ?? []), unknown: names.filter((_, i) => !found[i]) } : { genes: [], unknown: [] };
}

const wordsOfSets = new WeakMap();

/** The terms among `names` and `ids` that have this name or id, and then those that hold these words. */
function termsNamed(query, sets) {
  if (!wordsOfSets.has(sets)) wordsOfSets.set(sets, sets.names.map((name, term) => [plainWords(name), plainWords(sets.ids[term])]));
  const [wanted, found] = [plainWords(query), []];
  wordsOfSets.get(sets).forEach(([name, id], term) => {
    const isExact = name === wanted || id === wanted || sets.names[term] === query;
    if (isExact || (wanted.trim() && name.includes(wanted))) found.push({ term, name: sets.names[term], id: sets.ids[term], isExact });
  });
  return sortedBy(found, (row) => (row.isExact ? 0 : row.name.length));
}

const geneName = ({ symbol, alias }) => (alias ? `${symbol} (also called ${alias})` : symbol);

function featuresWithGenes(genes) {
  const rows = features.map((row) => {
    const ranks = genes.map((gene) => ({ ...gene, rank: row.genes.indexOf(gene.symbol) + 1 })).filter(({ rank }) => rank);
    const why = ranks.map((gene) => `${geneName(gene)} is its gene no. ${gene.rank}`).join("; ");
    return { ...row, why, order: ranks.reduce((sum, { rank }) => sum - 1000 + rank, 0) };
  });
  return sortedBy(rows.filter((row) => row.why), (row) => row.order);
}

function featuresWithTerms(terms) {
  const wanted = new Set(terms.map(({ id }) => id));
  const rows = sortedBy(featureTerms().filter((row) => wanted.has(row.id)), (row) => row.pval_adj);
  return rows.map((row) => ({ ...features[row.feature], why: `enriched for “${row.name}” (adj. p ${format.pval(row.pval_adj)})` }));
}

function featuresMatching(query, genes) {
  const terms = termsNamed(query, data.features.terms);
  const exact = terms.filter((term) => term.isExact);
  const wanted = plainWords(query);
  const because = (why, test) => features.filter(test).map((row) => ({ ...row, why }));
  const rows = [
    ...because("its number", (row) => String(row.feature) === query.trim()),
    ...because("its label", (row) => plainWords(row.label) === wanted),
    ...featuresWithGenes(genes),
    ...because("it follows that protein", (row) => row.proteins?.split(",").some((name) => plainWords(name) === wanted)),
    ...featuresWithTerms(exact.length ? exact : terms),
    ...because("it is flagged so", (row) => flagsOf(row).split(", ").includes(query.trim().toLowerCase())),
  ];
  const seen = new Set();
  return rows.filter(({ feature }) => !seen.has(feature) && seen.add(feature));
}

const WHY = text("Why it matched", (row) => row.why);
const matchedFeatures = (rows, empty) => table("features", rows, [FEATURE_NAME, WHY, { ...STABILITY, optional: true }], { noun: "feature", empty });
const everySet = async () => [data.features.terms, ...(await Promise.all([...new Set(data.results.map((r) => r.sets))].filter(Boolean).map(block)))];

async function searchView({ params: { q: query = "" } }) {
  const { genes, unknown } = genesNamed(query);
  const byId = new Map((await everySet()).flatMap((sets) => termsNamed(query, sets)).map((term) => [term.id, term]));
  const terms = sortedBy([...byId.values()], (term) => (term.isExact ? 0 : term.name.length));
  const rows = query.trim() ? featuresMatching(query, genes) : [];
  const termColumns = [
    text("Term", (row) => row.name, (row) => link(address("term", row.id), row.name)),
    text("Why it matched", (row) => (row.isExact ? "its name or id" : "its name has these words")),
  ];
  return [
    html("h1", {}, `Search: ${query}`),
    !genes.length && !terms.length && !rows.length &&
      panel(null, html("p", {}, "Nothing matches. Search goes by whole gene symbols and aliases, whole words of terms, term ids, and feature numbers.")),
    genes.length > 0 && panel("Genes",
      html("p", {}, joined(genes.map(({ symbol, alias }) => [geneLink(symbol), alias && ` (also called ${alias})`]))),
      note("Open one for its effect in every result.", unknown.length > 0 && ` Not among these cells’ genes: ${unknown.join(", ")}.`)),
    (rows.length > 0 || genes.length > 0) && panel("Features", matchedFeatures(rows, "No feature has it among its genes.")),
    terms.length > 0 && panel("Terms", table("terms", terms, termColumns, { noun: "term" })),
  ];
}
