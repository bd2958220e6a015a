// The guard's live view: recent decisions, doors and the engine's load.
import { useRef, useState } from "preact/hooks";
import { call, send } from "../lib/api.js";
import { useFeed } from "../lib/feed.js";
import { count, NONE, percent, timeOfDay } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { Metrics } from "../lib/metrics.js";
import { go } from "../lib/place.js";
import { may } from "../lib/session.js";
import { decisionColumns, RecordDialog } from "../parts/decisions.js";
import { gateHealth } from "../parts/doors.js";
import { Input, ids, orAll } from "../parts/form.js";
import { badge, Failure, facts, loaded, section, Waiting } from "../parts/states.js";
import { table } from "../parts/table.js";

const EVERY = 3000;
const WINDOW = 60_000;

/** Rates cover the last minute, or the time since this view opened if that is shorter. */
function Engine() {
  const samples = useRef(/** @type {{at: number, busy: number, shed: number}[]} */ ([]));
  const read = async () => {
    const metrics = new Metrics(await (await send("GET /metrics")).text());
    const turnedAway = ["overloaded", "deadline", "queued"].map((reason) => metrics.sum("decisions_total", { reason }));
    const now = {
      at: metrics.at,
      busy: metrics.sum("engine_busy_seconds_total"),
      shed: turnedAway.reduce((a, b) => a + b),
    };
    // Counters reset when the node restarts.
    const isUsable = (/** @type {typeof now} */ then) =>
      now.at - then.at <= WINDOW && then.busy <= now.busy && then.shed <= now.shed;
    const [then] = samples.current.filter(isUsable);
    samples.current = [...samples.current.filter(isUsable), now];
    const load = then && ((now.busy - then.busy) * 1000) / (now.at - then.at) / metrics.sum("engine_threads");
    return { metrics, load, shed: then && now.shed - then.shed };
  };
  return loaded(useLoad(read, [], EVERY), ({ metrics, load, shed }) =>
    facts(
      [
        [t("In the queue"), count(metrics.sum("engine_waiting"))],
        [t("Engine busy"), percent(load)],
        [t("Shed in the last minute"), shed === undefined ? NONE : count(shed)],
        [t("Attendance to match"), count(metrics.sum("pending_captures"))],
        [t("Profile"), metrics.sum("peak_profile") ? t("Peak") : t("Normal")],
      ],
      "tiles",
    ),
  );
}

/** @param {{filter: Query}} props */
function Decisions({ filter }) {
  const { events, state, hasGap, error } = useFeed(filter);
  const [frozen, freeze] = useState(/** @type {typeof events | undefined} */ (undefined));
  const [opened, open] = useState(/** @type {Api["FoundEvent"] | undefined} */ (undefined));
  const states = {
    connecting: badge("", t("Connecting")),
    live: badge("good", t("Connected")),
    broken: badge("bad", t("Reconnecting")),
  };
  const rows = table((frozen ?? events).toReversed(), {
    name: t("Decisions"),
    empty: t("Decisions will appear here as people come to the gates."),
    keyOf: (event) => `${event.id} ${event.trace_id}`,
    columns: decisionColumns(timeOfDay, open),
  });
  return html`<div class="row spread">
      <span role="status">${states[state]}</span>
      <button type="button" onClick=${() => freeze(frozen ? undefined : events)}>${frozen ? t("Resume") : t("Pause")}</button>
    </div>
    <${Failure} error=${error} />
    ${hasGap && html`<p class="notice warn">${t("Some decisions may be missing here, after a break.")}</p>`}
    ${state === "connecting" ? html`<${Waiting} />` : rows}
    <${RecordDialog} event=${opened} onClose=${() => open(undefined)} />`;
}

/** @param {ViewProps} props */
export function Live({ query: { zone, gate } }) {
  const seesGates = may("GET /v1/gates");
  const gates = useLoad(async () => (seesGates ? (await call("GET /v1/gates")).gates : []), [], EVERY);
  const inZone = (gates.data ?? []).filter((each) => !zone || each.zone === zone);
  const zones = [...new Set(gates.data?.map((each) => each.zone))].map((id) => ({ id }));
  /** @param {string} name @param {string} label @param {{id: string}[]} known @param {string | undefined} value */
  const filter = (name, label, known, value) => {
    const options = orAll(ids(value && !known.some(({ id }) => id === value) ? [{ id: value }] : known));
    const set = (/** @type {string} */ chosen) =>
      go("live", name === "zone" ? { zone: chosen } : { zone, gate: chosen });
    return html`<${Input} field=${{ name, label, options, type: seesGates ? "select" : "text" }} value=${value} set=${set} />`;
  };
  const health = () =>
    gateHealth(
      inZone.filter(({ id }) => !gate || id === gate),
      gates.reload,
    );
  return html`${may("GET /v1/doctor") && html`<${Engine} />`}
    <div class="row filters">${filter("zone", t("Zone"), zones, zone)}${filter("gate", t("Gate"), inZone, gate)}</div>
    <div class=${seesGates ? "columns" : undefined}>
      ${section(t("Decisions"), html`<${Decisions} key=${JSON.stringify([zone, gate])} filter=${{ zone, gate }} />`)}
      ${seesGates && section(t("Gates"), loaded(gates, health))}
    </div>`;
}
