// Parses and formats comma-separated lists. An item that contains a comma is quoted.

/** @param {string[]} items */
export const joinItems = (items) =>
  items.map((item) => (/[,，、"]/.test(item) ? `"${item.replaceAll('"', '""')}"` : item)).join(", ");

/** @param {string} text */
export const splitItems = (text) =>
  [...text.matchAll(/\s*"((?:[^"]|"")*)"|[^,，、]+/g)]
    .map(([plain, quoted]) => (quoted?.replaceAll('""', '"') ?? plain).trim())
    .filter(Boolean);
