// Zooming and selecting, by pointer and by keyboard.

function zoom(node) {
  if (node === state.zoomed) return;
  state.zoomed = node;
  byId("reset").disabled = !node?.parent;
  showMatchedShare();
  addUpFunctions();
  draw();
}

function scrollToRow({ depth }) {
  const y = depth * ROW;
  view.scrollTop = Math.min(Math.max(view.scrollTop, y + 2 * ROW - view.clientHeight), y);
}

function select(node) {
  [state.selected, state.selectedFunction] = [node, node?.frame.function];
  showDetails(node ? describe(node) : []);
  markSelectedFunction()?.scrollIntoView({ block: "nearest" });
  if (node) scrollToRow(node);
  draw();
}

// The zoom stays, since the table describes it. Only a second choice goes to a function that is too narrow to see.
function selectFunction(called) {
  const figures = examine(called, state.zoomed);
  const { widest } = figures;
  const isHidden = widest && widthOf(widest) < NARROWEST_SEEN;
  if (isHidden && called === state.selectedFunction && !state.selected) {
    zoom(widest);
    canvas.focus({ preventScroll: true }); // its row was replaced
    return select(widest);
  }
  [state.selected, state.selectedFunction] = [null, called];
  showDetails(describeFunction(called, figures), callerLines(figures));
  markSelectedFunction();
  if (widest && !isHidden) scrollToRow(widest);
  draw();
}

function reset() {
  view.scrollTop = 0;
  zoom(state.root);
  select(null);
}

function neighbour(node, key) {
  if (key === "ArrowUp") return node.parent;
  if (key === "ArrowDown") return node.depth < state.zoomed.depth ? rows[node.depth + 1][0].node : largest(childrenOf(node));
  const row = (rows[node.depth] ?? []).map((box) => box.node);
  return key === "ArrowLeft" ? row.findLast((other) => other.start < node.start) : row.find((other) => other.start > node.start);
}

function onGraphKey(event) {
  const node = state.selected ?? state.zoomed;
  if (!node) return;
  if (event.key === "Enter") zoom(node);
  if (!event.key.startsWith("Arrow")) return;
  event.preventDefault();
  const next = neighbour(node, event.key) ?? node;
  if (widthOf(next) < NARROWEST) zoom(next);
  select(next);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") {
    if (event.target === searchBox && searchBox.value) {
      searchBox.value = "";
      search();
    } else reset();
    canvas.focus({ preventScroll: true });
  } else if (event.key === "/" && event.target !== searchBox) {
    event.preventDefault();
    searchBox.select();
    searchBox.focus();
  } else if ([canvas, view, document.body].includes(event.target)) onGraphKey(event);
}

function startNavigation() {
  canvas.addEventListener("click", (event) => {
    const node = nodeAt(event);
    if (!node) return;
    zoom(node);
    select(node);
  });
  byId("reset").addEventListener("click", () => {
    reset();
    canvas.focus({ preventScroll: true }); // the button is now disabled, and would take no keys
  });
  document.addEventListener("keydown", onKey);
  view.addEventListener("scroll", draw);
  new ResizeObserver(draw).observe(view);
}
