// Weights, shares and frames in words.

const TIME = [[1e9, "s"], [1e6, "ms"], [1e3, "\u00b5s"]];
const UNITS = new Map([
  ["nanoseconds", TIME],
  ["bytes", [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"]]],
]);
const LARGELY_UNNAMED = { leaves: 0.25, anywhere: 0.5 };

function inUnits(number, units, plain) {
  const [size, word] = units?.find(([size]) => number >= size) ?? [1, plain];
  return `${(number / size).toLocaleString("en", { maximumFractionDigits: 2 })} ${word}`;
}

function amount(weight) {
  const { name, unit } = state.graph;
  const word = unit === "nanoseconds" ? "ns" : unit && unit !== "count" ? unit : name;
  return inUnits(weight, UNITS.get(unit), weight === 1 && word === "samples" ? "sample" : word);
}

function percent(part, whole) {
  const text = (whole ? (100 * part) / whole : 0).toFixed(1);
  return part && text === "0.0" ? "<0.1%" : `${text}%`;
}

function shares(sum, whole) {
  const now = percent(sum.weight, whole.weight);
  return isComparison ? `${now} (was ${percent(sum.base, whole.base)})` : now;
}

// As a share of the base's total, which is how pprof gives a difference.
function change(sum) {
  const difference = differenceOf(sum);
  const text = ((100 * Math.abs(difference)) / (state.root.base * state.baseScale)).toFixed(1);
  return `${text === "0.0" ? "" : difference > 0 ? "+" : "\u2212"}${text}%`;
}

function describeWeight(what, sum) {
  const [now, was] = ["weight", "base"].map((side) => `${amount(sum[side])} (${percent(sum[side], state.root[side])})`);
  if (!isComparison) return `${what}: ${now}.`;
  return `${what}: ${now}, was ${was}, ${data.comparison.isNormalized ? "change in share" : "change"} ${change(sum)}.`;
}

function describeWeights(total, own) {
  const lines = [describeWeight("Total", total), describeWeight("Own", own)];
  return isComparison ? lines : [lines.join(" ")];
}

function describePresence({ weight, base }) {
  return isComparison && (!weight ? "Only in the base." : !base && "Not in the base.");
}

const describeReason = ({ reason, advice }) => reason && `Unnamed: ${reason}. ${advice}`;
const sentences = (...parts) => parts.filter(Boolean).join(" ");

function describePlace({ frame, stacks, depth }) {
  const places = placesOf(stacks, ({ steps }) => steps[depth]);
  const [[place], others] = [places[0], places.length - 1];
  const [one, many] = frame.reason ? ["address", "addresses"] : ["line", "lines"];
  return others && place ? `${place}, and ${others} other ${others === 1 ? one : many}` : place;
}

function describe(node) {
  const { frame, parent } = node;
  const circumstances = sentences(
    describePresence(node),
    frame.kind === "process" ? "Process." : frame.executable && `In ${frame.executable}.`,
    frame.inlined && `Inlined into ${parent.frame.name.slice(0, 200)}.`,
    describeReason(frame),
  );
  return [frame.name, ...describeWeights(node, ownOf(node)), describePlace(node), circumstances].filter(Boolean);
}

function describeHottest({ frames: [{ reason }] }, { own, places }) {
  const [place, sum] = places[0] ?? [];
  const side = own.weight ? "weight" : "base";
  const of = `${percent(sum?.[side], own[side])} of its own${side === "base" ? " in the base" : ""}`;
  return place && `Hottest ${reason ? "address" : "line"}: ${place}, with ${of}.`;
}

function describeFunction(called, figures) {
  const { total, own, widest } = figures;
  const circumstances = sentences(
    describePresence(total),
    called.owner && `In ${called.owner}.`,
    `These figures cover all of its calls${state.zoomed.parent ? " in what is shown" : ""}.`,
    widest && widthOf(widest) < NARROWEST_SEEN && "It is too narrow to see: choose its row again to zoom to it.",
    describeReason(called.frames[0]),
  );
  return [called.name, ...describeWeights(total, own), describeHottest(called, figures), circumstances].filter(Boolean);
}

function describeSide(weight, { times: [from, to], duration }) {
  const over = duration ? ` over ${inUnits(duration, [[3600e9, "h"], [60e9, "min"], ...TIME], "ns")}` : "";
  return `${amount(weight)}${over}${from ? `, ${from} to ${to.replace(from.slice(0, 11), "")} UTC` : ""}.`;
}

// The lines at the top of the page, and the warnings below them.
function summarize() {
  const { root } = state;
  if (!root) return [["There are no samples."], []];
  const [now, unnamed] = [describeSide(root.weight, data.sides[0]), unnamedWeights()];
  if (!isComparison) return [[`${now} ${percent(unnamed.leaves.weight, root.weight)} end in an unnamed frame.`], []];
  const warnings = [["weight", "The new side"], ["base", "The base"]].map(([side, name]) => {
    const isLargely = Object.entries(LARGELY_UNNAMED).some(([where, least]) => unnamed[where][side] >= least * root[side]);
    const [leaves, anywhere] = [unnamed.leaves, unnamed.anywhere].map((sum) => percent(sum[side], root[side]));
    const figures = `${anywhere} of its frames, and ${leaves} of its samples end in one`;
    return isLargely && `${name} is largely unnamed: ${figures}. Those frames are compared only by their file, so supply its symbols.`;
  });
  const files = data.comparison.flattened.map((name) => name || "(unknown)");
  const listed = files.slice(0, 3).join(", ") + (files.length > 3 ? ` and ${files.length - 3} more` : "");
  warnings.push(listed && `Only one side has the inlined calls of ${listed}, so they are folded into their callers.`);
  return [[`New: ${now}`, `Base: ${describeSide(root.base, data.sides[1])}`], warnings.filter(Boolean)];
}

function describeTable() {
  const { zoomed } = state;
  const measure = !isComparison ? "Shares of the whole profile" : data.comparison.isNormalized ? "Changes in share" : "Changes, in % of the base's total";
  return zoomed?.parent ? `${measure}, within ${zoomed.frame.name.slice(0, 200)}` : measure;
}
