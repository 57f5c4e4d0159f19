// The two themes, the colour of each box, and the legend.

const STYLES = new Map([
  ["native", { hue: 24, saturation: 90, label: "native" }],
  ["go", { hue: 192, saturation: 62, label: "Go" }],
  ["kernel", { hue: 48, saturation: 80, label: "kernel" }],
  ["other", { hue: 112, saturation: 42, label: "other runtime" }],
  ["process", { hue: 226, saturation: 55, label: "process" }],
  ["unnamed", { hue: 0, saturation: 0, label: "unnamed" }],
]);
// Lightness in percent, and how much of a style's saturation is kept.
const LIGHT = { box: 72, inlined: 87, same: 88, changed: 68, vividness: 1, text: "#1f2328", match: "hsl(290 85% 76%)" };
const DARK = { box: 30, inlined: 20, same: 24, changed: 40, vividness: 0.8, text: "#f0f4f8", match: "hsl(290 65% 44%)" };
const INLINED_MARK = "\u21b3 ";
let theme = LIGHT;

function styleOf({ kind, reason }) {
  const name = reason ? "unnamed" : kind === "root" ? "process" : kind === "rust" || !kind ? "native" : kind;
  return STYLES.get(name) ?? STYLES.get("other");
}

function styleColour({ hue, saturation }, inlined, shade = 0) {
  const lightness = inlined ? theme.inlined + shade / 2 : theme.box + shade;
  return `hsl(${hue + shade} ${saturation * theme.vividness}% ${lightness}%)`;
}

// From -1 for what is gone to 1 for what is new.
function changeColour(growth) {
  const strength = Math.abs(growth) ** 0.75;
  const lightness = theme.same + (theme.changed - theme.same) * strength;
  return `hsl(${growth > 0 ? 2 : 212} ${90 * strength * theme.vividness}% ${lightness}%)`;
}

function colourOf(node) {
  const { frame, weight, base } = node;
  if (state.matches?.has(frame)) return theme.match;
  if (isComparison) return changeColour(differenceOf(node) / Math.max(weight, base * state.baseScale));
  frame.shade ??= ([...frame.name.slice(0, 64)].reduce((hash, char) => (hash * 31 + char.codePointAt(0)) % 997, 0) % 9) - 4;
  return styleColour(styleOf(frame), frame.inlined, frame.shade);
}

function legendEntries() {
  if (isComparison) {
    const steps = { gone: -1, less: -0.5, same: 0, more: 0.5, new: 1 };
    return Object.entries(steps).map(([label, growth]) => [label, changeColour(growth)]);
  }
  const all = [...frames.values()];
  const used = new Set(all.map(styleOf));
  const entries = [...STYLES.values()].filter((style) => used.has(style)).map((style) => [style.label, styleColour(style)]);
  if (all.some((frame) => frame.inlined)) entries.push([`${INLINED_MARK}inlined`, styleColour(STYLES.get("native"), true)]);
  return entries;
}

function showLegend() {
  const swatches = legendEntries().map(([label, colour]) => {
    const swatch = element("span", label);
    swatch.style.background = colour;
    return swatch;
  });
  byId("legend").replaceChildren(...swatches, isComparison ? " A box is as wide as both sides together." : "");
}

function setTheme(isDark) {
  theme = isDark ? DARK : LIGHT;
  document.documentElement.classList.toggle("dark", isDark);
  byId("dark").setAttribute("aria-pressed", isDark);
  showLegend();
  draw();
}

function startTheme() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
  byId("dark").addEventListener("click", () => setTheme(theme !== DARK));
  setTheme(prefersDark.matches);
}
