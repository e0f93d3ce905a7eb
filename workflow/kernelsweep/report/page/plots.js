"use strict";
// Renders the figures of figures.py with Plotly. They are drawn light, and page.css recolours the text and grid.

const SAVED_FIGURE_SIZE = { width: 900, height: 560 };
const MAX_FILE_STEM_LENGTH = 120;
// Tick labels may take about this many pixels of the figure's width per character.
const WIDTH_PER_LABEL_CHARACTER = 12;
const NARROW_WIDTH = 410;
const LEGEND_LINE_HEIGHT = 19;
// Plotly is the last script of the page, so that the answers and tables need not wait for it.
const plotlyReady = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));

// Plotly reads tags and entities in its labels.
const escapeHtml = (text) => text.replace(/[&<>]/g, (mark) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[mark]);
const truncateText = (text, maxLength) => (text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text);

function buildErrorBars(values, intervals, colour) {
  if (!intervals) return undefined;
  const array = intervals.map(([, high], index) => high - values[index]);
  const arrayminus = intervals.map(([low], index) => values[index] - low);
  return { array, arrayminus, color: colour, thickness: 1, width: 3 };
}

function describeRow(id) {
  const row = rowsById.get(id);
  if (!row) return [];
  const measurements = `${formatDuration(row.time_s)}, error ${formatError(getCheckedError(row))}`;
  return [`${row.kernel} ${row.variant} ${row.size}`, measurements, formatSpeedup(row)];
}

function buildTrace(series) {
  const { style, colour } = series;
  return {
    name: escapeHtml(series.name),
    x: series.x,
    y: series.y,
    customdata: series.ids,
    text: series.ids?.map((id) => describeRow(id).map(escapeHtml).join("<br>")),
    hoverinfo: series.ids ? "text" : "name+y",
    mode: { points: "markers", hollow: "markers", lines: "lines+markers", guide: "lines" }[style],
    marker: { color: colour, size: style === "lines" ? 5 : 8, symbol: style === "hollow" ? "circle-open" : "circle" },
    line: { color: colour, width: 1.6, dash: style === "guide" ? "dash" : "solid" },
    error_x: buildErrorBars(series.x, series.x_interval, colour),
    error_y: buildErrorBars(series.y, series.y_interval, colour),
  };
}

// By default, a logarithmic axis of one or two decades labels every digit.
function getTickStep(figure, name) {
  if (figure[name].scale !== "log" || figure[name].ticks) return undefined;
  const values = figure.series.flatMap((series) => series[name]).sort((a, b) => a - b);
  const span = values.at(-1) / values[0];
  return span < 8 || span > 1e8 ? undefined : span < 200 ? "D2" : 1;
}

const buildAxisLayout = (axis, dtick, width) => ({
  title: { text: escapeHtml(axis.title), standoff: 8 },
  type: axis.scale,
  automargin: true,
  zeroline: false,
  gridcolor: "#edf0f4",
  exponentformat: axis.unit === undefined ? "e" : "SI",
  minorloglabels: "complete",
  minexponent: axis.unit === undefined ? 3 : 0,
  nticks: width < NARROW_WIDTH ? 5 : 7,
  dtick,
  ticksuffix: axis.unit,
  ...(axis.ticks && {
    tickvals: axis.ticks.map(([value]) => value),
    ticktext: axis.ticks.map(([, label]) => escapeHtml(truncateText(label, Math.floor(width / WIDTH_PER_LABEL_CHARACTER)))),
  }),
});

function buildLayout(figure, width) {
  const showlegend = figure.y.title !== "";
  // A narrow figure's legend has one entry per line, which would leave the axes no height.
  const legendHeight = showlegend && width < NARROW_WIDTH ? LEGEND_LINE_HEIGHT * figure.series.length : null;
  return {
    height: legendHeight === null ? 400 : 300 + legendHeight,
    margin: { l: 10, r: 14, t: 24, b: 10 },
    font: { family: "system-ui, sans-serif", size: 11 },
    xaxis: buildAxisLayout(figure.x, getTickStep(figure, "x"), width),
    yaxis: buildAxisLayout(figure.y, getTickStep(figure, "y"), width),
    showlegend,
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom" },
    hovermode: "closest",
  };
}

// The name follows those of `kernelsweep report --figures`: the figure's kind, then its subject.
function formatFileStem(name, subject) {
  const words = `${name} ${subject}`.match(/[\p{L}\p{N}_]+/gu);
  return [...words.join("-")].slice(0, MAX_FILE_STEM_LENGTH).join("");
}

function saveFigure({ name, figure, subject }) {
  const subjectLines = subject.match(/.{1,110}(?=\s|$)|\S{1,110}/gu) ?? [];
  const subtitle = { text: subjectLines.map(escapeHtml).join("<br>"), font: { size: 12 } };
  const layout = buildLayout(figure, SAVED_FIGURE_SIZE.width);
  layout.title = { text: escapeHtml(figure.title), font: { size: 16 }, subtitle, y: 0.95, yanchor: "top" };
  layout.margin.t = 64 + 16 * subjectLines.length;
  const options = { ...SAVED_FIGURE_SIZE, format: "svg", filename: formatFileStem(name, subject) };
  return Plotly.downloadImage({ data: figure.series.map(buildTrace), layout }, options);
}

async function drawPlot(node, figure) {
  const backgrounds = { paper_bgcolor: "transparent", plot_bgcolor: "transparent", modebar: { bgcolor: "transparent" } };
  const layout = { ...buildLayout(figure, node.clientWidth), ...backgrounds };
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["resetScale2d"]] };
  await Plotly.newPlot(node, figure.series.map(buildTrace), layout, config);
  node.on("plotly_click", ({ points: [point] }) => {
    if (rowsById.has(point.customdata)) navigate(getVariantParameters(rowsById.get(point.customdata)));
  });
}

function createFigureElement(entry) {
  const { name, figure, subject } = entry;
  const ariaLabel = `Save SVG: ${figure.title}`;
  const saveButton = createElement("button", { ariaLabel, onclick: () => saveFigure(entry) }, "Save SVG");
  const caption = createElement("figcaption", {}, createElement("span", {}, figure.title), saveButton);
  return createElement("figure", { id: `figure-${name}`, ariaLabel: `${figure.title}: ${subject}` }, caption, createElement("div"));
}

const listFigures = (figures, subject) => Object.entries(figures ?? {}).map(([name, figure]) => ({ name, figure, subject }));

async function showFigures(container, entries) {
  await plotlyReady;
  for (const node of container.querySelectorAll(".js-plotly-plot")) Plotly.purge(node);
  const elements = entries.map(createFigureElement);
  container.replaceChildren(...elements);
  await Promise.all(entries.map(({ figure }, index) => drawPlot(elements[index].lastChild, figure)));
}
