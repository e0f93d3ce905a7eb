"use strict";
// The columns of the page's tables, in the form that tables.js describes.

const getOutcome = (row) => row.verdict ?? row.status;
const getCheckedError = (row) => row.checked_error ?? row.rel_error;
const isFailed = (row) => !["ok", "compiled"].includes(row.status);

function createTextColumn(title, getText = (row) => row[title] ?? "") {
  return { title, text: getText, keywords: (row) => getText(row).split(" ").filter(Boolean) };
}

function createMenuColumn(title, getText = (row) => row[title] ?? "") {
  return { title, text: getText, menu: title, keywords: (row) => [getText(row)].filter(Boolean) };
}

const createMenuFilter = (name) => ({ ...createMenuColumn(name), title: null });

function createOutcomeCell(row) {
  const failureClass = row.status === "unverified" ? "unverified" : "failed";
  const className = isFailed(row) ? failureClass : row.indicative === false ? "" : getOutcome(row);
  return [createElement("span", { className }, getOutcome(row))];
}

const CASE_COLUMNS = [
  createMenuColumn("kernel"),
  createMenuColumn("device", (row) => row.choice.section.device),
  createTextColumn("size"),
];
const VARIANT_COLUMNS = [
  { ...createTextColumn("variant"), link: (row) => getVariantParameters(row) },
  createMenuFilter("precision"),
  createMenuFilter("flags"),
];
const RESULT_COLUMNS = [
  ...VARIANT_COLUMNS,
  createMenuFilter("status"),
  { title: "time", number: (row) => row.time_s, text: (row) => formatDuration(row.time_s) },
  { title: "speed-up", number: (row) => row.speedup, text: (row) => formatSpeedup(row) },
  { ...createMenuColumn("verdict", getOutcome), cell: createOutcomeCell },
  { title: "error", number: getCheckedError, text: (row) => formatError(getCheckedError(row)) },
  createTextColumn("confirmed", (row) => (row.confirmed ? "confirmed" : "")),
  { title: "registers", number: (row) => row.registers, text: (row) => String(row.registers ?? "") },
  createTextColumn("Pareto", (row) => (paretoFrontIds.has(row.id) ? "front" : "")),
  {
    title: "why not",
    text: (row) => row.reason ?? "recommended",
    cell: (row) => [row.reason ?? createElement("span", { className: "recommended" }, "recommended")],
    // A reason is a sentence, such as "not measurably faster", whose words would match the wrong rows.
    keywords: (row) => (row.reason ? [] : ["recommended"]),
  },
  {
    title: "findings",
    text: (row) => (row.findings ?? []).join(" "),
    cell: (row) => (row.findings ?? []).flatMap((code) => [createFindingTag(code), " "]),
    keywords: (row) => row.findings ?? [],
    menu: "finding",
  },
];
const FAILURE_COLUMNS = [
  ...CASE_COLUMNS,
  ...VARIANT_COLUMNS,
  { ...createMenuColumn("status"), cell: (row) => createOutcomeCell({ status: row.status }) },
  { ...createTextColumn("cause"), keywords: (row) => [row.cause ?? ""] },
];
const ANSWER_COLUMNS = [
  { ...createMenuColumn("kernel", (choice) => choice.section.kernel), link: (choice) => getChoiceParameters(choice) },
  createMenuColumn("device", (choice) => choice.section.device),
  createTextColumn("size"),
  createMenuFilter("severity"),
  { ...createTextColumn("answer"), cell: (choice) => [choice.answer, " ", createSeverityLabel(choice)] },
  { title: "detail", text: (choice) => [choice.detail, ...choice.failures].join(" ") },
];
