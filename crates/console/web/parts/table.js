// The table: it sorts, filters and pages its rows, and says when the node has more.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { count, NONE } from "../lib/format.js";
import { html } from "../lib/html.js";
import { locale, t } from "../lib/language.js";
import { useRemembered } from "../lib/place.js";
import { Empty, loaded, Waiting } from "./states.js";

const PAGE = 25;
/** A table with more rows than this has a filter. */
const FEW = 10;

/**
 * `hasFilter` is false where the view has a search of its own.
 * @template Row
 * @typedef {{name: string, columns: (Column<Row> | false | undefined)[], empty?: Markup, keyOf?: (row: Row) => string,
 *   hasFilter?: boolean, look?: string}} Layout
 */

/**
 * A column of figures.
 * @template Row @param {string} title @param {(row: Row) => number | null | undefined} value @param {(value: number) => Markup} format
 * @returns {Column<Row>}
 */
export function figure(title, value, format = count) {
  const cell = (/** @type {Row} */ row) => {
    const figure = value(row);
    return typeof figure === "number" && Number.isFinite(figure) ? format(figure) : NONE;
  };
  return [title, cell, value, true];
}

/** @template Row @param {Column<Row>} column @param {Row | undefined} sample */
const sortValueOf = ([, cell, value], sample) =>
  value ?? (sample && typeof cell(sample) === "string" ? (/** @type {Row} */ row) => String(cell(row)) : undefined);

/** @template Row @param {Row[]} rows @param {(row: Row) => unknown} value @param {number} direction */
function sorted(rows, value, direction) {
  const { compare } = new Intl.Collator(locale(), { numeric: true });
  const keyed = rows.map((row) => ({ row, key: value(row) }));
  /** @param {unknown} a @param {unknown} b */
  const order = (a, b) =>
    typeof a === "string" && typeof b === "string" ? compare(a, b) : (Number(a) || 0) - (Number(b) || 0);
  return keyed.sort((a, b) => direction * order(a.key, b.key)).map(({ row }) => row);
}

/** @param {{name: string, children: Markup}} props */
function Scroller({ name, children }) {
  const box = useRef(/** @type {HTMLElement | null} */ (null));
  const [isWider, setWider] = useState(false);
  useLayoutEffect(() => {
    const element = box.current;
    if (!element?.firstElementChild) return;
    const sizes = new ResizeObserver(() => setWider(element.scrollWidth > element.clientWidth + 1));
    for (const each of [element, element.firstElementChild]) sizes.observe(each);
    return () => sizes.disconnect();
  }, []);
  return html`${isWider && html`<small class="scroll-hint">${t("Scroll sideways for more")} →</small>`}
    <div class="scroll" ref=${box} role="group" aria-label=${name} tabindex=${isWider ? 0 : undefined}>${children}</div>`;
}

/** @template Row @param {Layout<Row> & import("../lib/data.js").Rows<Row>} props */
function Table({ rows, isPartial, more, name, empty, keyOf, hasFilter = true, look, ...layout }) {
  const [view, setView] = useRemembered(name, { page: 0, by: -1, direction: 1, text: "" });
  if (!rows.length) {
    const rest =
      more &&
      html` ${t("Only a part has been searched.")} <button type="button" onClick=${more}>${t("Load more")}</button>`;
    return isPartial ? html`<${Waiting} />` : empty && html`<${Empty}>${empty}${rest}<//>`;
  }
  const columns = layout.columns.filter((column) => !!column);
  const values = columns.map((column) => sortValueOf(column, rows[0]));
  const [sortValue, wanted] = [values[view.by], view.text.trim().toLowerCase()];
  const has = (/** @type {Row} */ row) =>
    values.some((value) =>
      String(value?.(row) ?? "")
        .toLowerCase()
        .includes(wanted),
    );
  const matching = wanted ? rows.filter(has) : rows;
  const ordered = sortValue ? sorted(matching, sortValue, view.direction) : matching;
  const last = Math.max(0, Math.ceil(ordered.length / PAGE) - 1);
  const page = Math.min(view.page, last);

  /** @param {Column<Row>} column @param {number} by */
  const heading = ([title, , , isFigure], by) => {
    const direction = by === view.by ? -view.direction : isFigure ? -1 : 1;
    const order = by === view.by ? (view.direction > 0 ? "ascending" : "descending") : undefined;
    return html`<th scope="col" class=${isFigure && "number"} aria-sort=${order}>
      ${values[by] ? html`<button type="button" onClick=${() => setView({ ...view, by, direction, page: 0 })}>${title}</button>` : title}
    </th>`;
  };
  const line = (/** @type {Row} */ row) =>
    html`<tr key=${keyOf?.(row)}>${columns.map(([, cell, , isFigure]) => html`<td class=${isFigure && "number"}>${cell(row)}</td>`)}</tr>`;
  // Unlike `disabled`, aria-disabled keeps the keyboard's focus on the button at the last page.
  const turn = (/** @type {string} */ label, /** @type {number} */ to) => {
    const isPossible = to >= 0 && to <= last;
    return html`<button type="button" aria-disabled=${!isPossible} onClick=${() => isPossible && setView({ ...view, page: to })}>${label}</button>`;
  };
  /** @param {{currentTarget: HTMLInputElement}} event */
  const filter = ({ currentTarget }) => setView({ ...view, text: currentTarget.value, page: 0 });
  const range = {
    first: count(Math.min(page * PAGE + 1, ordered.length)),
    last: count(Math.min(ordered.length, (page + 1) * PAGE)),
    n: count(ordered.length),
  };
  return html`<div class="table ${look}">
    ${hasFilter && (rows.length > FEW || wanted) && html`<input type="search" class="table-filter" aria-label=${t("Filter {name}", { name })} placeholder=${t("Filter…")} value=${view.text} onInput=${filter} />`}
    <${Scroller} name=${name}><table aria-label=${name}>
      <thead><tr>${columns.map(heading)}</tr></thead>
      <tbody>${ordered.slice(page * PAGE, (page + 1) * PAGE).map(line)}</tbody>
    </table><//>
    ${
      (last > 0 || wanted || more || isPartial) &&
      html`<div class="row pager">
        <span class="quiet" aria-busy=${!!isPartial}>
          ${t("{first}–{last} of {n}", range)} ${isPartial && t("Loading…")} ${more && t("There are more, which sorting and filtering here leave out.")}
        </span>
        ${more && html`<button type="button" onClick=${more}>${t("Load more")}</button>`}${turn(t("Previous"), page - 1)}${turn(t("Next"), page + 1)}
      </div>`
    }
  </div>`;
}

/** @template Row @param {Row[]} rows @param {Layout<Row>} layout */
export const table = (rows, layout) => html`<${Table} rows=${rows} ...${layout} />`;

/** A table of what `useRows` reads. @template Row @param {Loading<import("../lib/data.js").Rows<Row>>} loading @param {Layout<Row>} layout */
export const pagedTable = (loading, layout) => loaded(loading, (rows) => html`<${Table} ...${rows} ...${layout} />`);
