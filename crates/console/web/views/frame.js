// What surrounds every view: the menu, the title, the node's notices, and on a phone the tab bar.

import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { call, nodeEvents, refresh } from "../lib/api.js";
import { useEvent, useLoad } from "../lib/data.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import { link, usePlace } from "../lib/place.js";
import { session, signOut } from "../lib/session.js";
import { say } from "../lib/words.js";
import { action } from "../parts/dialog.js";
import { icon, iconButton } from "../parts/icons.js";
import { Empty } from "../parts/states.js";
import { home, views } from "./index.js";

const EVERY = 3000;
const TABS = 5;

export const Brand = () =>
  html`<span class="brand"><img src="/console/icon.svg" alt="" width="28" height="28" />Menshen <span lang="zh-CN">门神</span></span>`;

/** Notices belong to the change that brought them, and to the view that this led to. @param {{view: string}} props */
function Notices({ view }) {
  const [latest, setLatest] = useState({ texts: /** @type {string[]} */ ([]), at: 0 });
  useEvent(nodeEvents, "notice", (event) =>
    setLatest({ texts: /** @type {CustomEvent} */ (event).detail, at: Date.now() }),
  );
  const dismiss = () => setLatest({ texts: [], at: 0 });
  useEffect(() => void (Date.now() - latest.at > 500 && dismiss()), [view]);
  return html`<div role="status">${
    latest.texts.length > 0 &&
    html`<div class="notice heading">
    <div>${latest.texts.map((text) => html`<p>${message(text)}</p>`)}</div>${iconButton("close", t("Close"), dismiss)}
  </div>`
  }</div>`;
}

/** `/` goes to the view's first search box. @param {Event} event */
function focusSearch(event) {
  if (
    !(event instanceof KeyboardEvent) ||
    event.key !== "/" ||
    document.activeElement?.matches("input, textarea, select")
  )
    return;
  event.preventDefault();
  /** @type {HTMLElement | null} */ (document.querySelector('main :is([type="search"], [role="combobox"])'))?.focus();
}

/** @param {{preferences: Markup}} props */
export function Frame({ preferences }) {
  const [{ view, query }, all] = [usePlace(), views()];
  const shown = all.find(({ id }) => id === view);
  const title = shown?.title ?? "Menshen";
  const heading = useRef(/** @type {HTMLElement | null} */ (null));
  const [isMenuOpen, setMenuOpen] = useState(false);
  const seesAlarms = all.some(({ id }) => id === "alarms");
  const alarms = useLoad(
    async () => (seesAlarms ? (await call("GET /v1/alarms", { query: { limit: 1 } })).open : 0),
    seesAlarms,
    EVERY,
  ).data;
  useEffect(() => {
    document.title = `${alarms ? `(${alarms}) ` : ""}${title} · Menshen`;
  }, [title, alarms]);
  useLayoutEffect(() => {
    if (!view) location.replace(link(home()));
    heading.current?.focus({ preventScroll: true });
    document.querySelector("aside [aria-current]")?.scrollIntoView({ block: "nearest" });
    scrollTo(0, 0);
  }, [view]);
  useEvent(document, "keydown", focusSearch);

  const listed = all.filter(({ under }) => !under);
  const item = (/** @type {typeof all[number]} */ { id, title }) =>
    html`<a href=${link(id)} aria-current=${id === (shown?.under ?? view) ? "page" : undefined} onClick=${() => setMenuOpen(false)}>
      ${icon(id)}<span>${title}</span>${id === "alarms" && !!alarms && html`<b class="count">${count(alarms)}</b>`}
    </a>`;
  const group = (/** @type {string} */ name) =>
    html`${name && html`<p>${name}</p>`}${listed.filter((each) => each.group === name).map(item)}`;
  const missing = view && html`<${Empty}>${t("There is no such page, or your role cannot see it.")}<//>`;
  const who = session?.id.replace(/^sso:(.*):\w+$/, "$1");
  return html`<button type="button" class="skip" onClick=${() => heading.current?.focus()}>${t("Skip to the content")}</button>
    <aside class=${isMenuOpen ? "open" : undefined}>
      <${Brand} />
      <nav aria-label=${t("Views")}>${[...new Set(listed.map((each) => each.group))].map(group)}</nav>
      <div class="account">
        <p><bdi>${who}</bdi> <small>${say("role", String(session?.role))}</small></p>
        ${action(t("Sign out"), () => signOut().then(refresh), "plain")}
      </div>
    </aside>
    <main>
      <div class="heading top">
        <h1 tabindex="-1" ref=${heading}>${title}</h1>
        <div class="row">${iconButton("refresh", t("Refresh"), refresh)}${preferences}</div>
      </div>
      <${Notices} view=${view} />
      ${shown ? html`<${shown.View} key=${view} query=${query} />` : missing}
    </main>
    <nav class="tab-bar" aria-label=${t("Main views")}>
      ${listed.slice(0, TABS).map(item)}
      <button type="button" aria-expanded=${isMenuOpen} onClick=${() => setMenuOpen(!isMenuOpen)}>${icon("menu")}<span>${t("Menu")}</span></button>
    </nav>`;
}
