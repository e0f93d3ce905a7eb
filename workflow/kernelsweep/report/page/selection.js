"use strict";
// The report's rows and choices, and their URL parameters. A choice is the ranking of one kernel, device and size.

// A shorter prefix of a hexadecimal id could be a number or a word.
const MIN_ID_PREFIX_LENGTH = 6;

const readRow = (columns, index) => Object.fromEntries(Object.keys(columns).map((name) => [name, columns[name][index]]));
const data = JSON.parse(getElement("data").textContent);
const rows = data.rows.id.map((_, index) => Object.assign(readRow(data.rows, index), { index }));
const rowsById = new Map(rows.map((row) => [row.id, row]));
const choices = linkChoices(data.sections);
const paretoFrontIds = new Set(choices.flatMap((choice) => choice.front));

// Gives each choice its `section` and `rows`, and each row its `choice`. `rows` is in the order of the choices.
function linkChoices(sections) {
  let start = 0;
  for (const section of sections) {
    for (const choice of section.choices) {
      Object.assign(choice, { section, rows: rows.slice(start, start + choice.count) });
      for (const row of choice.rows) row.choice = choice;
      start += choice.count;
    }
  }
  return sections.flatMap((section) => section.choices);
}

const hasIdPrefix = (row, prefix) => prefix.length >= MIN_ID_PREFIX_LENGTH && Boolean(row.id?.startsWith(prefix));
const findRow = (id) => rowsById.get(id) ?? rows.find((row) => hasIdPrefix(row, id));

function findChoice({ kernel, device, size }) {
  const matches = (expected, actual) => !expected || expected === actual;
  return choices.find((choice) =>
    matches(kernel, choice.section.kernel) && matches(device, choice.section.device) && matches(size, choice.size));
}

// Returns the `choice` and `row` to show, and a `warning` if `parameters` name one that the report lacks.
function resolveSelection(parameters) {
  const { kernel, device, size, variant } = parameters;
  const row = variant && findRow(variant);
  if (row) return { choice: row.choice, row, warning: "" };
  const exactChoice = findChoice(parameters);
  const choice = exactChoice ?? findChoice({ kernel }) ?? choices[0];
  const missing = variant || (exactChoice ? "" : [kernel, device, size].filter(Boolean).join(", "));
  return {
    choice,
    row: choice?.rows.find((row) => !row.is_baseline) ?? choice?.rows[0],
    warning: missing && `This report has no result for "${missing}". Another is shown.`,
  };
}

function getChoiceParameters(choice) {
  const parameters = { kernel: choice.section.kernel, device: choice.section.device, size: choice.size };
  // Two choices can have the same size, in which case a variant's id tells them apart.
  const isUnique = findChoice(parameters) === choice;
  return { ...parameters, variant: isUnique ? "" : choice.rows[0].id, view: "figures" };
}

const getVariantParameters = (row) => ({ ...getChoiceParameters(row.choice), variant: row.id, view: "code" });
