// Finds frames by plain text or by a regular expression, and says what share of the samples has one.

const LONGEST_SEARCH_SECONDS = 10;
const [searchBox, patternSwitch, matched] = ["search", "is-pattern", "matched"].map(byId);
let stopSearching = () => {};

function search() {
  const query = searchBox.value;
  stopSearching();
  if (!query) return setMatches(null);
  if (patternSwitch.checked) return searchForPattern(query);
  const text = query.toLowerCase();
  setMatches([...frames.values()].filter((frame) => frame.name.toLowerCase().includes(text) || frame.reason === text));
}

// A pattern can take years, and only a worker can be ended in the middle of one.
const matcherUrl = URL.createObjectURL(
  new Blob(["onmessage = ({ data }) => postMessage(data.names.map((name) => data.pattern.test(name)));"], {
    type: "text/javascript",
  }),
);

function searchForPattern(query) {
  let pattern;
  try {
    pattern = new RegExp(query.replace(/^\.\*(?![?*+{])/, ""), "i"); // a leading .* changes only the time that it takes
  } catch (error) {
    return refuse(`This is not a valid regular expression: ${error.message.split(": ").at(-1)}.`);
  }
  const [worker, searched] = [new Worker(matcherUrl), [...frames.values()]];
  const tooSlow = `The search was stopped after ${LONGEST_SEARCH_SECONDS} seconds. Try a simpler pattern.`;
  const timer = setTimeout(() => refuse(tooSlow), LONGEST_SEARCH_SECONDS * 1000);
  stopSearching = () => {
    clearTimeout(timer);
    worker.onmessage = worker.onerror = null;
    worker.terminate();
  };
  worker.onmessage = ({ data: isMatch }) => {
    stopSearching();
    setMatches(searched.filter((_, at) => isMatch[at]));
  };
  worker.onerror = (event) => {
    event.preventDefault();
    refuse("The browser could not run this pattern.");
  };
  worker.postMessage({ pattern, names: searched.map((frame) => frame.name) });
  setMatches(null, "Searching\u2026");
}

function refuse(problem) {
  stopSearching();
  setMatches(null, problem);
  matched.className = "problem";
}

function setMatches(found, message = "") {
  state.matches = found && new Set(found);
  Object.assign(matched, { textContent: message, className: "" });
  showMatchedShare();
  showFunctions();
  draw();
}

// Of the samples, those with a match anywhere in their stack.
function showMatchedShare() {
  const { matches, zoomed, root } = state;
  if (!matches || !zoomed) return;
  const inAll = matchedIn(root);
  let text = shares(inAll, root);
  if (zoomed.parent) {
    const shown = matchedIn(zoomed);
    text = `${sizeOf(shown) ? shares(shown, zoomed) : "none"} of what is shown, ${text} of all`;
  }
  matched.textContent = sizeOf(inAll) ? `Matched: ${text}` : "No match.";
  matched.className = sizeOf(inAll) ? "" : "problem";
}

function startSearch() {
  searchBox.addEventListener("input", search);
  patternSwitch.addEventListener("change", search);
}
