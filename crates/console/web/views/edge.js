// The proxy: its traffic, origins, links, certificates, usage and cache.
import { useState } from "preact/hooks";
import { call, send } from "../lib/api.js";
import { count, dateTime, metric, ms, percent, span } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { Metrics } from "../lib/metrics.js";
import { may } from "../lib/session.js";
import { confirmed } from "../parts/dialog.js";
import { badge, facts, loaded, section } from "../parts/states.js";
import { table } from "../parts/table.js";

const SOON = 14 * 86_400;

/**
 * Cache hit and stream completion rates for one site, or for all if `site` is empty.
 * @param {Metrics} metrics @param {Record<string, string>} site
 */
function figures(metrics, site) {
  /** @param {string} name @param {string[]} outcomes */
  const ended = (name, ...outcomes) =>
    outcomes.reduce((sum, outcome) => sum + metrics.sum(name, { ...site, outcome }), 0);
  return {
    hits: percent(ended("cache_requests_total", "hit", "stale") / metrics.sum("cache_requests_total", site)),
    // Streams that the client closed do not count as failures.
    whole: percent(
      ended("streams_total", "completed") / ended("streams_total", "completed", "stalled", "timed_out", "failed"),
    ),
  };
}

/**
 * Origin bytes saved by the cache. Only sites with cache hits count, since the node's own responses have no origin.
 * @param {Metrics} metrics
 */
function saved(metrics) {
  const hits = metrics.series("cache_requests_total", { outcome: "hit" }).filter(({ value }) => value > 0);
  const sites = new Set(hits.map(({ labels }) => labels.site));
  /** @param {string} name */
  const total = (name) =>
    metrics.series(name).reduce((sum, { labels, value }) => sum + (sites.has(labels.site) ? value : 0), 0);
  return Math.max(0, total("sent_bytes_total") - total("origin_bytes_total"));
}

/** @param {Metrics} metrics */
function traffic(metrics) {
  const all = figures(metrics, {});
  const busy = metrics.series("requests_total").filter(({ value }) => value > 0);
  /** @type {(title: string, cell: (site: Record<string, string>) => string) => Column<typeof busy[number]>} */
  const column = (title, cell) => [title, ({ labels }) => cell(labels), true];
  /** @param {string} title @param {string} protocol */
  const share = (title, protocol) =>
    column(title, (site) =>
      percent(metrics.sum("protocol_requests_total", { ...site, protocol }) / metrics.sum("requests_total", site)),
    );
  return html`${facts(
    [
      [t("Requests"), count(metrics.sum("requests_total"))],
      [t("Cache hits"), all.hits],
      [t("Bytes saved"), metric(saved(metrics), "B")],
      [t("Open streams"), count(metrics.sum("streams_open"))],
      [t("Streams completed"), all.whole],
      [t("QUIC migrations"), count(metrics.sum("quic_migrations_total"))],
    ],
    "tiles",
  )}${section(
    t("Traffic since the node started"),
    table(
      busy.toSorted((a, b) => b.value - a.value),
      {
        name: t("Sites"),
        empty: t("There have been no requests yet."),
        columns: [
          [t("Site"), ({ labels }) => labels.site],
          [t("Requests"), ({ value }) => count(value), true],
          share("HTTP/1.1", "h1"),
          share("HTTP/2", "h2"),
          share("HTTP/3", "h3"),
          column(t("Sent"), (site) => metric(metrics.sum("sent_bytes_total", site), "B")),
          column(t("Cache hits"), (site) => figures(metrics, site).hits),
          column(t("P95 within"), (site) => ms(metrics.within("request_seconds", 0.95, site))),
          column(t("First byte of streams, P95"), (site) =>
            ms(metrics.within("stream_first_byte_seconds", 0.95, site)),
          ),
          column(t("Streams completed"), (site) => figures(metrics, site).whole),
        ],
      },
    ),
  )}`;
}

/** @param {number} isUp */
const upOrDown = (isUp) => (isUp ? badge("good", t("Healthy")) : badge("bad", t("Down")));

/** @param {Metrics} metrics */
function health(metrics) {
  /** @param {string} name */
  const lowestFirst = (name) => metrics.series(name).toSorted((a, b) => a.value - b.value);
  const origins = table(lowestFirst("origin_healthy"), {
    name: t("Origins"),
    empty: t("No route has a health check."),
    columns: [
      [t("Origin"), ({ labels }) => labels.origin],
      [t("Route"), ({ labels }) => labels.route],
      [t("State"), ({ value }) => upOrDown(value)],
      [t("Times rested"), ({ labels }) => count(metrics.sum("origin_breaker_opened_total", labels)), true],
    ],
  });
  const links = table(lowestFirst("uplink_up"), {
    name: t("Uplinks"),
    empty: t("No route names its uplinks."),
    columns: [
      [t("Link"), ({ labels }) => labels.uplink],
      [t("Origin"), ({ labels }) => labels.origin],
      [
        t("State"),
        ({ labels, value }) =>
          metrics.sum("uplink_in_use", labels) && value ? badge("good", t("In use")) : upOrDown(value),
      ],
      [t("Round trip"), ({ labels }) => ms(1000 * metrics.sum("uplink_round_trip_seconds", labels)), true],
      [t("Loss"), ({ labels }) => percent(metrics.sum("uplink_loss_percent", labels) / 100), true],
    ],
  });
  /** @param {Record<string, string>} site @param {number} left */
  const standing = (site, left) => {
    if (left <= 0) return badge("bad", t("Expired"));
    if (metrics.sum("certificate_renewal_failing", site)) return badge("bad", t("Renewal is failing"));
    return badge(left < SOON ? "warn" : "good", span(left));
  };
  const certificates = table(lowestFirst("certificate_expiry_timestamp_seconds"), {
    name: t("Certificates"),
    empty: t("There are none yet."),
    columns: [
      [t("Site"), ({ labels }) => labels.site],
      [t("Valid until"), ({ value }) => dateTime(value * 1000)],
      [t("Time left"), ({ labels, value }) => standing(labels, value - metrics.at / 1000)],
    ],
  });
  return html`<div class="halves">${section(t("Origins"), origins)}${section(t("Uplinks"), links)}</div>${section(t("Certificates"), certificates)}`;
}

/** @param {Api["Usage"]} report */
const usage = ({ usage }) =>
  table(usage, {
    name: t("Usage this month"),
    empty: t("There have been no requests yet."),
    columns: [
      [t("Site"), (row) => row.name],
      [t("Requests"), (row) => count(row.requests), true],
      [t("Received"), (row) => metric(row.bytes_in, "B"), true],
      [t("Sent"), (row) => metric(row.bytes_out, "B"), true],
      [t("From origins"), (row) => metric(row.origin_bytes, "B"), true],
      [t("Stream time"), (row) => span(row.stream_seconds), true],
      [t("P95 bandwidth"), (row) => metric(row.p95_out_bits_per_second, "bit/s"), true],
    ],
  });

function Purge() {
  const [purged, setPurged] = useState(/** @type {number | undefined} */ (undefined));
  /** @type {Field[]} */
  const fields = [
    {
      name: "kind",
      label: t("By"),
      type: "select",
      options: [
        ["", "URL"],
        ["prefix", t("The start of a URL")],
        ["tag", t("Tag")],
      ],
    },
    { name: "what", label: t("URL or tag"), required: true },
    { name: "soft", label: t("Only mark them stale"), type: "checkbox" },
  ];
  const purge = async (/** @type {Values} */ { kind, what, soft }) =>
    setPurged((await call("POST /v1/purge", { body: { [kind ?? "url"]: what, soft } })).purged);
  return html`<div class="row">
    ${confirmed(t("Purge"), t("What you name is dropped from the cache, and its origin is asked again."), purge, fields)}
    <span role="status">${purged !== undefined && t("Objects purged: {n}", { n: count(purged) })}</span>
  </div>`;
}

export function Edge() {
  const metrics = useLoad(async () => new Metrics(await (await send("GET /metrics")).text()), [], 5000);
  const month = useLoad(() => call("GET /v1/usage"), [], 30_000);
  return html`${loaded(metrics, (now) => [traffic(now), health(now)])}
    ${section(t("Usage this month"), loaded(month, usage))}
    ${may("POST /v1/purge") && section(t("Cache"), html`<${Purge} />`)}`;
}
