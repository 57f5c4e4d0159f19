// The tooltip of the frame under the pointer, and the panel of the selected frame or function.

const [tip, details] = ["tip", "details"].map(byId);
const MOST_CALLERS = 20;
const lineOf = (text) => element("div", text);

function point(node, x, y) {
  tip.hidden = !node;
  canvas.style.cursor = node ? "pointer" : "";
  if (node !== state.pointed) {
    state.pointed = node;
    tip.replaceChildren(...(node ? describe(node).map(lineOf) : []));
    draw();
  }
  if (!node) return;
  tip.style.left = "0"; // so that it takes its full width before it is measured
  const fitsBelow = y + 20 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(x + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${Math.max(0, fitsBelow ? y + 20 : y - 12 - tip.offsetHeight)}px`;
}

// The first line is a name, which has a row to itself, so that however long it is the figures stay in sight.
function showDetails([name, ...facts], callers = []) {
  byId("name").textContent = name ?? "";
  byId("facts").replaceChildren(...(name ? facts : ["Select a frame or a function to see its whole name and figures."]).map(lineOf));
  byId("callers").replaceChildren(...callers);
  for (const part of details.children) part.scrollTop = 0;
  byId("copying").hidden = !name;
}

function callerLines({ callers, total }) {
  const lines = callers.slice(0, MOST_CALLERS).map(([{ name, kind }, sum]) => {
    return element("div", `${shares(sum, total)} ${kind === "process" ? "the process " : ""}${name.slice(0, 300)}`, { title: name });
  });
  const more = callers.length - lines.length;
  return [element("b", "Called by"), ...lines, ...(more ? [lineOf(`and ${more.toLocaleString("en")} more`)] : [])];
}

// navigator.clipboard is missing from a page that is served over plain HTTP, as a CI job's files may be.
function copy(part) {
  getSelection().selectAllChildren(part);
  document.execCommand("copy");
}

function startDetails() {
  canvas.addEventListener("mousemove", (event) => point(nodeAt(event), event.clientX, event.clientY));
  // After any of these, the pointer may no longer be over the frame that the tooltip describes.
  for (const [target, name] of [[canvas, "mouseleave"], [canvas, "click"], [view, "wheel"], [window, "keydown"], [window, "blur"]]) {
    target.addEventListener(name, () => point(null), { passive: true });
  }
  byId("copy-name").addEventListener("click", () => copy(byId("name")));
  byId("copy-all").addEventListener("click", () => copy(details));
}
