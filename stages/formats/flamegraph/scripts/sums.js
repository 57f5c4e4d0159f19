// The figures of a box, a function and a search. None counts a stack twice, however it recurses.

const sumOf = (stacks) => stacks.reduce(add, noWeight());
const ownOf = (node) => sumOf(node.stacks.filter(({ steps }) => steps.length === node.depth + 1));

// Adds stacks up by a key, and gives [key, sum] with the heaviest first. The base only breaks ties.
function ranked(stacks, keyOf) {
  const sums = new Map();
  for (const stack of stacks) add(entryOf(sums, keyOf(stack), noWeight), stack);
  return [...sums].sort(([, one], [, other]) => other.weight - one.weight || other.base - one.base);
}

// Two builds share no lines, so the base's count only for what the new side lacks.
function placesOf(stacks, stepOf) {
  const newer = stacks.filter((stack) => stack.weight);
  return ranked(newer.length ? newer : stacks, (stack) => stepOf(stack).place);
}

// The own and the total weight of each function at or below a node.
function functionsBelow({ stacks, depth }) {
  const entries = new Map();
  for (const stack of stacks) {
    const { steps } = stack;
    for (let at = depth; at < steps.length; at++) {
      const called = steps[at].frame.function;
      if (!called) continue;
      let entry = entries.get(called);
      if (!entry) entries.set(called, (entry = { function: called, own: noWeight(), total: noWeight(), last: null }));
      if (entry.last !== stack) add(entry.total, (entry.last = stack));
      if (at === steps.length - 1) add(entry.own, stack);
    }
  }
  return [...entries.values()];
}

// One function, at or below a node. A recursive one's caller is that of its outermost call.
function examine(called, top) {
  const outermost = ({ steps }) => steps.findIndex((step, at) => at >= top.depth && step.frame.function === called);
  const stacks = top.stacks.filter((stack) => outermost(stack) >= 0);
  const ending = stacks.filter(({ steps }) => steps.at(-1).frame.function === called);
  const callerOf = (stack) => {
    const { frame } = stack.steps[outermost(stack) - 1];
    return frame.function ?? frame;
  };
  return {
    total: sumOf(stacks),
    own: sumOf(ending),
    callers: ranked(stacks, callerOf),
    places: placesOf(ending, ({ steps }) => steps.at(-1)),
    widest: widestBox(called, top, new Set(stacks)),
  };
}

function widestBox(called, top, stacks) {
  let widest = null;
  for (const pending = [top]; pending.length; ) {
    const node = pending.pop();
    if ((widest && sizeOf(node) <= sizeOf(widest)) || !node.stacks.some((stack) => stacks.has(stack))) continue;
    if (node.frame.function === called) widest = node;
    else for (const child of childrenOf(node).toSorted((one, other) => sizeOf(one) - sizeOf(other))) pending.push(child);
  }
  return widest;
}

const matchedIn = (node) => sumOf(node.stacks.filter(({ steps }) => steps.some(({ frame }) => state.matches.has(frame))));

// The samples that end in an unnamed frame, and the samples weighted by the unnamed part of their stack.
function unnamedWeights() {
  const [leaves, anywhere] = [noWeight(), noWeight()];
  for (const stack of state.root.stacks) {
    let [all, unnamed] = [0, 0];
    for (const { frame } of stack.steps) {
      if (frame.function && !frame.inlined) all++;
      if (frame.reason) unnamed++;
    }
    if (stack.steps.at(-1).frame.reason) add(leaves, stack);
    if (unnamed) add(anywhere, { weight: (stack.weight * unnamed) / all, base: (stack.base * unnamed) / all });
  }
  return { leaves, anywhere };
}
