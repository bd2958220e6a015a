/**
 * Finds the peak periods: those with a count of at least ten, twice the mean and half the maximum.
 * @param {number[]} counts @returns {[first: number, last: number][]}
 */
export function peaks(counts) {
  const mean = counts.reduce((total, count) => total + count, 0) / counts.length;
  const bar = Math.max(2 * mean, Math.max(...counts) / 2, 10);
  /** @type {[number, number][]} */
  const found = [];
  for (const [index, count] of counts.entries()) {
    const last = found.at(-1);
    if (count < bar) continue;
    // A single quiet interval does not end a peak.
    if (last && index - last[1] <= 2) last[1] = index;
    else found.push([index, index]);
  }
  return found;
}
