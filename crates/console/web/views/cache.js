// The cache: what it saves, its tiers, and purging.

import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { bytes, count, list, percent } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may, session } from "../lib/session.js";
import { formButton } from "../parts/dialog.js";
import { checkbox, select } from "../parts/input.js";
import { facts, loaded, meter, notice, section } from "../parts/states.js";
import { figure, table } from "../parts/table.js";
import { originTable, sum, useTraffic } from "./traffic.js";

/** @param {Api["SiteTraffic"]} site */
const served = (site) => site.cache_hits + site.cache_stale;

/** @param {Api["SiteTraffic"]} site */
const asked = (site) => served(site) + site.cache_misses + site.cache_bypasses;

/** A centre's own cache may be empty, so what counts there is whether its edges have purged. */
function EdgesPurged() {
  return loaded(
    useLoad(() => call("GET /v1/nodes"), [], 1000),
    ({ nodes }) => {
      const joined = nodes.filter(({ state }) => ["current", "syncing", "silent"].includes(state));
      const waiting = joined.filter((node) => !node.has_purged).map((node) => node.id);
      if (waiting.length)
        return notice("warn", t("Edges that have not purged it yet: {names}", { names: list(waiting) }));
      return notice("good", t("Every edge has purged it ({n}).", { n: joined.length }));
    },
  );
}

const purge = () =>
  formButton(t("Purge"), {
    look: "primary",
    intro: t("What you name is dropped from the cache, and its origin is asked again."),
    fields: [
      select("kind", t("Purge by"), [
        ["", "URL"],
        ["prefix", t("The start of a URL")],
        ["tag", t("Tag")],
      ]),
      { name: "what", label: t("URL or tag"), required: true },
      checkbox("soft", t("Only mark them stale")),
    ],
    submit: t("Purge"),
    onSubmit: ({ kind, what, soft }) => call("POST /v1/purge", { body: { [kind ?? "url"]: what, soft } }),
    answer: ({ purged }) =>
      html`${session?.is_centre && html`<${EdgesPurged} />`}<p>${t("Objects purged on this node: {n}", { n: count(purged) })}</p>`,
  });

export const Cache = () =>
  loaded(useTraffic(), ({ cache, sites: all, origins, routes }) => {
    const sites = all.filter(asked);
    const bySite = table(sites, {
      name: t("By site"),
      empty: cache.is_used
        ? t("There have been no requests yet.")
        : t("No route caches. Set cache = true on one in the config."),
      columns: [
        [t("Site"), (site) => site.site],
        [
          t("Served from the cache"),
          (site) => meter(served(site) / asked(site), percent(served(site) / asked(site))),
          (site) => served(site) / asked(site),
        ],
        figure(t("Hits"), (site) => site.cache_hits),
        figure(t("Stale hits"), (site) => site.cache_stale),
        figure(t("Misses"), (site) => site.cache_misses),
        figure(t("Passed by"), (site) => site.cache_bypasses),
        figure(t("Sent"), (site) => site.bytes_out, bytes),
        figure(t("From origins"), (site) => site.origin_bytes, bytes),
      ],
    });
    return html`${facts(
      [
        [t("Served from the cache"), percent(sum(sites, served) / sum(sites, asked))],
        [t("In memory"), t("{n} of {all}", { n: bytes(cache.memory_bytes), all: bytes(cache.memory_limit) })],
        [t("Room on disk"), cache.disk_limit ? bytes(cache.disk_limit) : t("Off")],
      ],
      "tiles",
    )}
      ${section(t("By site"), bySite, may("POST /v1/purge") && purge())}
      ${section(
        t("Parent nodes"),
        originTable(
          origins.filter((it) => it.is_parent),
          routes,
          t("Parent nodes"),
          t("No route has parents, so misses go straight to the origins."),
        ),
      )}`;
  });
