"use strict";
// One variant in full: its figures, findings and code against the baseline's.

async function decompressJson(node) {
  const bytes = Uint8Array.from(atob(node.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function createPropertyTable(facts) {
  const known = facts.filter(([, value]) => value !== null && value !== "");
  const lines = known.map(([name, value]) =>
    createElement("tr", {}, createElement("th", { scope: "row" }, name), createElement("td", {}, value)));
  return createElement("table", { className: "facts" }, ...lines);
}

function formatPercent(fraction) {
  return fraction === null ? null : `${Number((100 * fraction).toPrecision(3))}%`;
}

function formatConfirmation(row) {
  if (!row.verdict || row.is_baseline) return null;
  if (row.confirmed) return "yes: timed interleaved with its baseline";
  return `no: ${row.pairing_error ?? (row.drift ? `the interval allows for ${row.drift.toFixed(2)}× drift` : "timed apart from its baseline")}`;
}

function createVariantProperties(row) {
  const paired = { speedup: row.paired_speedup, speedup_low: row.paired_speedup_low, speedup_high: row.paired_speedup_high };
  return createPropertyTable([
    ["status", createOutcomeCell({ status: row.status })[0]],
    ["why not", row.status === "ok" ? row.reason : null],
    ["time", row.time_s && `${formatDuration(row.time_s)} (${formatDuration(row.time_low_s)} to ${formatDuration(row.time_high_s)})`],
    ["timer and cache", [row.timer, row.cache].filter(Boolean).join(", ")],
    ["baseline", row.baseline],
    ["speed-up", row.verdict && `${formatSpeedup(row)}, ${row.verdict}`],
    ["confirmed", formatConfirmation(row)],
    ["confirmed over the best baseline", paired.speedup === row.speedup ? null : formatSpeedup(paired)],
    ["relative error", formatError(row.rel_error)],
    ["error of the update", formatError(row.update_error)],
    ["mismatched elements", formatPercent(row.mismatch_fraction)],
    ["error between two runs", formatError(row.repeat_error)],
    ["checked error", row.checked_error === row.rel_error ? null : formatError(row.checked_error)],
    ["tolerance", formatError(row.tolerance)],
    ["operations narrowed", formatPercent(row.narrowed_fraction)],
    ["largest error", row.max_abs_error === null ? null : `${formatError(row.max_abs_error)}, or ${formatError(row.max_ulp)} ulp`],
    ["reference", row.reference],
    ["launch", row.launch],
    ["registers", row.registers],
    ["spilled bytes", row.spill_bytes],
    ["id", createLink(getVariantParameters(row), row.id)],
  ]);
}

function createDiagnosisView(row, explanations) {
  const findings = (row.findings ?? []).flatMap((code, index) => [
    createElement("p", {}, createFindingTag(code), " ", row.evidence[index]),
    createNote(explanations[code]?.join(" ") ?? ""),
  ]);
  const plan = row.plan?.length ? [createElement("h3", {}, "Conversion"), createElement("pre", {}, row.plan.join("\n"))] : [];
  return createElement("div", { className: "diagnosis" }, row.message ? createElement("pre", {}, row.message) : null, ...findings, ...plan);
}

function createInstructionTable(counts, baselineCounts) {
  if (!counts || !Object.keys(counts).length) return null;
  const opcodes = [...new Set([...Object.keys(counts), ...Object.keys(baselineCounts ?? {})])];
  const createCountColumn = (title, source) =>
    ({ title, number: (opcode) => source[opcode] ?? 0, text: (opcode) => String(source[opcode] ?? 0) });
  const columns = [createTextColumn("opcode", (opcode) => opcode), createCountColumn("count", counts)];
  if (baselineCounts) columns.push(createCountColumn("in the baseline", baselineCounts));
  opcodes.sort((a, b) => (counts[b] ?? 0) - (counts[a] ?? 0));
  return createDisclosure("Instruction counts", createDataTable("instructions", opcodes, columns));
}

function createAnnotationTable(annotations) {
  if (!annotations?.length) return null;
  const columns = [
    createTextColumn("value", ({ name }) => name),
    createTextColumn("type"),
    createTextColumn("reason"),
    createTextColumn("declared at", ({ file, line }) => (file ? `${file}:${line}` : "")),
  ];
  return createDisclosure("Each value's type and reason", createStaticTable(annotations, columns));
}

function createVariantView(row, baseline, details) {
  const unlessBaseline = (value) => (row.is_baseline ? null : value);
  const ptx = createCodeView("PTX", details, row.ptx_file, unlessBaseline(baseline?.ptx_file));
  const baselineSource = unlessBaseline(row.baseline_source_file);
  const source = createCodeView("Source", details, row.source_file, baselineSource, row.source_annotations);
  source?.classList.add("source");
  const listingTitle = `Machine code${row.isa ? ` (${row.isa})` : ""}`;
  const subtitle = createElement("small", {}, `on ${row.choice.section.device} ${row.size}`);
  return createElement(
    "div", {},
    createElement("h3", {}, `${row.kernel} ${row.variant} `, subtitle),
    createElement("div", { className: "pair" }, createVariantProperties(row), createDiagnosisView(row, data.findings)),
    createElement(
      "div", { className: "pair" },
      source,
      createCodeView(listingTitle, details, row.listing_file, unlessBaseline(row.baseline_listing_file)),
    ),
    createAnnotationTable(row.annotations),
    createInstructionTable(row.instructions, unlessBaseline(baseline?.instructions)),
    ptx && createDisclosure("PTX", ptx),
  );
}
