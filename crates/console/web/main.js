// Signs in, and then renders the page layout and the current view.
import { render } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { CSRF_KEY, sessionEvents } from "./lib/api.js";
import { useLoad } from "./lib/hooks.js";
import { html } from "./lib/html.js";
import { locale, switchLanguage, t } from "./lib/language.js";
import { link, usePlace } from "./lib/place.js";
import { resume, session, signIn, signOut } from "./lib/session.js";
import { say } from "./lib/words.js";
import { action } from "./parts/dialog.js";
import { Empty, loaded } from "./parts/states.js";
import { Home, views } from "./views/index.js";
import { SignIn } from "./views/sign-in.js";

const LINK = "#sign-in=";

/** Redeems the sign-in link that opened the page, if any, and removes it from the history. */
async function enter() {
  /** @type {unknown} */
  let error;
  if (location.hash.startsWith(LINK)) {
    const code = location.hash.slice(LINK.length);
    history.replaceState(null, "", "/");
    error = await signIn({ code }).catch((refusal) => refusal);
  }
  return { isSignedIn: await resume(), error };
}

function Workspace() {
  const { view, query } = usePlace();
  const all = views();
  const shown = all.find(({ id }) => id === view);
  const title = shown?.title ?? "Menshen";
  const heading = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => {
    document.title = `${title} · Menshen`;
  }, [title]);
  useLayoutEffect(() => heading.current?.focus(), [view]);
  const item = (/** @type {typeof all[number]} */ { id, title }) =>
    html`<a href=${link(id)} aria-current=${id === (shown?.under ?? view) ? "page" : undefined}>${title}</a>`;
  const [notices, setNotices] = useState(/** @type {string[]} */ ([]));
  useEffect(() => {
    const show = (/** @type {Event} */ event) => setNotices(/** @type {CustomEvent} */ (event).detail);
    sessionEvents.addEventListener("notice", show);
    return () => sessionEvents.removeEventListener("notice", show);
  }, []);
  const notice = html`<div class="notice" role="status">
    ${notices.map((text) => html`<p>${text}</p>`)}${action(t("Close"), () => setNotices([]))}
  </div>`;
  const missing = html`<${Empty}>${t("There is no such page, or your role cannot see it.")}<//>`;
  return html`<nav aria-label=${t("Views")}>${all.filter(({ under }) => !under).map(item)}</nav>
    <main>
      <h1 tabindex="-1" ref=${heading}>${title}</h1>
      ${notices.length > 0 && notice}
      ${shown ? html`<${shown.View} key=${view} query=${query} />` : view ? missing : html`<${Home} />`}
    </main>`;
}

function Console() {
  const entry = useLoad(enter, []);
  const [language, setLanguage] = useState(locale());
  document.documentElement.lang = language;
  useEffect(() => {
    sessionEvents.addEventListener("ended", () => session && entry.reload());
    addEventListener("hashchange", () => location.hash.startsWith(LINK) && location.reload());
  }, []);
  const translate = () => {
    switchLanguage();
    setLanguage(locale());
  };
  const [otherCode, other] = language === "zh-CN" ? ["en", "English"] : ["zh-CN", "中文"];
  const isSignedIn = entry.data?.isSignedIn && session;
  const door = loaded(entry, ({ error }) => html`<${SignIn} error=${error} onDone=${entry.reload} />`);
  return html`<header class="row">
      <span class="brand"><img src="/console/icon.svg" alt="" width="26" height="26" />Menshen <span lang="zh-CN">门神</span></span>
      ${isSignedIn && html`<span class="quiet who">${isSignedIn.id !== isSignedIn.role && html`<bdi>${isSignedIn.id}</bdi> · `}${say("role", isSignedIn.role)}</span>`}
      <button type="button" lang=${otherCode} onClick=${translate}>${other}</button>
      ${isSignedIn && action(t("Sign out"), () => signOut().then(entry.reload))}
    </header>
    ${isSignedIn ? html`<${Workspace} language=${language} />` : html`<main class="door"><h1>${t("Sign in")}</h1>${door}</main>`}`;
}

/** Clears personal data when the user leaves the page (Back may restore it) or signs out in another tab. */
const clear = () => render(null, document.body);
addEventListener("pagehide", clear);
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("storage", ({ key, oldValue }) => {
  if (key !== null && (key !== CSRF_KEY || !oldValue)) return;
  clear();
  location.reload();
});

render(html`<${Console} />`, document.body);
