// The config, read-only, and what it would do with a URL.

import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { list, ms, NONE, span } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import { may, session } from "../lib/session.js";
import { say } from "../lib/words.js";
import { form } from "../parts/form.js";
import { select } from "../parts/input.js";
import { Empty, facts, linkButton, loaded, notice, section } from "../parts/states.js";

/** @param {Values} limit */
function limitText({ name, max, per_second, burst, counted_for }) {
  const amount =
    max === undefined ? t("{n} a second, {burst} at once", { n: per_second, burst }) : t("At most {n}", { n: max });
  return [name, amount, counted_for].filter(Boolean).join(" · ");
}

/** @param {Api["Explanation"]} explanation */
function explained({
  site,
  route,
  service,
  key,
  requires,
  target,
  origins,
  cache,
  cache_key,
  timeouts,
  limits,
  refusal,
}) {
  const problem = /** @type {Api["Problem"] | undefined} */ (refusal);
  const lines = (/** @type {string[]} */ texts) => texts.map((text) => html`<div>${text}</div>`);
  return html`${problem && notice("bad", `${t("The node would answer {status}.", { status: problem.status })} ${message(problem.detail)}`)}
    ${facts([
      [t("Site"), site ?? NONE],
      [t("Route"), route ?? NONE],
      !!service && [t("It gets"), say("service", service)],
      !!target && [t("Destination"), html`<code>${target}</code>`],
      origins.length > 0 && [t("Origins"), lines(origins)],
      !!key && [t("Key"), key],
      requires.length > 0 && [t("Also needs"), list(requires)],
      !!cache && [t("Cache"), say("cacheUse", cache)],
      !!cache_key && [t("Cache key"), lines(cache_key)],
      limits.length > 0 && [t("Limits"), lines(/** @type {Values[]} */ (limits).map(limitText))],
    ])}
    ${timeouts.length > 0 && html`<h3>${t("Timeouts")}</h3>${facts(timeouts.map(({ name, seconds }) => [name, seconds < 1 ? ms(seconds * 1000) : span(seconds)]))}`}`;
}

export function Config() {
  const ask = form({
    fields: [{ name: "url", label: "URL", required: true, hint: t("As https://example.com/path. Nothing is sent.") }],
    folded: [
      select(
        "method",
        t("Method"),
        ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"].map((method) => [method, method]),
      ),
      { name: "client", label: t("The client's address") },
      { name: "headers", label: t("Headers"), type: "lines", hint: t("One a line, as Name: value") },
    ],
    initial: { method: "GET" },
    submit: t("Explain"),
    onSubmit: (body) => call("POST /v1/explain", { body }),
    answer: explained,
  });
  const file = loaded(
    useLoad(() => call("GET /v1/config"), [], 10_000),
    ({ text }) =>
      text
        ? html`<p class="quiet">${t("As it was last loaded, without comments and secrets. To change it, edit the file and run “menshen reload”.")}</p><pre>${text}</pre>`
        : html`<${Empty}>${t("This node was started with flags, and has no config file.")}<//>`,
  );
  const mayBegin = session?.can_serve_gates && session.has_sites && !session.has_doors && may("POST /v1/gates");
  return html`${section(t("What would a URL get?"), ask)}${section(t("The config file"), file, mayBegin && linkButton(t("Set up face recognition"), "start"))}`;
}
