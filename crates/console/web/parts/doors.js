// Each gate's health, and the door commands that a guard can send.
import { call } from "../lib/api.js";
import { dateTime, ms, NONE, percent, span } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may } from "../lib/session.js";
import { confirmed, opener } from "./dialog.js";
import { badge, facts } from "./states.js";
import { table } from "./table.js";

/** @param {Api["Gate"]["health"]} health */
const faults = (health) => Object.values(health?.faults ?? {});

/**
 * A gate's state, ranked so that the worst sorts first.
 * @param {Api["Gate"]} gate @returns {[rank: number, tone: string, text: string]}
 */
function stateOf({ health, lockdown, held_until, door, order }) {
  if (lockdown && (door !== "locked_down" || order !== "confirmed"))
    return [0, "bad", t("Lockdown ordered, and not confirmed")];
  if (lockdown) return [0, "bad", t("Locked down")];
  if (health?.quiet) return [1, "bad", t("Silent")];
  if (order === "failed") return [1, "bad", t("The last order failed")];
  if (faults(health).length) return [1, "bad", t("A part has failed")];
  if (door === "held") return [2, "warn", t("Held open")];
  if (held_until) return [2, "warn", t("Hold ordered, and not confirmed")];
  if (health && order === "unconfirmed") return [2, "warn", t("The last order is not confirmed")];
  if (health?.on_backup) return [3, "warn", t("On its backup link")];
  return health ? [4, "good", t("Healthy")] : [5, "", t("No reports")];
}

/** @param {Api["Gate"]} gate @param {() => void} reload */
function details(gate, reload) {
  const { id, zone, health, lockdown, held_until } = gate;
  /** @param {Api["DoorAction"]} action */
  const order = (action) => (/** @type {Values} */ values) =>
    call("POST /v1/gates/{id}/door", { id, body: { action, ...values } }).then(reload);
  const minutes = { name: "minutes", label: t("Minutes"), type: "number", required: true };
  const orders = html`<div class="row">
    ${!lockdown && confirmed(t("Open once"), t("Open the door of {id} now?", { id }), order("open"))}
    ${!lockdown && confirmed(t("Hold open"), t("Anyone can pass {id} while it is held open.", { id }), order("hold"), [minutes])}
    ${!lockdown && confirmed(t("Lock down"), t("{id} will refuse everyone who wants to enter.", { id }), order("lockdown"))}
    ${(lockdown || held_until) && confirmed(t("Back to normal"), t("{id} will follow its zone's rules again.", { id }), order("release"))}
    ${confirmed(t("Clear spoofs"), t("{id} will forget the spoofs that it has seen, and admit those people by their faces again.", { id }), order("clear_spoofs"))}
  </div>`;
  return html`${facts([
    [t("State"), badge(stateOf(gate)[1], stateOf(gate)[2])],
    [t("Problem"), [...new Set([health?.order?.failure, ...faults(health)])].filter(Boolean).join("; ") || NONE],
    [t("Zone"), zone],
    [t("Last report"), dateTime(health?.heard_at)],
    [t("Link"), health ? `${health.link} · ${health.http3 ? "HTTP/3" : "HTTP/2"}` : NONE],
    [t("Picture quality"), percent(health?.frame_quality)],
    [t("Clock error"), ms(health && Math.abs(health.clock_skew_ms))],
    [t("Age of its copy"), span(health?.sync_age_seconds)],
    [t("Unsent events"), health?.outbox ?? NONE],
    [t("Held open until"), dateTime(held_until)],
  ])}${may("POST /v1/gates/{id}/door") && orders}`;
}

/** @param {Api["Gate"][]} gates @param {() => void} reload */
export const gateHealth = (gates, reload) =>
  table(
    gates.toSorted((a, b) => stateOf(a)[0] - stateOf(b)[0]),
    {
      name: t("Gates"),
      empty: t("There are no gates here yet."),
      keyOf: (gate) => gate.id,
      columns: [
        [t("Gate"), (gate) => opener({ label: gate.id, look: "link", body: () => details(gate, reload) })],
        [t("State"), (gate) => badge(stateOf(gate)[1], stateOf(gate)[2])],
        [t("Round trip"), (gate) => ms(gate.health?.round_trip_ms), true],
        [t("Retries"), (gate) => percent(gate.health?.retry_rate), true],
      ],
    },
  );
