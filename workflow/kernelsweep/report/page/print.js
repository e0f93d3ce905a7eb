"use strict";
// Printing: every table is expanded to all its rows, and figures scale to the paper's width.

let disclosuresOpenedForPrint = [];

function prepareForPrint() {
  for (const table of tablesByName.values()) table.showAllRows();
  disclosuresOpenedForPrint = [...document.querySelectorAll("details:not([open]):has(table)")];
  for (const disclosure of disclosuresOpenedForPrint) disclosure.open = true;
  for (const svg of document.querySelectorAll(".main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
  }
}

function restoreAfterPrint() {
  for (const table of tablesByName.values()) table.showPage();
  for (const disclosure of disclosuresOpenedForPrint) disclosure.open = false;
  for (const svg of document.querySelectorAll(".main-svg")) svg.removeAttribute("viewBox");
}
