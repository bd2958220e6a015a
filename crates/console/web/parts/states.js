// Loading, stale, empty and failed states, and the small pieces that every view is made of.
import { isRefusal, Refusal, refresh } from "../lib/api.js";
import { timeOfDay } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import { link } from "../lib/place.js";
import { say, WORDS } from "../lib/words.js";
import { icon } from "./icons.js";

/** @param {unknown} error */
export function causeOf(error) {
  if (!(error instanceof Refusal)) return error instanceof Error ? error.message : "";
  return message(error.message) || say("problem", error.code);
}

/** @param {{error: unknown, retry?: () => void, children?: Markup}} props */
export function Failure({ error, retry, children }) {
  if (!error) return null;
  const title =
    error instanceof Refusal && error.code in WORDS.problem ? say("problem", error.code) : t("That did not work.");
  const isRepeat = causeOf(error) === title || isRefusal(error, "changed_meanwhile");
  return html`<div class="notice bad" role="alert">
    <p><strong>${title}</strong> ${!isRepeat && causeOf(error)} ${children}</p>
    ${retry && html`<button type="button" onClick=${retry}>${t("Try again")}</button>`}
  </div>`;
}

export const Waiting = () => html`<p class="waiting" role="status" aria-busy="true">${t("Loading…")}</p>`;

/** @param {{children: Markup}} props */
export const Empty = ({ children }) => html`<div class="empty">${icon("empty")}<p>${children}</p></div>`;

/** Old data stays in view when the node fails, dimmed and dated. @template T @param {Loading<T>} loading @param {(data: T) => Markup} show */
export function loaded({ data, error, at, isRefreshing }, show) {
  if (data === undefined) return error ? html`<${Failure} error=${error} retry=${refresh} />` : html`<${Waiting} />`;
  return html`<div class="loaded" aria-busy=${!!isRefreshing}>
    <${Failure} error=${error}>${t("This is as it was at {time}.", { time: timeOfDay(at) })}<//>
    <div class=${error ? "loaded stale" : "loaded"}>${show(data)}</div>
  </div>`;
}

/** @param {string} tone "good", "warn", "bad" or "" @param {Markup} text */
export const badge = (tone, text) => html`<span class="badge ${tone}">${text}</span>`;

/** @param {string} tone @param {Markup} text */
export const notice = (tone, text) => html`<div class="notice ${tone}"><p>${text}</p></div>`;

/** What the node has to say about a list. @param {string[] | undefined} texts */
export const notices = (texts) => texts?.map((text) => notice("warn", message(text)));

/** @param {Api["Decision"]} decision */
export const toneOf = (decision) => (decision === "allow" ? "good" : decision === "deny" ? "bad" : "warn");

/** A pair that is false is left out. @param {([label: string, value: Markup, tone?: string] | false | undefined)[]} pairs @param {"facts" | "tiles"} look */
export const facts = (pairs, look = "facts") =>
  html`<dl class=${look}>${pairs.map((pair) => pair && html`<div class=${pair[2]}><dt>${pair[0]}</dt><dd>${pair[1]}</dd></div>`)}</dl>`;

/** @param {string} title @param {Markup} body @param {Markup} [actions] */
export const section = (title, body, actions) =>
  html`<section><div class="heading"><h2>${title}</h2><div class="row">${actions}</div></div>${body}</section>`;

/** @param {Markup[]} items */
export const row = (...items) => html`<div class="row">${items}</div>`;

/** @param {string} label @param {string} view @param {Query} [query] @param {string} [look] */
export const linkButton = (label, view, query, look = "") =>
  html`<a class="button ${look}" href=${link(view, query)}>${label}</a>`;

/** A share, as a bar beside its figure. @param {number} share @param {string} text @param {string} [tone] */
export const meter = (share, text, tone = "") =>
  html`<span class="meter ${tone}"><span class="track"><span class="bar" style=${{ width: `${Math.min(100, 100 * share || 0)}%` }} /></span>${text}</span>`;

/**
 * @param {string} view @param {Record<string, string>} query
 * @param {([tab: string, title: string, View: (props: ViewProps) => Markup] | false)[]} all
 */
export function tabs(view, query, all) {
  const allowed = all.filter((each) => !!each);
  const [shown, , View] = allowed.find(([tab]) => tab === query.tab) ?? allowed[0] ?? [];
  const item = (/** @type {typeof allowed[number]} */ [tab, title]) =>
    html`<a href=${link(view, { ...query, tab })} aria-current=${tab === shown ? "page" : undefined}>${title}</a>`;
  return html`<nav class="tabs" aria-label=${t("Sections")}>${allowed.map(item)}</nav><${View} key=${shown} query=${query} />`;
}
