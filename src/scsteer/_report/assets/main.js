// From the address to the view.

async function resultView({ name, params }) {
  const result = data.results.find(({ key }) => key === name);
  if (!result) return null;
  const body = { rank_features: rankingView, screen_features: screenView }[result.verb] ?? steeringView;
  return [
    html("h1", {}, result.title),
    html("p", { class: "lead" }, badge(result.finding), " ", result.finding.sentence),
    await body(result, params),
    panel("How it was made", note(result.methods)),
  ];
}

const VIEWS = new Map(Object.entries({
  "": overview, features: featuresView, feature: featuresView, result: resultView,
  gene: geneView, term: termView, search: searchView, methods: methodsView,
}));
const SECTIONS = [["Findings", "", "result"], ["Features", "features", "feature"], ["Methods", "methods"]];
const [main, searchBox] = [document.querySelector("main"), document.getElementById("search")];
let shown = null;

async function render() {
  const [hash, now, before] = [location.hash, here(), shown];
  const content = await VIEWS.get(now.view)?.(now);
  if (hash !== location.hash) return;
  shown = now;
  refill(main, content ?? [html("h1", {}, "This report has no such view"), html("p", {}, link("#", "Go to its findings"))]);
  refill(document.querySelector("nav"), SECTIONS.map(([label, ...views]) =>
    html("a", { href: address(views[0]), "aria-current": views.includes(now.view) && "page" }, label)));
  if (document.activeElement !== searchBox) searchBox.value = now.view === "search" ? (now.params.q ?? "") : "";
  const heading = main.querySelector("h1, #card h2")?.textContent;
  document.title = now.view ? `${heading} · ${data.title}` : data.title;
  drawCharts();

  // On a wide screen a card opens beside its list, which stays where it is.
  const isBeside = before?.view.startsWith("feature") && now.view === "feature" && document.getElementById("list")?.offsetParent;
  if (before && (before.view !== now.view || before.name !== now.name) && !isBeside) scrollTo(0, 0);
  else if (now.params.find !== before?.params.find) document.getElementById("lookup")?.scrollIntoView({ block: "nearest" });
  document.body.dataset.ready = hash;
}

searchBox.addEventListener("input", () => {
  const to = address("search", "", { q: searchBox.value });
  // One search is one step back, however many letters it has.
  if (here().view === "search") location.replace(to);
  else location.hash = to;
});
let drawnWidth = innerWidth;
addEventListener("resize", () => innerWidth !== drawnWidth && ((drawnWidth = innerWidth), drawCharts()));
addEventListener("hashchange", render);
await render();
