"use strict";
// A sortable, filterable table. Only one page of it is in the document, so rendering time is independent of its length.
//
// A column has a `title` and `text(row)`, and optionally:
//   number(row)    the sort key, instead of the text
//   cell(row)      the cell's nodes, instead of the text
//   link(row)      the URL parameters that open the row
//   keywords(row)  the strings that filters match
//   menu           the name of a menu of those keywords
// A column with no `title` is only a filter.

const PAGE_ROW_COUNT = 25;
const tablesByName = new Map();

// `sort` is a column's title, with a leading "-" for descending order.
function sortRows(rows, columns, sort = "") {
  const column = columns.find(({ title }) => title === sort.replace(/^-/, ""));
  const sign = sort.startsWith("-") ? -1 : 1;
  if (!column) return rows;
  if (!column.number) return rows.toSorted((a, b) => sign * collator.compare(column.text(a), column.text(b)));
  return rows.toSorted((a, b) => {
    const [x, y] = [a, b].map((row) => Number(column.number(row) ?? NaN));
    // Rows without a value go last in both directions.
    return Number.isNaN(x) || Number.isNaN(y) ? Number.isNaN(x) - Number.isNaN(y) : sign * ((x > y) - (x < y));
  });
}

function createCell(row, column) {
  const content = column.cell?.(row) ?? [column.text(row)];
  const cell = createElement("td", { className: column.number ? "number" : "" });
  cell.append(...(column.link ? [createLink(column.link(row), ...content)] : content));
  cell.classList.toggle("row-link", Boolean(column.link));
  cell.dataset.title = column.title;
  return cell;
}

const createRow = (row, columns) => createElement("tr", {}, ...columns.map((column) => createCell(row, column)));
const getRowLink = (tableRow) => tableRow?.querySelector(".row-link a");

function openClickedRow({ target }) {
  const isSelectingText = !getSelection().isCollapsed;
  if (!target.closest("a") && !isSelectingText) getRowLink(target.closest("tr"))?.click();
}

function moveRowFocus(event) {
  const sibling = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  const link = sibling && getRowLink(event.target.closest("tr")[sibling]);
  if (!link) return;
  event.preventDefault();
  link.focus();
}

function createHeader(column, content) {
  return createElement("th", { scope: "col", className: column.number ? "number" : "" }, content);
}

function createStaticTable(rows, columns) {
  const headers = columns.map((column) => createHeader(column, column.title));
  const head = createElement("thead", {}, createElement("tr", {}, ...headers));
  const body = createElement("tbody", {}, ...rows.map((row) => createRow(row, columns)));
  return createElement("table", { className: "data" }, head, body);
}

// The table's state is the URL parameters whose names start with `name` and a dot.
function createDataTable(name, rows, allColumns) {
  const columns = allColumns.filter((column) => column.title);
  const filters = createFilters(rows, allColumns, (changes, isTyping) => changeState({ ...changes, page: "" }, isTyping));
  const headers = columns.map((column) =>
    createHeader(column, createElement("button", { onclick: () => sortBy(column) }, column.title)));
  const head = createElement("thead", {}, createElement("tr", {}, ...headers));
  const body = createElement("tbody", { onclick: openClickedRow, onkeydown: moveRowFocus });
  const status = createElement("span", { className: "note", role: "status" });
  const previousButton = createElement("button", { name: "previous", onclick: () => changePage(-1) }, "Previous");
  const nextButton = createElement("button", { name: "next", onclick: () => changePage(1) }, "Next");
  const controls = createElement("div", { className: "controls" }, ...filters.controls, previousButton, nextButton, status);
  const table = createElement("table", { className: "data", ariaLabel: name }, head, body);
  const container = createElement("div", {}, controls, createElement("div", { className: "scroll" }, table));
  let [state, selectedRows, pageIndex] = [null, rows, 0];

  function readState(parameters) {
    const entries = Object.entries(parameters).filter(([key]) => getParameterGroup(key) === name);
    return Object.fromEntries(entries.map(([key, value]) => [key.slice(name.length + 1), value]));
  }

  function changeState(changes, isTyping = false) {
    const entries = Object.entries({ ...readState(parseHash(location.hash)), ...changes });
    const parameters = Object.fromEntries(entries.map(([key, value]) => [`${name}.${key}`, value]));
    navigate({ ...parameters, view: container.closest("section").id }, { shouldScroll: false, editId: isTyping ? name : null });
  }

  function sortBy({ title }) {
    changeState({ sort: state.sort === title ? `-${title}` : title, page: "" });
  }

  function changePage(step) {
    changeState({ page: pageIndex + step > 0 ? String(pageIndex + step + 1) : "" });
  }

  function showRows(start, end) {
    const fragment = new DocumentFragment();
    for (const row of selectedRows.slice(start, end)) fragment.append(createRow(row, columns));
    body.replaceChildren(fragment);
    status.textContent = selectedRows.length ? `${start + 1}–${end} of ${selectedRows.length}` : "No row matches.";
  }

  function showPage() {
    const pageCount = Math.ceil(selectedRows.length / PAGE_ROW_COUNT);
    pageIndex = Math.max(Math.min(Number.parseInt(state.page) || 1, pageCount) - 1, 0);
    showRows(pageIndex * PAGE_ROW_COUNT, Math.min((pageIndex + 1) * PAGE_ROW_COUNT, selectedRows.length));
    [previousButton.disabled, nextButton.disabled] = [pageIndex === 0, pageIndex >= pageCount - 1];
    previousButton.hidden = nextButton.hidden = pageCount <= 1;
  }

  // For printing, where the controls are hidden.
  function showAllRows() {
    showRows(0, selectedRows.length);
    if (filters.describeState(state)) status.append(` (${filters.describeState(state)})`);
  }

  function update(parameters) {
    const nextState = readState(parameters);
    if (Object.keys(nextState).length) container.closest("details")?.setAttribute("open", "");
    if (JSON.stringify(nextState) === JSON.stringify(state)) return;
    state = nextState;
    filters.showState(state);
    selectedRows = sortRows(filters.selectRows(state), columns, state.sort);
    columns.forEach(({ title }, index) => {
      headers[index].ariaSort = { [title]: "ascending", [`-${title}`]: "descending" }[state.sort] ?? null;
    });
    showPage();
  }

  tablesByName.set(name, { update, showPage, showAllRows });
  update(parseHash(location.hash));
  return container;
}
