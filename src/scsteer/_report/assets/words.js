// The terms of art, each explained under the table or chart that uses it, and all together under Methods.

const WORDS = {
  feature: ["Feature", "A programme of genes that vary together, found without any labels and named by its leading genes."],
  activation: ["Activation", "How strongly a cell uses a feature. The feature fires in the cells where this is not 0."],
  stability: ["Stability", "From 0 to 1, how reliably the feature is found again in other cells. From 0.75 it is stable."],
  loading: ["Loading", "What a usual activation of the feature does to a gene’s predicted expression."],
  steering: ["Steering", "Changing a feature in a model of the cells, and reading the expression that the model then predicts."],
  alpha: ["α (alpha)", "The strength of an edit."],
  effect: ["Effect", "The model’s output after the edit minus its output before, averaged over the cells that the edit reached."],
  adjusted: ["Adj. p", "Whether a change is consistent, adjusted for many tests. Most edits pass this, even random ones."],
  control: ["Control p", "How often a random edit of the same size does as much. At 0.05 or below, the change is specific to the feature."],
  term: ["Term", "A named set of genes, such as a Gene Ontology process. It is enriched if it holds more of the top genes than chance would give."],
  usable: ["Usable range", "The strengths at which the edited cells stay near real ones. Beyond it, trust the model less."],
  verdict: ["Verdict", "An activator raises the term when turned up and lowers it when turned down, and a repressor does the reverse. " +
    "Unspecific: random edits do as much. Mixed: no such pattern. Inert: no gene moves. Untested: too few cells or samples."],
  auroc: ["AUROC", "The chance that a cell of the condition uses the feature more than a reference cell does; 0.5 means alike."],
  explained: ["Explained", "The share of the difference between the two sides that goes when this feature alone is steered back. Shares need not sum to 100%."],
  gap: ["Gap", "The distance between the mean outputs of the source’s cells and the target’s."],
};

const ALPHA_MEANS = {
  scale: "The feature is multiplied by α: 1 changes nothing, 2 doubles it, 0 removes it, and below 0 it is inverted.",
  add: "α times the feature’s usual activation is added to each cell: 0 changes nothing.",
  set: "The feature is set to α times its usual activation: 0 removes it.",
};

function explained(names, mode) {
  const entry = (name) => {
    const [word, meaning] = WORDS[name];
    const more = name !== "alpha" ? "" : ` ${ALPHA_MEANS[mode ?? "scale"]}`;
    return html("div", {}, html("dt", {}, `${word}. `), html("dd", {}, meaning + more));
  };
  return html("dl", { class: "words" }, names.filter(Boolean).map(entry));
}
