// The edge operator's home: traffic, errors and latency by site, route and origin, and certificates.

import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { bytes, count, dateTime, metric, ms, NONE, percent, recentTime, span } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import { link } from "../lib/place.js";
import * as sources from "../lib/sources.js";
import { filters, periodField } from "../parts/filters.js";
import { pick } from "../parts/input.js";
import { badge, facts, loaded, section } from "../parts/states.js";
import { figure, table } from "../parts/table.js";
import { latencyChart, volumeChart } from "../parts/trends.js";

const SOON = 14 * 86_400;

export const useTraffic = () => useLoad(() => call("GET /v1/traffic"), [], 3000);

/** @template Row @param {Row[]} rows @param {(row: Row) => number} value */
export const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);

/** @param {number} share */
const errorShare = (share) => (share > 0 ? badge(share >= 0.05 ? "bad" : "warn", percent(share)) : percent(0));

/** @param {Api["SiteTraffic"][]} sites */
function tiles(sites) {
  const [requests, errors, completed] = [
    sum(sites, (it) => it.requests),
    sum(sites, (it) => it.errors),
    sum(sites, (it) => it.streams_completed),
  ];
  return facts(
    [
      [t("Requests since the start"), count(requests)],
      [t("Errors"), percent(errors / requests), errors / requests >= 0.05 ? "bad" : ""],
      [t("Sent"), bytes(sum(sites, (it) => it.bytes_out))],
      [t("Open streams"), count(sum(sites, (it) => it.streams_open))],
      [t("Streams completed"), percent(completed / (completed + sum(sites, (it) => it.streams_broken)))],
    ],
    "tiles",
  );
}

/** @param {Api["SiteTraffic"][]} sites */
const siteTable = (sites) =>
  table(
    sites.toSorted((a, b) => b.requests - a.requests),
    {
      name: t("Sites"),
      empty: t("There have been no requests yet."),
      columns: [
        [t("Site"), ({ site }) => html`<a href=${link("edge", { site })}>${site}</a>`, ({ site }) => site],
        figure(t("Requests"), (site) => site.requests),
        figure(t("Errors"), (site) => site.errors / site.requests, errorShare),
        figure(t("P95 within"), (site) => site.p95_ms, ms),
        figure(t("Sent"), (site) => site.bytes_out, bytes),
        figure("HTTP/1.1", (site) => site.http1 / site.requests, percent),
        figure("HTTP/2", (site) => site.http2 / site.requests, percent),
        figure("HTTP/3", (site) => site.http3 / site.requests, percent),
      ],
    },
  );

/** A route's origins together. @param {Api["RouteTraffic"][]} parts */
function routeTable(parts) {
  /** @type {Map<string, Api["RouteTraffic"]>} */
  const routes = new Map();
  for (const part of parts) {
    const key = JSON.stringify([part.site, part.route]);
    const { requests = 0, refused = 0, errors = 0, total_ms = 0 } = routes.get(key) ?? {};
    routes.set(key, {
      ...part,
      requests: requests + part.requests,
      refused: refused + part.refused,
      errors: errors + part.errors,
      total_ms: total_ms + part.total_ms,
    });
  }
  return table(
    [...routes.values()].toSorted((a, b) => b.requests - a.requests),
    {
      name: t("Routes"),
      empty: t("There have been no requests yet."),
      columns: [
        [t("Site"), (route) => route.site],
        [t("Route"), (route) => route.route || t("None")],
        figure(t("Requests"), (route) => route.requests),
        figure("4xx", (route) => route.refused / route.requests, percent),
        figure(t("Errors"), (route) => route.errors / route.requests, errorShare),
        figure(t("Mean time"), (route) => route.total_ms / route.requests, ms),
      ],
    },
  );
}

/** @typedef {Api["OriginState"] & Partial<Api["RouteTraffic"]>} Origin */

/** Without a health check, its latest request tells. @param {Origin} origin @returns {[rank: number, tone: string, text: string]} */
function originState({ is_healthy, failures, requests }) {
  if (is_healthy === false) return [0, "bad", t("Down")];
  if (failures?.is_ongoing) return [1, "bad", t("Failing")];
  if (is_healthy || requests) return [2, "good", is_healthy ? t("Healthy") : t("Answering")];
  return [3, "", t("Not asked yet")];
}

/** @param {Api["OriginState"][]} listed @param {Api["RouteTraffic"][]} parts @param {string} name @param {string} empty */
export function originTable(listed, parts, name, empty) {
  const keyOf = (/** @type {Pick<Origin, "site" | "route" | "origin">} */ it) =>
    JSON.stringify([it.site, it.route, it.origin]);
  const counted = new Map(parts.map((part) => [keyOf(part), part]));
  /** @type {Origin[]} */
  const origins = listed.map((origin) => ({ ...origin, ...counted.get(keyOf(origin)) }));
  return table(
    origins.toSorted((a, b) => originState(a)[0] - originState(b)[0]),
    {
      name,
      empty,
      columns: [
        [t("Origin"), (origin) => origin.origin],
        [
          t("State"),
          (origin) => badge(originState(origin)[1], originState(origin)[2]),
          (origin) => originState(origin)[2],
        ],
        [t("Route"), (origin) => `${origin.site} ${origin.route}`],
        figure(t("Requests"), (origin) => origin.requests ?? 0),
        figure(t("Failures"), (origin) => origin.failures?.count ?? 0),
        figure(t("Mean time"), (origin) => Number(origin.total_ms) / Number(origin.requests), ms),
        [
          t("Latest failure"),
          ({ failures }) => (failures ? `${recentTime(failures.last_at)} · ${message(failures.last_cause)}` : NONE),
        ],
      ],
    },
  );
}

/** @param {Api["CertificateState"][]} certificates */
function certificateTable(certificates) {
  /** @param {Api["CertificateState"]} certificate */
  const state = ({ expires_at, is_renewal_failing }) => {
    const left = (Date.parse(expires_at) - Date.now()) / 1000;
    if (left <= 0) return badge("bad", t("Expired"));
    return is_renewal_failing
      ? badge("bad", t("Renewal is failing"))
      : badge(left < SOON ? "warn" : "good", span(left));
  };
  return table(
    certificates.toSorted((a, b) => a.expires_at.localeCompare(b.expires_at)),
    {
      name: t("Certificates"),
      empty: t("There are none yet."),
      columns: [
        [t("Site"), (it) => it.site],
        [t("Valid until"), (it) => dateTime(it.expires_at)],
        [t("Time left"), state],
      ],
    },
  );
}

/** @param {Api["UplinkState"][]} uplinks */
const uplinkTable = (uplinks) =>
  table(uplinks, {
    name: t("Uplinks"),
    columns: [
      [t("Link"), (it) => it.uplink],
      [t("Origin"), (it) => it.origin],
      [
        t("State"),
        (it) => (it.is_up ? badge("good", it.is_in_use ? t("In use") : t("Healthy")) : badge("bad", t("Down"))),
      ],
      figure(t("Round trip"), (it) => it.round_trip_ms, ms),
      figure(t("Loss"), (it) => it.loss_percent / 100, percent),
    ],
  });

/** @param {Api["Usage"]} report */
const usageTable = ({ usage }) =>
  table(usage, {
    name: t("Usage this month"),
    empty: t("There have been no requests yet."),
    columns: [
      [t("Site"), (row) => row.name],
      figure(t("Requests"), (row) => row.requests),
      figure(t("Received"), (row) => row.bytes_in, bytes),
      figure(t("Sent"), (row) => row.bytes_out, bytes),
      figure(t("From origins"), (row) => row.origin_bytes, bytes),
      figure(t("Stream time"), (row) => row.stream_seconds, span),
      figure(
        t("P95 bandwidth"),
        (row) => row.p95_out_bits_per_second,
        (rate) => metric(rate, "bit/s"),
      ),
    ],
  });

/** @param {ViewProps} props */
export function Traffic({ query: { site, since = "1h" } }) {
  const traffic = useTraffic();
  const timeline = useLoad(
    () => call("GET /v1/timeline", { query: { since, ...(site ? { site } : { by: "site" }) } }),
    [site, since],
    15_000,
  );
  const month = useLoad(() => call("GET /v1/usage", { query: { site } }), site, 60_000);
  /** @template {{site: string}} Row @param {Row[]} rows */
  const own = (rows) => rows.filter((row) => !site || row.site === site);
  const trends = loaded(
    timeline,
    (steps) => html`<div class="halves">${volumeChart(steps, t("Requests"))}${latencyChart(steps)}</div>`,
  );
  const sinceStart = html`<small>${t("Since the node started")}</small>`;
  return html`${filters([pick("site", t("Site"), sources.sites), { ...periodField(), label: t("The charts show") }], { site, since })}
    ${loaded(traffic, ({ sites, routes, origins, uplinks, certificates }) => [
      tiles(own(sites)),
      trends,
      section(
        t("Origins"),
        originTable(
          own(origins).filter((it) => !it.is_parent),
          routes,
          t("Origins"),
          t("No route has an origin."),
        ),
        sinceStart,
      ),
      section(t("Sites"), siteTable(own(sites).filter((it) => it.requests)), sinceStart),
      section(t("Routes"), routeTable(own(routes)), sinceStart),
      uplinks.length > 0 && section(t("Uplinks"), uplinkTable(uplinks)),
      section(t("Certificates"), certificateTable(own(certificates))),
    ])}
    ${section(t("Usage this month"), loaded(month, usageTable))}`;
}
