// Each door as it really is, and the orders that a guard can give.
import { call } from "../lib/api.js";
import { dateTime, ms, NONE, percent, span } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import { may } from "../lib/session.js";
import { say } from "../lib/words.js";
import { confirmed, dialogButton } from "./dialog.js";
import { badge, facts, row } from "./states.js";

/** @param {Api["Gate"]["health"]} health */
const faults = (health) => Object.values(health?.faults ?? {});

/**
 * A door's state, ranked so that the worst sorts first. It is the gate's own report, and never just what was ordered.
 * @param {Api["Gate"]} gate @returns {[rank: number, tone: string, text: string]}
 */
export function stateOf({ health, lockdown, held_until, door, order }) {
  const [alarm] = health?.quiet ? [] : (health?.alarms ?? []);
  if (alarm) return [0, "bad", say("reason", alarm)];
  if (lockdown && (door !== "locked_down" || order !== "confirmed"))
    return [0, "bad", t("Lockdown ordered, and not confirmed")];
  if (lockdown) return [0, "bad", health?.is_open ? t("Locked down, and open") : t("Locked down")];
  if (health?.quiet) return [1, "bad", t("Silent")];
  if (order === "failed") return [1, "bad", t("The last order failed")];
  if (faults(health).length) return [1, "bad", t("A part has failed")];
  if (door === "held") return [2, "warn", t("Held open")];
  if (held_until) return [2, "warn", t("Hold ordered, and not confirmed")];
  if (health && order === "unconfirmed") return [2, "warn", t("The last order is not confirmed")];
  if (health?.on_backup) return [3, "warn", t("On its backup link")];
  if (!health) return [5, "", t("No reports")];
  return [4, "good", health.is_open ? t("Open") : health.is_open === false ? t("Closed") : t("Online")];
}

/** @param {Api["Gate"]} gate */
function details(gate) {
  const { id, zone, health, lockdown, held_until } = gate;
  /** @param {Api["DoorAction"]} action */
  const order = (action) => (/** @type {Values} */ values) =>
    call("POST /v1/gates/{id}/door", { id, body: { action, ...values } });
  const minutes = { name: "minutes", label: t("Minutes"), type: "whole", min: 1, max: 1440, required: true };
  const orders = row(
    !lockdown &&
      !!health &&
      !health.quiet &&
      confirmed(t("Open once"), t("Open the door of {id} now?", { id }), order("open")),
    !lockdown &&
      confirmed(t("Hold open"), t("Anyone can pass {id} while it is held open.", { id }), order("hold"), [minutes]),
    !lockdown &&
      confirmed(t("Lock down"), t("{id} will refuse everyone who wants to enter.", { id }), order("lockdown")),
    (lockdown || held_until) &&
      confirmed(t("Back to normal"), t("{id} will follow its zone's rules again.", { id }), order("release")),
    confirmed(
      t("Clear spoofs"),
      t("{id} will forget the spoofs that it has seen, and admit those people by their faces again.", { id }),
      order("clear_spoofs"),
    ),
  );
  const contact = health?.quiet ? undefined : health?.is_open;
  return html`${facts([
    [t("State"), badge(stateOf(gate)[1], stateOf(gate)[2])],
    [t("Door contact"), typeof contact === "boolean" ? (contact ? t("Open") : t("Closed")) : t("Not known")],
    [
      t("Problem"),
      [...new Set([health?.order?.failure, ...faults(health)])].filter(Boolean).map(message).join("; ") || NONE,
    ],
    [t("Zone"), zone],
    [t("Last report"), dateTime(health?.heard_at)],
    [t("Link"), health ? `${health.link} · ${health.http3 ? "HTTP/3" : "HTTP/2"}` : NONE],
    [t("Round trip"), ms(health?.round_trip_ms)],
    [t("Retries"), percent(health?.retry_rate)],
    [t("Picture quality"), percent(health?.frame_quality)],
    [t("Clock error"), ms(health && Math.abs(health.clock_skew_ms ?? 0))],
    [t("Age of its copy"), span(health?.sync_age_seconds)],
    [t("Unsent events"), health?.outbox ?? NONE],
    [t("Held open until"), dateTime(held_until)],
  ])}${may("POST /v1/gates/{id}/door") && orders}`;
}

/** The worst first. @param {Api["Gate"][]} gates @param {string} name @param {string} [look] */
export function doorList(gates, name, look = "") {
  const item = (/** @type {Api["Gate"]} */ gate) => {
    const [, tone, state] = stateOf(gate);
    return html`<li key=${gate.id} class=${tone}>${dialogButton({ label: gate.id, look: "link", isLive: true, body: () => details(gate) })}${badge(tone, state)}</li>`;
  };
  return html`<ul class="doors ${look}" aria-label=${name}>${gates.toSorted((a, b) => stateOf(a)[0] - stateOf(b)[0]).map(item)}</ul>`;
}
