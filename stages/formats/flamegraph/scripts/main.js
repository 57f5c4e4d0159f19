// Starts the page. It comes last, since it uses every other part.

function showGraph() {
  const at = byId("graph").selectedIndex;
  state.graph = data.graphs[at];
  const stacks = state.graph ? readStacks(data.stacks[at], state.graph.factor) : [];
  const root = (state.root = stacks.length ? nodeOf(stacks, null) : null);
  state.baseScale = !isComparison ? 0 : data.comparison.isNormalized ? root.weight / root.base : 1;
  state.pointed = state.matches = null;
  rows = [];
  const [lines, warnings] = summarize();
  byId("summary").replaceChildren(...lines.map((line) => element("span", `${line} `)));
  byId("warnings").replaceChildren(...warnings.map((line) => element("div", line)));
  showLegend();
  reset();
  search();
}

if (isComparison) document.title = document.querySelector("h1").textContent = "Differential flame graph";
byId("graph").append(...data.graphs.map((graph) => element("option", graph.name)));
byId("graph").hidden = data.graphs.length < 2;
byId("graph").addEventListener("change", showGraph);
startTheme();
startDetails();
startSearch();
startFunctions();
startNavigation();
showGraph();
