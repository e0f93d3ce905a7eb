"use strict";
// DOM and formatting helpers. Strings become text nodes, never markup.

function createElement(tagName, properties, ...children) {
  const node = Object.assign(document.createElement(tagName), properties);
  node.append(...children.filter((child) => child !== null && child !== undefined));
  return node;
}

const getElement = (id) => document.getElementById(id);
const createNote = (text) => createElement("p", { className: "note" }, text);
const createLink = (parameters, ...children) => createElement("a", { href: formatHash(parameters) }, ...children);
const createFindingTag = (code) => createElement("a", { className: "tag", href: `#finding-${code}` }, code);
const createDisclosure = (summary, ...children) =>
  createElement("details", {}, createElement("summary", {}, summary), ...children);

// States the severity in words, as page.html's answer_line does, so that colour is not its only indication.
function createSeverityLabel({ severity, answer }) {
  const label = severity.replaceAll("-", " ");
  if (["recommended", answer.toLowerCase()].includes(label)) return "";
  return createElement("span", { className: `severity ${severity}` }, label);
}

function formatDuration(seconds) {
  if (seconds === null) return "";
  const units = [["ns", 1e-9], ["µs", 1e-6], ["ms", 1e-3]];
  const [unit, size] = units.find(([, size]) => seconds < 999.5 * size) ?? ["s", 1];
  return `${Number((seconds / size).toPrecision(3))} ${unit}`;
}

// NaN and infinities arrive as strings, since JSON has none.
const formatError = (error) => (typeof error === "number" && error ? error.toExponential(1) : String(error ?? ""));

function formatSpeedup(row) {
  if (row.speedup === null) return "";
  if (row.is_baseline) return "baseline";
  return `${row.speedup.toFixed(2)}× (${row.speedup_low.toFixed(2)}–${row.speedup_high.toFixed(2)})`;
}

const formatTitle = (kernel, device, size) => `${kernel} on ${device}${size ? `, ${size}` : ""}`;
