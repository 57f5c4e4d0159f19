"use strict";
// The profile's text reaches the page only through textContent and fillText, so it is never markup.

const ROW = 18;
const NARROWEST = 0.25; // pixels; whatever is narrower is skipped with all below it
const FONT = "12px system-ui, sans-serif";
const INLINED_MARK = "\u21b3 ";
const STYLES = {
  native: { hue: 24, saturation: 90, label: "native" },
  go: { hue: 192, saturation: 62, label: "Go" },
  kernel: { hue: 48, saturation: 80, label: "kernel" },
  other: { hue: 112, saturation: 42, label: "other runtime" },
  process: { hue: 226, saturation: 55, label: "process" },
  unnamed: { hue: 0, saturation: 0, label: "unnamed" },
};
const MATCH_COLOUR = "hsl(300 85% 76%)";

const byId = (id) => document.getElementById(id);
const [view, canvas, tip] = ["view", "canvas", "tip"].map(byId);
const data = JSON.parse(byId("data").textContent);
const frames = data.frames.map(readFrame);
let nodes = []; // in preorder, so a node's descendants are those from it up to its `end`
let zoomed = null;
let pointed = null;
let drawn = []; // for each depth in view, its boxes

function readFrame(fields) {
  const [name, kind, executable, inlined, reason, advice] = fields.map((index) => data.strings[index]);
  const styleName = reason ? "unnamed" : { root: "process", "": "native" }[kind] ?? kind;
  const style = Object.hasOwn(STYLES, styleName) ? STYLES[styleName] : STYLES.other;
  const shade = [...name.slice(0, 64)].reduce((hash, char) => (hash * 31 + char.codePointAt(0)) % 997, 0) % 9;
  const label = reason ? `${name} ${reason}` : inlined ? INLINED_MARK + name : name;
  return { name, kind, executable, inlined, reason, advice, style, label, colour: colourOf(style, inlined, shade) };
}

function colourOf(style, inlined, shade = 4) {
  return `hsl(${style.hue + shade - 4} ${style.saturation}% ${(inlined ? 85 : 68) + shade * (inlined ? 0.5 : 1)}%)`;
}

function readNodes(flat) {
  const all = [];
  const path = [];
  for (let at = 0; at < flat.length; at += 5) {
    const [depth, frame, weight, place, otherPlaces] = flat.slice(at, at + 5);
    while (path.length > depth) path.pop().end = all.length;
    const parent = path.at(-1);
    const start = parent ? parent.start + parent.inCallees : 0;
    if (parent) parent.inCallees += weight;
    const node = { index: all.length, end: flat.length / 5, depth, parent, start, weight, inCallees: 0 };
    all.push(Object.assign(node, { frame: frames[frame], place: data.strings[place], otherPlaces }));
    path.push(node);
  }
  return all;
}

// The weight under the outermost nodes whose frame passes, so that nothing is counted twice.
function weightUnder(passes) {
  let weight = 0;
  for (let at = 0; at < nodes.length; ) {
    const node = nodes[at];
    if (passes(node.frame)) weight += node.weight;
    at = passes(node.frame) ? node.end : at + 1;
  }
  return weight;
}

function amount(weight) {
  const { name, unit } = data.graphs[byId("graph").selectedIndex];
  const scales = {
    nanoseconds: [[1e9, "s"], [1e6, "ms"], [1e3, "\u00b5s"]],
    bytes: [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"]],
  };
  const scaled = Object.hasOwn(scales, unit) && scales[unit].find(([size]) => weight >= size);
  const [size, word] = scaled || [1, unit && unit !== "count" ? unit : name];
  return `${(weight / size).toLocaleString("en", { maximumFractionDigits: 2 })} ${word}`;
}

const share = (weight) => `${((100 * weight) / nodes[0].weight).toFixed(1)}%`;

function visibleBoxes(width) {
  const boxes = [];
  for (let node = zoomed.parent; node; node = node.parent) boxes.push({ node, x: 0, width });
  const scale = width / zoomed.weight;
  for (let at = zoomed.index; at < zoomed.end; ) {
    const node = nodes[at];
    const isWide = node.weight * scale >= NARROWEST;
    if (isWide) boxes.push({ node, x: (node.start - zoomed.start) * scale, width: node.weight * scale });
    at = isWide ? at + 1 : node.end;
  }
  return boxes;
}

// The canvas is only as tall as the window and stays put, since browsers refuse one that is 10,000 rows tall.
function draw() {
  if (!zoomed) return;
  const [width, height] = [view.clientWidth, view.clientHeight];
  const boxes = visibleBoxes(width);
  const rows = boxes.reduce((deepest, box) => Math.max(deepest, box.node.depth + 1), 0);
  byId("extent").style.height = `${Math.max(rows * ROW, height)}px`;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  const top = view.scrollTop;
  drawn = [];
  for (const box of boxes) {
    box.y = box.node.depth * ROW - top;
    if (box.y <= -ROW || box.y >= height) continue;
    (drawn[box.node.depth] ??= []).push(box);
    drawBox(pen, box);
  }
}

function drawBox(pen, { node, x, y, width }) {
  const { frame } = node;
  pen.globalAlpha = node.depth < zoomed.depth ? 0.55 : 1;
  pen.fillStyle = frame.matches ? MATCH_COLOUR : frame.colour;
  pen.fillRect(x, y, width > 3 ? width - 1 : width, ROW - 1);
  if (node === pointed) pen.strokeRect(x + 0.5, y + 0.5, Math.max(width - 2, 1), ROW - 2);
  if (width < 28) return;
  pen.font = frame.inlined ? `italic ${FONT}` : FONT;
  pen.fillStyle = "#1f2328";
  pen.fillText(fitted(pen, frame.label, width - 8), x + 4, y + ROW / 2);
}

function fitted(pen, label, room) {
  let text = label.slice(0, room / 2);
  let width = pen.measureText(text).width;
  if (text === label && width <= room) return label;
  do {
    text = text.slice(0, Math.min(text.length - 1, (text.length * room) / width));
    width = pen.measureText(`${text}\u2026`).width;
  } while (text && width > room);
  return `${text}\u2026`;
}

function describe({ frame, weight, inCallees, place, otherPlaces, parent }) {
  const others = `${otherPlaces} other ${frame.reason ? "address" : "line"}${otherPlaces === 1 ? "" : frame.reason ? "es" : "s"}`;
  return [
    frame.name,
    `${amount(weight)} (${share(weight)}), of which ${amount(weight - inCallees)} in itself`,
    place && (otherPlaces ? `${place}, and ${others}` : place),
    frame.inlined && `Inlined into ${parent.frame.name.slice(0, 200)}`,
    frame.kind === "process" ? "Process" : frame.executable && `In ${frame.executable}`,
    frame.reason && `Unnamed: ${frame.reason}. ${frame.advice}`,
  ].filter(Boolean);
}

function element(tag, textContent, style = {}) {
  const made = Object.assign(document.createElement(tag), { textContent });
  Object.assign(made.style, style);
  return made;
}

function point(node, x, y) {
  tip.hidden = !node;
  canvas.style.cursor = node ? "pointer" : "";
  if (node !== pointed) {
    pointed = node;
    tip.replaceChildren(...(node ? describe(node) : []).map((line) => element("div", line)));
    draw();
  }
  if (!node) return;
  tip.style.left = "0"; // so that it takes its full width before it is measured
  const fitsBelow = y + 20 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(x + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${Math.max(0, fitsBelow ? y + 20 : y - 12 - tip.offsetHeight)}px`;
}

function nodeAt({ offsetX, offsetY }) {
  const row = drawn[Math.floor((offsetY + view.scrollTop) / ROW)] ?? [];
  return row.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.node ?? null;
}

function zoom(node) {
  if (!node?.weight) return;
  zoomed = node;
  byId("reset").disabled = !node.parent;
  draw();
}

// Names are full of brackets and stars, so the text as typed matches too, whether or not it is a valid pattern.
function search() {
  const query = byId("search").value;
  let pattern = null;
  try {
    pattern = /^\[.*\]$/.test(query) ? null : new RegExp(query, "i");
  } catch {}
  for (const frame of frames) {
    const isIn = (text) => text.toLowerCase().includes(query.toLowerCase()) || pattern?.test(text);
    frame.matches = Boolean(query && frame.kind !== "root" && (isIn(frame.name) || frame.reason === query));
  }
  byId("matched").textContent = query && zoomed ? `Matched: ${share(weightUnder((frame) => frame.matches))}` : "";
  draw();
}

function step(key) {
  const node = pointed ?? zoomed;
  const beside = (offset) => {
    const row = drawn[node.depth] ?? [];
    return row[row.findIndex((box) => box.node === node) + offset]?.node;
  };
  const callees = (drawn[node.depth + 1] ?? []).map((box) => box.node).filter((other) => other.parent === node);
  const heaviest = callees.sort((one, other) => other.weight - one.weight)[0];
  const next = { ArrowUp: node.parent, ArrowDown: heaviest, ArrowLeft: beside(-1), ArrowRight: beside(1) }[key] ?? node;
  const y = next.depth * ROW;
  view.scrollTop = Math.min(Math.max(view.scrollTop, y + 2 * ROW - view.clientHeight), y);
  draw();
  const box = drawn[next.depth]?.find((each) => each.node === next);
  const corner = canvas.getBoundingClientRect();
  if (box) point(next, corner.left + box.x, corner.top + box.y);
}

function showGraph() {
  nodes = readNodes(data.graphs[byId("graph").selectedIndex]?.nodes ?? []);
  zoomed = null;
  canvas.width = 0;
  drawn = [];
  if (!nodes[0]?.weight) {
    byId("summary").textContent = "There are no samples.";
    return;
  }
  const unnamed = nodes.reduce((sum, node) => sum + (node.frame.reason ? node.weight - node.inCallees : 0), 0);
  const [from, to] = data.times;
  const period = from ? `, ${from} to ${to.replace(from.slice(0, 11), "")} UTC` : "";
  byId("summary").textContent = `${amount(nodes[0].weight)}${period}. ${share(unnamed)} end in an unnamed frame.`;
  zoom(nodes[0]);
  search();
}

function showLegend() {
  const used = Object.values(STYLES).filter((style) => frames.some((frame) => frame.style === style));
  byId("legend").append(...used.map((style) => element("span", style.label, { background: colourOf(style) })));
  if (frames.some((frame) => frame.inlined)) {
    const style = { background: colourOf(STYLES.native, true), fontStyle: "italic" };
    byId("legend").append(element("span", `${INLINED_MARK}inlined`, style));
  }
}

canvas.addEventListener("mousemove", (event) => point(nodeAt(event), event.clientX, event.clientY));
canvas.addEventListener("mouseleave", () => point(null));
canvas.addEventListener("click", (event) => zoom(nodeAt(event)));
canvas.addEventListener("keydown", (event) => {
  if (event.key === "Enter") zoom(pointed);
  if (!zoomed || !event.key.startsWith("Arrow")) return;
  event.preventDefault();
  step(event.key);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") zoom(nodes[0]);
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});
byId("reset").addEventListener("click", () => zoom(nodes[0]));
byId("search").addEventListener("input", search);
byId("graph").addEventListener("change", showGraph);
view.addEventListener("scroll", draw);
new ResizeObserver(draw).observe(view);

byId("graph").append(...data.graphs.map((graph) => element("option", graph.name)));
byId("graph").hidden = data.graphs.length < 2;
showLegend();
showGraph();
