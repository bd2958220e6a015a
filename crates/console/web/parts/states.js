// Loading, empty and error states, and status badges.
import { Refusal } from "../lib/api.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { say, WORDS } from "../lib/words.js";

/**
 * Shows an error. The detail from the node is always in English.
 * @param {{error: unknown, retry?: () => void}} props
 */
export function Failure({ error, retry }) {
  if (!error) return null;
  const isRefusal = error instanceof Refusal;
  const title = isRefusal && error.code in WORDS.problem ? say("problem", error.code) : t("That did not work.");
  return html`<div class="notice bad" role="alert">
    <p><strong>${title}</strong> <span lang=${isRefusal ? "en" : undefined}>${error instanceof Error && error.message}</span></p>
    ${retry && html`<button type="button" onClick=${retry}>${t("Try again")}</button>`}
  </div>`;
}

export const Waiting = () => html`<p class="empty" role="status" aria-busy="true">${t("Loading…")}</p>`;

/** @param {{children: Markup}} props */
export const Empty = ({ children }) => html`<p class="empty">${children}</p>`;

/** @template T @param {Loading<T>} loading @param {(data: T) => Markup} show */
export function loaded({ data, error, reload }, show) {
  if (error) return html`<${Failure} error=${error} retry=${reload} />`;
  return data === undefined ? html`<${Waiting} />` : show(data);
}

/** @param {string} tone "good", "warn", "bad" or "" @param {string} text */
export const badge = (tone, text) => html`<span class="badge ${tone}">${text}</span>`;

/** @param {Api["Decision"]} decision */
export const toneOf = (decision) => (decision === "allow" ? "good" : decision === "deny" ? "bad" : "warn");

/** @param {[label: string, value: Markup][]} pairs @param {"facts" | "tiles"} look */
export const facts = (pairs, look = "facts") =>
  html`<dl class=${look}>${pairs.map(([label, value]) => html`<div><dt>${label}</dt><dd>${value}</dd></div>`)}</dl>`;

/** @param {string} title @param {Markup} body */
export const section = (title, body) => html`<section><h2>${title}</h2>${body}</section>`;
