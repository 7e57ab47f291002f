// Unpack the data and fill the page.

const packed = Uint8Array.from(atob(byId("data").textContent), (letter) => letter.charCodeAt(0));
const data = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
const browser = new FeatureBrowser(data.features, data.results.find((result) => result.facts)?.facts.features[0]);

function methods(heading, { methods: paragraph, parameters }) {
  const columns = [["Parameter", ([name]) => name], ["Value", ([, value]) => value]];
  return [
    html("p", {}, html("strong", {}, `${heading}. `), paragraph),
    html("details", {}, html("summary", {}, "Every parameter"), table(parameters, columns)),
  ];
}

const stored = data.results.length;
refill(byId("overview"), `${format.count(browser.features.length)} features (`, html("strong", {}, data.model), "). ",
  stored ? `${stored} stored result${stored > 1 ? "s" : ""}.` : "Nothing has been steered yet: choose a feature below, and run ss.tl.steer_feature.");
byId("local").hidden = !data.fit.local;
refill(byId("skipped"), data.skipped.map((problem) => html("p", { class: "warning" }, `Skipped. ${problem}`)));
refill(byId("results"), data.results.map((result, i) => resultSection(result, `result-${i}`, browser)));
refill(byId("contents"),
  data.results.map((result, i) => html("a", { href: `#result-${i}` }, result.key)),
  html("a", { href: "#features" }, "Features"),
  html("a", { href: "#methods" }, "Methods"));
filled(byId("methods"), {}, [methods("Features", data.fit), data.results.map((result) => methods(result.key, result)), note(data.software)]);
document.body.dataset.ready = "";
