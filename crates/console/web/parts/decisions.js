// How a decision is shown: in a list, and in full.
import { dateTime, NONE } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { link } from "../lib/place.js";
import { may } from "../lib/session.js";
import { say } from "../lib/words.js";
import { Dialog } from "./dialog.js";
import { badge, facts, toneOf } from "./states.js";
import { TraceOf } from "./waterfall.js";

/** @param {Api["Identity"] | null | undefined} person */
export function personLink(person) {
  if (!person) return NONE;
  const name = html`<bdi>${person.name}</bdi>`;
  return may("GET /v1/people/{id}") ? html`<a href=${link("person", { id: person.id })}>${name}</a>` : name;
}

/** @param {Api["Decision"]} decision */
export const decisionBadge = (decision) => badge(toneOf(decision), say("decision", decision));

/** These report on a gate, and are nobody's attempt. */
const ALARMS = /^(gate_quiet|\w+_failed|door_forced|door_held_open|reader_tampered)$/;
const DOOR_EVENTS = ["door_closed", "exit_button"];

/** @param {Api["FoundEvent"]} event @returns {[tone: string, text: string]} */
export function verdictOf({ decision, reason }) {
  if (ALARMS.test(reason) && reason !== "challenge_failed") return ["bad", t("Alarm")];
  return DOOR_EVENTS.includes(reason) ? ["", t("Door")] : [toneOf(decision), say("decision", decision)];
}

/** @param {(event: Api["FoundEvent"]) => void} open @param {Api["FoundEvent"]} event @param {string} time */
export const timeButton = (open, event, time) =>
  html`<button type="button" class="link time" aria-haspopup="dialog" onClick=${() => open(event)}>${time}</button>`;

/** @param {{event: Api["FoundEvent"] | undefined, onClose: () => void}} props */
export function RecordDialog({ event, onClose }) {
  if (!event) return null;
  const notes = [
    event.attendance && t("Counts as attendance"),
    event.offline && t("Decided on the gate"),
    event.late && t("Matched later"),
    event.ran?.peak && t("Peak profile"),
    event.ran?.heavy_pass && t("Second look"),
  ];
  return html`<${Dialog} title=${t("Record")} onClose=${onClose}>
    <p class="verdict">${badge(...verdictOf(event))} ${say("reason", event.reason)}</p>
    ${facts([
      [t("Person"), personLink(event.person)],
      [t("Time"), dateTime(event.captured_at)],
      [t("Gate"), event.direction ? `${event.gate} · ${say("direction", event.direction)}` : event.gate],
      [t("Zone"), event.node ? `${event.zone} · ${event.node}` : event.zone],
      !!(event.credential || event.ran) && [
        t("Shown"),
        event.credential ? say("credential", event.credential) : t("Face"),
      ],
      [t("Liveness"), event.ran ? say("liveness", event.ran.liveness) : NONE],
      [t("Notes"), notes.filter(Boolean).join(" · ") || NONE],
      [t("Trace"), html`<code>${event.trace_id}</code>`],
    ])}
    ${may("GET /v1/traces/{id}") && html`<h3>${t("Time by stage")}</h3><${TraceOf} id=${event.trace_id} />`}
  <//>`;
}
