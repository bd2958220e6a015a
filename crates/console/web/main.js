// Signs in, and then renders the frame and the current view.
import { render } from "preact";
import { useState } from "preact/hooks";
import { CSRF_KEY, nodeEvents, refresh } from "./lib/api.js";
import { useEvent, useLoad } from "./lib/data.js";
import { html } from "./lib/html.js";
import { locale, switchLanguage, t } from "./lib/language.js";
import { resume, returnFromProvider, session, signIn } from "./lib/session.js";
import { applyTheme, switchTheme } from "./lib/theme.js";
import { iconButton } from "./parts/icons.js";
import { loaded } from "./parts/states.js";
import { Brand, Frame } from "./views/frame.js";
import { SignIn } from "./views/sign-in.js";

const LINK = "#sign-in=";

/** Redeems the link or the provider's answer that opened the page, and removes it from the history. Returns its error. */
async function arrive() {
  const [answer, code] = [
    new URLSearchParams(location.search),
    location.hash.startsWith(LINK) && location.hash.slice(LINK.length),
  ];
  if (!code && !answer.has("state")) return undefined;
  history.replaceState(null, "", "/");
  return (code ? signIn({ code }) : returnFromProvider(answer)).catch((error) => error);
}

let arrival = arrive();

async function enter() {
  const [error, isSignedIn] = [await arrival, await resume()];
  if (isSignedIn) arrival = Promise.resolve();
  return { isSignedIn, error };
}

function Console() {
  const entry = useLoad(enter, []);
  const [, renderAgain] = useState({});
  document.documentElement.lang = locale();
  useEvent(nodeEvents, "ended", () => entry.data?.isSignedIn && !entry.isRefreshing && refresh());
  useEvent(window, "hashchange", () => location.hash.startsWith(LINK) && location.reload());
  /** @param {() => void} change */
  const andShow = (change) => () => {
    change();
    renderAgain({});
  };
  const [otherCode, other] = locale() === "zh-CN" ? ["en", "English"] : ["zh-CN", "中文"];
  const preferences = html`<button type="button" class="plain" lang=${otherCode} onClick=${andShow(switchLanguage)}>${other}</button>
    ${iconButton("theme", t("Light or dark"), andShow(switchTheme))}`;
  if (entry.data?.isSignedIn && session) return html`<${Frame} preferences=${preferences} />`;
  return html`<main class="entrance">
    <div class="heading"><${Brand} /><div class="row">${preferences}</div></div>
    <section><h1>${t("Sign in")}</h1>${loaded(entry, ({ error }) => html`<${SignIn} error=${error} />`)}</section>
  </main>`;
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

applyTheme();
render(html`<${Console} />`, document.body);
