// Tables, which render one page of rows at a time.
import { useState } from "preact/hooks";
import { count } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { Empty, loaded } from "./states.js";

export const PAGE = 50;

/** @template Row @typedef {{name: string, columns: Column<Row>[], empty: string, keyOf?: (row: Row) => string}} Layout */

/** @template Row @param {Layout<Row> & {rows: Row[]}} props */
function Rows({ name, columns, rows, empty, keyOf }) {
  if (!rows.length) return html`<${Empty}>${empty}<//>`;
  /** @param {boolean | undefined} isNumber */
  const kind = (isNumber) => (isNumber ? "number" : undefined);
  const line = (/** @type {Row} */ row) =>
    html`<tr key=${keyOf?.(row)}>${columns.map(([, cell, isNumber]) => html`<td class=${kind(isNumber)}>${cell(row)}</td>`)}</tr>`;
  return html`<div class="scroll" role="group" aria-label=${name} tabindex="0">
    <table aria-label=${name}>
      <thead><tr>${columns.map(([title, , isNumber]) => html`<th scope="col" class=${kind(isNumber)}>${title}</th>`)}</tr></thead>
      <tbody>${rows.map(line)}</tbody>
    </table>
  </div>`;
}

/** @param {number} page @param {(() => void) | false} back @param {(() => void) | false} on */
function pager(page, back, on) {
  if (!back && !on) return null;
  // Unlike `disabled`, aria-disabled keeps keyboard focus on the button at the last page.
  return html`<div class="row pager">
    <button type="button" aria-disabled=${!back} onClick=${back || undefined}>${t("Previous")}</button>
    <span>${t("Page {n}", { n: count(page + 1) })}</span>
    <button type="button" aria-disabled=${!on} onClick=${on || undefined}>${t("Next")}</button>
  </div>`;
}

/** @template Row @param {Layout<Row> & {rows: Row[]}} props */
function Table({ rows, ...layout }) {
  const [wanted, setPage] = useState(0);
  const last = Math.max(0, Math.ceil(rows.length / PAGE) - 1);
  const page = Math.min(wanted, last);
  return html`<${Rows} ...${layout} rows=${rows.slice(page * PAGE, (page + 1) * PAGE)} />
    ${pager(page, page > 0 && (() => setPage(page - 1)), page < last && (() => setPage(page + 1)))}`;
}

/** A table whose rows are all loaded. @template Row @param {Row[]} rows @param {Layout<Row>} layout */
export const table = (rows, layout) => html`<${Table} rows=${rows} ...${layout} />`;

/** @template Row @typedef {(after?: string) => Promise<{rows: Row[], next?: string | null}>} Reader */

/**
 * The node may return a short or empty page before the last one.
 * @template Row @param {Reader<Row>} read @param {string} [after]
 */
async function fill(read, after) {
  let page = await read(after);
  while (!page.rows.length && page.next) page = await read(page.next);
  return page;
}

/** @template Row @param {Layout<Row> & {read: Reader<Row>}} props */
function Paged({ read, ...layout }) {
  const [trail, setTrail] = useState(/** @type {string[]} */ ([]));
  const loading = useLoad(() => fill(read, trail.at(-1)), trail);
  const next = loading.data?.next;
  return html`${loaded(loading, ({ rows }) => html`<${Rows} ...${layout} rows=${rows} />`)}
    ${pager(trail.length, trail.length > 0 && (() => setTrail(trail.slice(0, -1))), !!next && (() => setTrail([...trail, next])))}`;
}

/** A table that fetches one page at a time. It returns to the first page when `keys` change.
 * @template Row @param {Reader<Row>} read @param {unknown} keys @param {Layout<Row>} layout */
export const paged = (read, keys, layout) => html`<${Paged} key=${JSON.stringify(keys)} read=${read} ...${layout} />`;
