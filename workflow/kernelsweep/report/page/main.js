"use strict";
// Assembles the page, and renders the state that the URL holds. This script runs last.

let shownChoice, shownRow, details;

async function showVariant(row) {
  details ??= await decompressJson(getElement("details"));
  const addDetails = (overviewRow) => overviewRow && { ...overviewRow, ...readRow(details.rows, overviewRow.index) };
  const baseline = rowsById.get(details.rows.baseline_id[row.index]);
  getElement("variant").replaceChildren(createVariantView(addDetails(row), addDetails(baseline), details));
  scrollToFirstChanges(getElement("variant"));
}

function showChoiceAnswer(choice) {
  const { answer, detail, failures } = choice;
  const heading = createElement("b", {}, `${answer}.`);
  getElement("choice-answer").replaceChildren(
    createElement("p", {}, createSeverityLabel(choice), " ", heading, " ", detail),
    createElement("ul", { className: "failure-list" }, ...failures.map((text) => createElement("li", {}, text))),
  );
}

async function showChoice(choice) {
  const { kernel, device, choices: sizeChoices, figures: kernelFigures } = choice.section;
  getElement("section").selectedIndex = data.sections.indexOf(choice.section);
  getElement("choice").replaceChildren(...sizeChoices.map(({ size }) => new Option(size || "the only one")));
  getElement("choice").selectedIndex = sizeChoices.indexOf(choice);
  showChoiceAnswer(choice);
  getElement("choice-table").replaceChildren(createDataTable("ranking", choice.rows, RESULT_COLUMNS));
  await showFigures(getElement("plots"), [
    ...listFigures(choice.figures, formatTitle(kernel, device, choice.size)),
    ...listFigures(kernelFigures, formatTitle(kernel, device)),
    ...listFigures(data.devices[device], device),
  ]);
}

async function renderPage(parameters) {
  const { choice, row, warning } = resolveSelection(parameters);
  for (const node of document.querySelectorAll(".selection-warning")) node.textContent = warning;
  if (row !== shownRow) await showVariant(row);
  if (choice !== shownChoice) await showChoice(choice);
  [shownChoice, shownRow] = [choice, row];
  // The URL may have changed during the awaits, and a table must not overwrite what is being typed.
  for (const table of tablesByName.values()) table.update(parseHash(location.hash));
}

function createVariantSections() {
  const failures = rows.filter(isFailed);
  getElement("all-answers").append(createDataTable("answers", choices, ANSWER_COLUMNS));
  getElement("variants").append(createDataTable("variants", rows, [...CASE_COLUMNS, ...RESULT_COLUMNS]));
  getElement("failures").append(
    failures.length ? createDataTable("failures", failures, FAILURE_COLUMNS) : createElement("p", {}, "None."));

  const [sectionMenu, choiceMenu] = [getElement("section"), getElement("choice")];
  const getSectionChoices = () => data.sections[sectionMenu.selectedIndex].choices;
  const selectChoice = (choice) => navigate(getChoiceParameters(choice), { shouldScroll: false });
  for (const { kernel, device } of data.sections) sectionMenu.append(new Option(formatTitle(kernel, device)));
  sectionMenu.onchange = () => selectChoice(getSectionChoices()[0]);
  choiceMenu.onchange = () => selectChoice(getSectionChoices()[choiceMenu.selectedIndex]);
}

function showOpeningFigures() {
  const subject = getElement("opening")?.querySelector("h2").textContent;
  const containers = [...document.querySelectorAll("[data-figure]")];
  return Promise.all(containers.map((container) => {
    const name = container.dataset.figure;
    return showFigures(container, [{ name, figure: data.opening_figures[name], subject }]);
  }));
}

if (choices.length) createVariantSections();
ready = showOpeningFigures();
startNavigation();
addEventListener("beforeprint", prepareForPrint);
addEventListener("afterprint", restoreAfterPrint);
