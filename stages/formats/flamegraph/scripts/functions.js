// The table of the functions that are shown, by their weight or, in a comparison, their change.

const MOST_ROWS = 100;
let tabulated = [];
let sortedBy = "own";
let rowsByFunction = new Map();

function addUpFunctions() {
  tabulated = state.zoomed ? functionsBelow(state.zoomed) : [];
  byId("scope").textContent = describeTable();
  sortFunctions(sortedBy);
}

function sortFunctions(column) {
  sortedBy = column;
  tabulated.sort((one, other) => Math.abs(differenceOf(other[column])) - Math.abs(differenceOf(one[column])));
  for (const each of ["own", "total"]) byId(`by-${each}`).ariaSort = each === column ? "descending" : null;
  showFunctions();
}

function showFunctions() {
  const { matches } = state;
  const listed = matches ? tabulated.filter((entry) => entry.function.frames.some((frame) => matches.has(frame))) : tabulated;
  rowsByFunction = new Map(listed.slice(0, MOST_ROWS).map((entry) => [entry.function, rowOf(entry)]));
  byId("rows").replaceChildren(...rowsByFunction.values());
  const more = listed.length - rowsByFunction.size;
  const none = matches && !listed.length ? "No function here matches the search." : "";
  byId("more").textContent = more ? `${more.toLocaleString("en")} more. Search to find them.` : none;
  markSelectedFunction();
}

function rowOf({ function: called, own, total }) {
  const { name, owner } = called;
  const [row, cell, button] = [element("tr"), element("td"), element("button", "", { title: name })];
  button.append(element("span", name.slice(0, 300)));
  if (name !== `[${owner}]`) button.append(element("small", owner));
  cell.append(button);
  row.append(cell, weightCell("Own", own), weightCell("Total", total));
  row.addEventListener("click", () => selectFunction(called));
  return row;
}

function weightCell(what, sum) {
  const title = describeWeight(what, sum);
  if (!isComparison) return element("td", percent(sum.weight, state.root.weight), { title });
  const text = change(sum);
  return element("td", text, { title, className: text === "0.0%" ? "" : differenceOf(sum) > 0 ? "more" : "less" });
}

// Returns its row, if it has one.
function markSelectedFunction() {
  const current = rowsByFunction.get(state.selectedFunction);
  for (const row of rowsByFunction.values()) row.setAttribute("aria-current", row === current);
  return current;
}

function startFunctions() {
  for (const column of ["own", "total"]) byId(`by-${column}`).addEventListener("click", () => sortFunctions(column));
  byId("show-functions").addEventListener("click", ({ target }) => {
    byId("functions").hidden = !byId("functions").hidden;
    target.setAttribute("aria-pressed", !byId("functions").hidden);
  });
}
