"use strict";
// A table's search field and menus. Both match the `keywords(row)` of its columns.

const collator = new Intl.Collator("en", { numeric: true });

// A term that is a whole keyword of some row must equal a keyword, so "fp16" excludes "fp16-packed".
// Any other term matches a part of a keyword, or the start of a variant's id.
function createSearch(rows, columns) {
  const keywordsByRow = new Map(rows.map((row) => {
    const keywords = columns.flatMap((column) => column.keywords?.(row) ?? []);
    return [row, keywords.map((keyword) => keyword.toLowerCase())];
  }));
  const allKeywords = new Set([...keywordsByRow.values()].flat());

  function matchesTerm(row, term) {
    const keywords = keywordsByRow.get(row);
    if (allKeywords.has(term)) return keywords.includes(term);
    return hasIdPrefix(row, term) || keywords.some((keyword) => keyword.includes(term));
  }

  return (candidates, query) => {
    const terms = query.toLowerCase().split(/\s+/).filter(Boolean);
    return candidates.filter((row) => terms.every((term) => matchesTerm(row, term)));
  };
}

function createMenu(rows, column, onChange) {
  const values = [...new Set(rows.flatMap(column.keywords))].sort(collator.compare);
  const canExcludeRows = values.some((value) => rows.some((row) => !column.keywords(row).includes(value)));
  const onchange = () => onChange({ [column.menu]: select.value });
  const select = createElement("select", { name: column.menu, ariaLabel: `Filter by ${column.menu}`, onchange });
  select.append(new Option(`any ${column.menu}`, ""));
  for (const value of values) select.append(new Option(value, value));

  function showValue(value) {
    // A URL can name a value that no row has.
    if (![...select.options].some((option) => option.value === value)) select.append(new Option(value, value));
    select.value = value;
    select.hidden = !value && !canExcludeRows;
  }

  return { column, select, showValue };
}

// `state` maps "search" and each column's `menu` to its value. `onChange(changes, isTyping)` reports edits.
function createFilters(rows, columns, onChange) {
  const menus = columns.filter((column) => column.menu).map((column) => createMenu(rows, column, onChange));
  const keys = ["search", ...menus.map(({ column }) => column.menu)];
  const input = createElement("input", {
    type: "search",
    placeholder: "Filter",
    ariaLabel: "Filter the rows",
    oninput: () => onChange({ search: input.value }, true),
  });
  const clearButton = createElement("button", { name: "clear", onclick: clearFilters }, "Clear filters");
  let search; // Indexed on first use.

  function clearFilters() {
    onChange(Object.fromEntries(keys.map((key) => [key, ""])));
    input.focus();
  }

  function showState(state) {
    if (input.value !== (state.search ?? "")) input.value = state.search ?? "";
    for (const menu of menus) menu.showValue(state[menu.column.menu] ?? "");
    clearButton.hidden = !keys.some((key) => state[key]);
  }

  function selectRows(state) {
    const activeColumns = menus.map(({ column }) => column).filter((column) => state[column.menu]);
    const selected = rows.filter((row) =>
      activeColumns.every((column) => column.keywords(row).includes(state[column.menu])));
    return state.search ? (search ??= createSearch(rows, columns))(selected, state.search) : selected;
  }

  const describeState = (state) => keys.filter((key) => state[key]).map((key) => `${key}: ${state[key]}`).join(", ");
  return { controls: [input, ...menus.map(({ select }) => select), clearButton], showState, selectRows, describeState };
}
