"use strict";
// Views of a source or listing: its changes from the baseline's, with annotations, and its full text.

const CONTEXT_LINE_COUNT = 3;
const LINE_CLASSES = { "+": "added", "-": "removed" };

// Returns the lines of the embedded file `name`, or null if it is not embedded.
// `annotations` are [line number, text] pairs.
function readLines(details, name, annotations) {
  if (!Object.hasOwn(details.code, name)) return null;
  const lines = details.code[name].split("\n").map((text) => ({ text, annotations: [], isGenerated: false }));
  for (const [first, last] of details.generated_lines[name] ?? []) {
    for (const line of lines.slice(first - 1, last)) line.isGenerated = true;
  }
  // A source with no #line directive is not folded whole.
  if (lines.every((line) => line.isGenerated)) for (const line of lines) line.isGenerated = false;
  for (const [number, text] of annotations ?? []) lines[number - 1]?.annotations.push(text);
  return lines;
}

// Returns the lines of both files, each with a `mark`. Generated lines and blank lines are not compared.
function compareLines(baselineLines, lines) {
  const [before, after] = [baselineLines, lines].map((all) => all.filter((line) => !line.isGenerated && line.text.trim()));
  const editScript = diffLines(before.map((line) => line.text), after.map((line) => line.text));
  let afterIndex = 0;
  return editScript.map(([mark, text]) => ({ ...(mark === "-" ? { text, annotations: [] } : after[afterIndex++]), mark }));
}

function createLineNodes({ text, mark, annotations }) {
  const indentation = (mark ? "  " : "") + text.match(/^\s*/)[0];
  return [
    createElement("span", { className: LINE_CLASSES[mark] ?? "" }, mark ? `${mark} ${text}` : text),
    ...annotations.map((annotation) => createElement("span", { className: "annotation" }, `${indentation}↳ ${annotation}`)),
  ];
}

function createCodeBlock(nodes) {
  const block = createElement("pre", { tabIndex: 0 });
  for (const node of nodes) block.append(node);
  return block;
}

const createListing = (lines) => createCodeBlock(lines.flatMap(createLineNodes));

function createDiffView(lines) {
  const isNearChange = (index) =>
    lines.slice(Math.max(index - CONTEXT_LINE_COUNT, 0), index + CONTEXT_LINE_COUNT + 1).some(({ mark }) => mark !== " ");
  const isVisible = lines.map((line, index) => line.annotations.length > 0 || isNearChange(index));
  return createCodeBlock(lines.flatMap((line, index) => {
    if (isVisible[index]) return createLineNodes(line);
    if (isVisible[index + 1] === false) return [];
    const skippedCount = index - isVisible.lastIndexOf(true, index);
    return [createElement("span", { className: "skipped" }, `… ${skippedCount} unchanged`)];
  }));
}

// Annotated lines can precede the first change by more than a block's height.
function scrollToFirstChanges(container) {
  for (const block of container.querySelectorAll("pre")) {
    const offset = block.querySelector(".added, .removed")?.offsetTop ?? 0;
    if (offset > block.clientHeight / 2) block.scrollTop = offset - block.clientHeight / 4;
  }
}

// A listing can have many thousands of lines, so the content is created when it is first opened.
function createFoldedListing(summary, lines) {
  const disclosure = createDisclosure(summary);
  disclosure.addEventListener("click", () => disclosure.append(createListing(lines)), { once: true });
  return disclosure;
}

function createCodeParts(lines, baselineLines) {
  const generatedLines = lines.filter((line) => line.isGenerated);
  const changes = baselineLines ? compareLines(baselineLines, lines) : [];
  const hasChanges = changes.some(({ mark }) => mark !== " ");
  const sameNote = `The same as the baseline's${generatedLines.length ? ", apart from any generated lines" : ""}.`;
  return [
    baselineLines && createNote(hasChanges ? "Changes from the baseline." : sameNote),
    hasChanges ? createDiffView(changes) : createListing(lines.filter((line) => !line.isGenerated)),
    generatedLines.length ? createFoldedListing("Generated helpers and #line directives", generatedLines) : null,
    hasChanges || generatedLines.length ? createFoldedListing("In full", lines) : null,
  ];
}

function createOmissionNote(name) {
  const link = createElement("a", { href: `./${name.split("/").map(encodeURIComponent).join("/")}` }, name);
  const remedy = ". kernelsweep report --all-code includes it.";
  return createElement("p", { className: "note" }, "Left out of this page: ", link, remedy);
}

function createCodeView(title, details, name, baselineName, annotations) {
  if (!name) return null;
  const [lines, baselineLines] = [readLines(details, name, annotations), readLines(details, baselineName)];
  const isOmitted = !lines || (baselineName && !baselineLines);
  const parts = isOmitted ? [createOmissionNote(name)] : createCodeParts(lines, baselineLines);
  return createElement("div", {}, createElement("h3", {}, title), ...parts);
}
