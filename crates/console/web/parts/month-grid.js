// One person's month as a row of days. The arrow keys move between days and people.
import { datesOf, today } from "../lib/format.js";
import { html } from "../lib/html.js";
import { locale } from "../lib/language.js";

/** @param {string} month */
export function dayHeadings(month) {
  const weekday = new Intl.DateTimeFormat(locale(), { weekday: "narrow", timeZone: "UTC" });
  const heading = (/** @type {string} */ date) =>
    html`<span class=${date === today() ? "today" : undefined}><small>${weekday.format(new Date(date))}</small>${Number(date.slice(8))}</span>`;
  return html`<div class="days">${datesOf(month).map(heading)}</div>`;
}

/** @param {KeyboardEvent & {target: HTMLElement, currentTarget: HTMLElement}} event */
function move(event) {
  const [right, down] =
    { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
  if (right === undefined || down === undefined) return;
  const rows = [...(event.currentTarget.closest("tbody")?.querySelectorAll(".days") ?? [])];
  const place = [...event.currentTarget.children].indexOf(event.target);
  const next = rows[rows.indexOf(event.currentTarget) + down]?.children[place + right];
  if (next instanceof HTMLElement) next.focus();
  event.preventDefault();
}

/**
 * @param {string} month @param {(date: string) => {tone?: string, mark?: string, text: string}} describe
 * @param {(date: string) => void} open @param {boolean} [isBusy]
 */
export function dayCells(month, describe, open, isBusy) {
  /** @param {string} date @param {number} index */
  const cell = (date, index) => {
    const { tone, mark, text } = describe(date);
    const label = `${date}: ${text}`;
    return html`<button type="button" class=${tone} tabindex=${index ? -1 : 0} aria-label=${label} title=${label} aria-haspopup="dialog" onClick=${() => open(date)}>${mark}</button>`;
  };
  return html`<div class="days" aria-busy=${!!isBusy} onKeyDown=${move}>${datesOf(month).map(cell)}</div>`;
}
