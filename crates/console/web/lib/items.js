// A list on one line, in which an item that has a comma goes in quotes.

/** @param {string[]} items */
export const joinItems = (items) =>
  items.map((item) => (/[,，、"]/.test(item) ? `"${item.replaceAll('"', '""')}"` : item)).join(", ");

/** @param {string} text */
export const splitItems = (text) =>
  [...text.matchAll(/\s*"((?:[^"]|"")*)"|[^,，、]+/g)]
    .map(([plain, quoted]) => (quoted?.replaceAll('""', '"') ?? plain).trim())
    .filter(Boolean);
