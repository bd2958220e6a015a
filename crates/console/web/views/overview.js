// The home of an owner or operator of doors: what needs attention, and the day so far.
import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { count, dateTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { link } from "../lib/place.js";
import { may } from "../lib/session.js";
import { stateOf } from "../parts/doors.js";
import { findings } from "../parts/findings.js";
import { facts, loaded, section } from "../parts/states.js";
import { latencyChart, volumeChart } from "../parts/trends.js";

const EVERY = 10_000;

/** @param {string} view @param {Markup} text */
const to = (view, text) => html`<a href=${link(view)}>${text}</a>`;

async function readTiles() {
  const [{ open }, { gates }, { deliveries }, backups] = await Promise.all([
    call("GET /v1/alarms", { query: { limit: 1 } }),
    call("GET /v1/gates"),
    call("GET /v1/deliveries"),
    may("GET /v1/backups") ? call("GET /v1/backups") : undefined,
  ]);
  return {
    open,
    gates,
    backups,
    waiting: deliveries.length ? deliveries.reduce((sum, each) => sum + each.waiting, 0) : undefined,
  };
}

/** @param {Awaited<ReturnType<typeof readTiles>>} figures */
function tiles({ open, gates, waiting, backups }) {
  const troubled = gates.filter((gate) => ["bad", "warn"].includes(stateOf(gate)[1])).length;
  const [latest] = backups?.backups ?? [];
  return facts(
    [
      [t("Open alarms"), to("alarms", count(open)), open ? "bad" : ""],
      [
        t("Doors that need attention"),
        to("doors", t("{n} of {all}", { n: count(troubled), all: count(gates.length) })),
        troubled ? "warn" : "",
      ],
      waiting !== undefined && [t("Events waiting for webhooks"), to("webhooks", count(waiting))],
      backups && [
        t("Latest kept backup"),
        to("backups", latest ? dateTime(latest.made_at).slice(0, 16) : t("None")),
        backups.failure ? "bad" : "",
      ],
    ],
    "tiles",
  );
}

export function Overview() {
  const figures = useLoad(readTiles, [], EVERY);
  const timeline = useLoad(() => call("GET /v1/timeline", { query: { since: "24h", by: "gate" } }), [], 60_000);
  const checkup = useLoad(() => call("GET /v1/doctor"), [], 60_000);
  return html`${loaded(figures, tiles)}
    ${loaded(timeline, (day) => html`<div class="halves">${volumeChart(day, t("Attempts at gates"))}${latencyChart(day)}</div>`)}
    ${section(t("The doctor's findings"), loaded(checkup, findings))}`;
}
