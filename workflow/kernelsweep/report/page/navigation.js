"use strict";
// The URL's fragment is the page's only state: controls call navigate(), and renderPage() reads the result.
//
// Parameters form groups: the selection (kernel, device, size, variant), each table's (NAME.search, NAME.sort, ...),
// and `view`, the id of the element to scroll to. A navigation replaces the groups that it names and keeps the others.

const focusedElementByHash = new Map();
// Resolves when the latest navigation is rendered. Renders are chained, so that they cannot interleave.
let ready = Promise.resolve();

function getParameterGroup(key) {
  if (key.includes(".")) return key.split(".")[0];
  return key === "view" ? key : "selection";
}

function formatHash(parameters) {
  return `#${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`;
}

// A fragment with no value is an element's id, a kernel's name or a variant's id.
function parseHash(hash) {
  const parameters = Object.fromEntries(new URLSearchParams(hash.slice(1)));
  const [name] = Object.keys(parameters);
  if (!name || hash.includes("=")) return parameters;
  if (getElement(name)?.matches("section, .finding")) return { view: name };
  return findChoice({ kernel: name }) ? { kernel: name, view: "figures" } : { variant: name, view: "code" };
}

function mergeParameters(current, changes) {
  const replacedGroups = new Set(Object.keys(changes).map(getParameterGroup));
  // The filters of one choice's ranking would hide the rows of another.
  if (replacedGroups.has("selection") && resolveSelection(changes).choice !== resolveSelection(current).choice) {
    replacedGroups.add("ranking");
  }
  const kept = Object.entries(current).filter(([key]) => !replacedGroups.has(getParameterGroup(key)));
  return { ...Object.fromEntries(kept), ...changes };
}

// Consecutive navigations with the same `editId`, such as the keystrokes in one field, share a history entry.
function navigate(changes, { shouldScroll = true, editId = null } = {}) {
  const hash = formatHash(mergeParameters(parseHash(location.hash), changes));
  const shouldReplace = hash === location.hash || (editId !== null && history.state?.editId === editId);
  focusedElementByHash.set(location.hash, document.activeElement);
  history[shouldReplace ? "replaceState" : "pushState"]({ editId }, "", hash);
  return scheduleRender(shouldScroll);
}

function scheduleRender(shouldScroll) {
  ready = ready.catch(reportError).then(async () => {
    const parameters = parseHash(location.hash);
    await renderPage(parameters);
    if (shouldScroll) focusView(parameters.view ?? (parameters.variant ? "code" : parameters.kernel && "figures"));
  });
  return ready;
}

function focusView(id) {
  const view = id && getElement(id);
  if (!view) return;
  view.tabIndex = -1;
  view.focus({ preventScroll: true });
  view.scrollIntoView();
}

function startNavigation() {
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    navigate(parseHash(link.hash));
  });
  // An entry with no state was typed into the address bar. For the others, the browser restores the scroll position.
  addEventListener("popstate", async ({ state }) => {
    await scheduleRender(state === null);
    focusedElementByHash.get(location.hash)?.focus({ preventScroll: true });
  });
  scheduleRender(true);
}
