"use strict";
// Line diffs, computed when a variant is opened, since precomputing thousands would take longer than the run.

const MAX_EDIT_COUNT = 4000;

// Myers's shortest edit script, as [mark, line] pairs. Beyond MAX_EDIT_COUNT, every line is replaced.
function diffLines(before, after) {
  // furthestIndex[d][i]: the furthest index in `before` after d edits, of which i are deletions.
  const furthestIndex = [];
  const isDeletion = (d, i) => i === d || (i > 0 && furthestIndex[d - 1][i - 1] >= furthestIndex[d - 1][i]);

  function getStartIndex(d, i) {
    if (d === 0) return 0;
    return isDeletion(d, i) ? furthestIndex[d - 1][i - 1] + 1 : furthestIndex[d - 1][i];
  }

  function buildEditScript(d, i) {
    const lines = [];
    for (; d >= 0; d--) {
      const from = getStartIndex(d, i);
      for (let x = furthestIndex[d][i] - 1; x >= from; x--) lines.push([" ", before[x]]);
      if (d === 0) break;
      lines.push(isDeletion(d, i) ? ["-", before[from - 1]] : ["+", after[from - (2 * i - d) - 1]]);
      if (isDeletion(d, i)) i--;
    }
    return lines.reverse();
  }

  for (let d = 0; d <= MAX_EDIT_COUNT; d++) {
    furthestIndex.push(new Int32Array(d + 1));
    for (let i = 0; i <= d; i++) {
      let x = getStartIndex(d, i);
      let y = x - (2 * i - d);
      while (x < before.length && y < after.length && before[x] === after[y]) x++, y++;
      furthestIndex[d][i] = x;
      if (x === before.length && y === after.length) return buildEditScript(d, i);
    }
  }
  return [...before.map((line) => ["-", line]), ...after.map((line) => ["+", line])];
}
