// The profile's stacks and call tree, and what the page is showing of them.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const isComparison = Boolean(data.comparison);
const state = {
  graph: null,
  root: null,
  baseScale: 0, // what the base's weights are multiplied by for widths, colours and changes. Amounts are as measured
  zoomed: null,
  selected: null, // a node
  selectedFunction: null, // that node's, or the one of a table row
  pointed: null,
  matches: null, // the frames that the search found, or null without a search
};

// The profile's text reaches the page only through textContent and fillText, so it is never markup.
function element(tag, textContent = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent }, properties);
}

function entryOf(map, key, create) {
  if (!map.has(key)) map.set(key, create());
  return map.get(key);
}

const frames = new Map(); // those of the graphs that were read
const functions = new Map();
const ROOT_STEP = { frame: { name: "all", kind: "root" }, place: "" };

// A function is a name in a file, inlined or not. Without a file, as in Python, it belongs to its process.
function frameOf(index, process) {
  const [name, kind, executable, inlined, reason, advice] = data.frames[index].map((text) => data.strings[text]);
  const owner = executable || process;
  return entryOf(frames, `${index}/${owner}`, () => {
    const ofFunction = entryOf(functions, `${owner.length}/${owner}${name}`, () => ({ name, owner, frames: [] }));
    const frame = { name, kind, executable, inlined, reason, advice, function: ofFunction };
    ofFunction.frames.push(frame);
    return frame;
  });
}

// A step is a frame with its line or address. A location has a step for each inlined call.
function stepsOf(location, process) {
  const numbers = data.locations[location];
  return Array.from({ length: numbers.length / 2 }, (_, at) => ({
    frame: frameOf(numbers[2 * at], process),
    place: data.strings[numbers[2 * at + 1]],
  }));
}

function firstSteps(name) {
  if (!name) return [ROOT_STEP];
  return [ROOT_STEP, { frame: entryOf(frames, `process/${name}`, () => ({ name, kind: "process" })), place: "" }];
}

// Every figure on the page is a sum over these. A stack's step number N is drawn in row N.
function readStacks(numbers, factor) {
  const [stacks, locations] = [[], []];
  let [process, first, known] = [null, [], new Map()];
  for (let at = 0; at < numbers.length; ) {
    const name = data.strings[numbers[at++]];
    if (name !== process) [process, first, known] = [name, firstSteps(name), new Map()];
    locations.length = numbers[at++];
    for (let left = numbers[at++]; left; left--) locations.push(numbers[at++]);
    const steps = [...first];
    for (const location of locations) {
      for (const step of known.get(location) ?? entryOf(known, location, () => stepsOf(location, process))) steps.push(step);
    }
    stacks.push({ steps: steps.slice(), weight: numbers[at++] * factor, base: isComparison ? numbers[at++] * factor : 0 });
  }
  return stacks;
}

const noWeight = () => ({ weight: 0, base: 0 });

function add(sum, { weight, base }) {
  sum.weight += weight;
  sum.base += base;
  return sum;
}

// A box's width. In a comparison it holds both sides, so that what only one side has is drawn too.
const sizeOf = ({ weight, base }) => weight + base * state.baseScale;
const differenceOf = ({ weight, base }) => weight - base * state.baseScale;

function nodeOf(stacks, parent) {
  const depth = parent ? parent.depth + 1 : 0;
  const frame = (stacks.find((stack) => stack.weight) ?? stacks[0]).steps[depth].frame;
  return { ...stacks.reduce(add, noWeight()), stacks, parent, depth, frame, start: 0, children: null };
}

// They are made when first asked for: most of a large tree is too narrow ever to be drawn.
function childrenOf(node) {
  if (node.children) return node.children;
  const groups = new Map();
  for (const stack of node.stacks) {
    const frame = stack.steps[node.depth + 1]?.frame;
    if (frame) entryOf(groups, isComparison && frame.function ? frame.name : frame, () => []).push(stack);
  }
  node.children = [...groups.values()].map((stacks) => nodeOf(stacks, node));
  node.children.sort(({ frame: one }, { frame: other }) => (one.name > other.name) - (one.name < other.name));
  let start = node.start;
  for (const child of node.children) [child.start, start] = [start, start + sizeOf(child)];
  return node.children;
}

const largest = (nodes) => nodes.reduce((best, node) => (sizeOf(node) > sizeOf(best) ? node : best), nodes[0]);
