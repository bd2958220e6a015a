// The guard's home: each decision as it is made, the doors, and the engine's load.

import { useRef, useState } from "preact/hooks";
import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { useFeed } from "../lib/feed.js";
import { count, NONE, percent, recentTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { say } from "../lib/words.js";
import { personLink, RecordDialog, timeButton, verdictOf } from "../parts/decisions.js";
import { doorList } from "../parts/doors.js";
import { Face } from "../parts/face.js";
import { filters } from "../parts/filters.js";
import { pick } from "../parts/input.js";
import { badge, Empty, Failure, facts, linkButton, loaded, notice, section, Waiting } from "../parts/states.js";

const EVERY = 2000;
const WINDOW = 60_000;

/** Rates cover the last minute, or the time since this view opened if that is shorter. */
function Engine() {
  const samples = useRef(/** @type {(Api["EngineLoad"] & {at: number})[]} */ ([]));
  const read = async () => {
    const now = { ...(await call("GET /v1/engine")), at: Date.now() };
    // Counters reset when the node restarts.
    const usable = samples.current.filter(
      (then) => now.at - then.at <= WINDOW && then.busy_seconds <= now.busy_seconds && then.shed <= now.shed,
    );
    samples.current = [...usable, now];
    return { now, first: usable[0] };
  };
  return loaded(useLoad(read, [], EVERY), ({ now, first: then }) =>
    facts([
      [t("In the queue"), count(now.waiting)],
      [
        t("Engine busy"),
        percent(then && ((now.busy_seconds - then.busy_seconds) * 1000) / (now.at - then.at) / now.threads),
      ],
      [t("Shed in the last minute"), then ? count(now.shed - then.shed) : NONE],
      [t("Attendance to match"), count(now.pending_captures)],
      [t("Profile"), now.is_peak ? t("Peak") : t("Normal")],
    ]),
  );
}

/** @param {{filter: Query, zones: Api["Zone"][]}} props */
function Decisions({ filter, zones }) {
  const { events, state, hasGap, error } = useFeed(filter);
  const [frozen, freeze] = useState(/** @type {typeof events | undefined} */ (undefined));
  const [opened, open] = useState(/** @type {Api["FoundEvent"] | undefined} */ (undefined));
  const states = {
    connecting: badge("", t("Connecting")),
    live: frozen ? badge("warn", t("Paused")) : badge("good", t("Connected")),
    broken: badge("bad", t("Reconnecting")),
  };
  const showsFace = (/** @type {Api["FoundEvent"]} */ event) =>
    may("GET /v1/events/{id}/face") && zones.some(({ id, show_faces }) => id === event.zone && show_faces);
  const item = (/** @type {Api["FoundEvent"]} */ event) => {
    const [tone, verdict] = verdictOf(event);
    return html`<li key="${event.id} ${event.trace_id}" class=${tone}>
      <${Face} event=${event} isShown=${showsFace(event)} />
      <div class="what">
        <strong>${event.person ? personLink(event.person) : say("reason", event.reason)}</strong>
        <small><bdi>${event.gate}</bdi>${event.person && event.reason !== "matched" && ` · ${say("reason", event.reason)}`}</small>
      </div>
      <div class="when">${badge(tone, verdict)}${timeButton(open, event, recentTime(event.captured_at))}</div>
    </li>`;
  };
  const shown = (frozen ?? events).toReversed();
  const none =
    state === "connecting"
      ? html`<${Waiting} />`
      : html`<${Empty}>${t("Decisions will appear here as people come to the gates.")}<//>`;
  return section(
    t("Decisions"),
    html`<${Failure} error=${error} />
      ${hasGap && notice("warn", t("Some decisions may be missing here, after a break."))}
      ${shown.length ? html`<ol class="feed" aria-label=${t("Decisions")}>${shown.map(item)}</ol>` : none}
      <${RecordDialog} event=${opened} onClose=${() => open(undefined)} />`,
    html`<span role="status">${states[state]}</span>
      <button type="button" onClick=${() => freeze(frozen ? undefined : events)}>${frozen ? t("Resume") : t("Pause")}</button>`,
  );
}

/** @param {ViewProps} props */
export function Live({ query }) {
  const { zone, gate } = query;
  const seesGates = may("GET /v1/gates");
  const gates = useLoad(async () => (seesGates ? (await call("GET /v1/gates")).gates : []), [], EVERY);
  const known = useLoad(async () => (seesGates ? (await call("GET /v1/zones")).zones : []), [], 10 * EVERY);
  const decisions = html`<${Decisions} key=${JSON.stringify([zone, gate])} filter=${{ zone, gate }} zones=${known.data ?? []} />`;
  if (!seesGates) return decisions;
  const doors = (/** @type {Api["Gate"][]} */ all) => {
    const own = all.filter((each) => (!zone || each.zone === zone) && (!gate || each.id === gate));
    return own.length ? doorList(own, t("Doors")) : html`<${Empty}>${t("There are no gates here yet.")}<//>`;
  };
  return html`${filters([pick("zone", t("Zone"), sources.zones), pick("gate", t("Gate"), sources.gates)], query)}
    <div class="columns">${decisions}<div class="stack">
      ${section(t("Doors"), loaded(gates, doors), may("POST /v1/zones/{id}/lockdown") && linkButton(t("Lock down a zone"), "doors", {}, "risky"))}
      ${may("GET /v1/engine") && section(t("Engine"), html`<${Engine} />`)}
    </div></div>`;
}
