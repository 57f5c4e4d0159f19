// Lays out the boxes and draws them.

const ROW = 18;
const NARROWEST = 0.25; // pixels; whatever is narrower is skipped with all below it
const NARROWEST_SEEN = 4;
const FONT = "12px system-ui, sans-serif";
const [view, canvas] = ["view", "canvas"].map(byId);
let rows = []; // for each depth, its boxes from left to right

const widthOf = (node) => Math.min(sizeOf(node) / sizeOf(state.zoomed), 1) * view.clientWidth;

function layOut() {
  const { zoomed } = state;
  const scale = view.clientWidth / sizeOf(zoomed);
  rows = [];
  for (let node = zoomed.parent; node; node = node.parent) rows[node.depth] = [{ node, x: 0, width: view.clientWidth }];
  for (let nodes = [zoomed]; nodes.length; nodes = nodes.flatMap(childrenOf).filter((node) => sizeOf(node) * scale >= NARROWEST)) {
    rows.push(nodes.map((node) => ({ node, x: (node.start - zoomed.start) * scale, width: sizeOf(node) * scale })));
  }
  byId("extent").style.height = `${Math.max(rows.length * ROW, view.clientHeight)}px`;
}

// The canvas is only as tall as the window and stays put, since browsers refuse one that is 10,000 rows tall.
function draw() {
  const [width, height] = [view.clientWidth, view.clientHeight];
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  if (!state.zoomed) return;
  layOut();
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  pen.strokeStyle = theme.text;
  const top = view.scrollTop;
  for (const row of rows.slice(Math.floor(top / ROW), Math.ceil((top + height) / ROW))) {
    for (const box of row) drawBox(pen, box, box.node.depth * ROW - top);
  }
}

function drawBox(pen, { node, x, width }, y) {
  const { zoomed, selected, selectedFunction, pointed } = state;
  pen.globalAlpha = node.depth < zoomed.depth ? 0.55 : 1;
  pen.fillStyle = colourOf(node);
  pen.fillRect(x, y, width > 3 ? width - 1 : width, ROW - 1);
  const isSameFunction = selectedFunction && node.frame.function === selectedFunction;
  if (node === selected || node === pointed || isSameFunction) {
    const line = (pen.lineWidth = node === selected || (isSameFunction && !selected) ? 2 : 1);
    pen.strokeRect(x + line / 2, y + line / 2, Math.max(width - 1 - line, 1), ROW - 1 - line);
  }
  if (width < 28) return;
  pen.font = node.frame.inlined ? `italic ${FONT}` : FONT;
  pen.fillStyle = theme.text;
  pen.fillText(fitted(pen, labelOf(node), width - 8), x + 4, y + ROW / 2);
}

// A comparison says in words too what its colours say.
function labelOf(node) {
  const { frame, weight, base } = node;
  const name = frame.inlined ? INLINED_MARK + frame.name : frame.name;
  if (isComparison) return `${name}  ${!weight ? "gone, " : !base ? "new, " : ""}${change(node)}`;
  return frame.reason ? `${name} ${frame.reason}` : name;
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

function nodeAt({ offsetX, offsetY }) {
  const row = rows[Math.floor((offsetY + view.scrollTop) / ROW)] ?? [];
  return row.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.node ?? null;
}
