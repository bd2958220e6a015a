// One person's day: how it is marked in the month, its figures, and its correction.

import { call, orNull } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { addDays, dateTime, hours, list, NONE, today } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may } from "../lib/session.js";
import { say } from "../lib/words.js";
import { confirmed } from "./dialog.js";
import { form } from "./form.js";
import { checkbox } from "./input.js";
import { badge, facts, loaded, notice, row } from "./states.js";

/** As the export has it: on the campus's clock. @param {string | null | undefined} time */
const clockOf = (time) => time?.slice(11, 16);

/** @param {string | null | undefined} time @param {string} date */
const clockOn = (time, date) =>
  time ? `${time.startsWith(date) ? "" : `${time.slice(0, 10)} `}${clockOf(time)}` : NONE;

/** Each mark is a sign as well as a colour. @returns {Record<string, {tone: string, mark: string, text: string}>} */
export const dayMarks = () => ({
  present: { tone: "good", mark: "✓", text: say("day", "present") },
  late: { tone: "warn", mark: t("L"), text: t("Late") },
  early: { tone: "warn", mark: t("E"), text: t("Left early") },
  missing: { tone: "warn strong", mark: "!", text: t("A punch is missing") },
  absent: { tone: "bad strong", mark: "✕", text: say("day", "absent") },
  excused: { tone: "info", mark: "–", text: say("day", "excused") },
  unknown: { tone: "neutral", mark: "?", text: say("day", "unknown") },
  open: { tone: "neutral", mark: "·", text: say("day", "open") },
});

/** @param {Api["Day"] | undefined} day */
export function markOf(day) {
  if (!day) return { tone: "", mark: "", text: t("Not due") };
  const present = day.late_minutes ? "late" : day.early_minutes ? "early" : day.check ? "missing" : "present";
  const kind = { present, missing_in: "missing", missing_out: "missing" }[String(day.status)] ?? day.status;
  return dayMarks()[kind] ?? { tone: "neutral", mark: "?", text: day.status };
}

/** @param {string} id @param {string} date @param {Api["Correction"] | undefined} earlier @param {() => void} onDone */
function correction(id, date, earlier, onDone) {
  const correct = (/** @type {Values} */ body) =>
    call("POST /v1/people/{id}/corrections", { id, body: { date, ...body } }).then(onDone);
  const hint = t("As punched, if left empty");
  const why = { name: "note", label: t("Reason"), required: true };
  return html`<h3>${t("Correct this day")}</h3>
    ${earlier && html`<p class="quiet">${t("Corrected by {who} at {time}.", { who: earlier.by, time: dateTime(earlier.made_at) })}</p>`}
    ${form({
      fields: [
        { name: "first_in", label: t("In"), type: "time", hint },
        { name: "last_out", label: t("Out"), type: "time", hint },
        why,
        checkbox("next_day", t("Out is on the next day")),
        checkbox("excused", t("Excused")),
        checkbox("throughout", t("Count all the time from In to Out")),
      ],
      initial: {
        ...earlier,
        first_in: clockOf(earlier?.first_in),
        last_out: clockOf(earlier?.last_out),
        next_day: earlier?.last_out?.startsWith(addDays(date, 1)),
      },
      submit: t("Save"),
      // With `excused` always there, the node never takes this for an order to undo.
      onSubmit: ({ note, excused, last_out, next_day }, { next_day: isRedated, ...touched }) =>
        correct({
          ...Object.fromEntries(Object.entries(touched).map(([name, value]) => [name, value ?? "none"])),
          ...(last_out &&
            (next_day || isRedated !== undefined) && { last_out: `${addDays(date, next_day ? 1 : 0)}T${last_out}` }),
          note,
          excused,
        }),
    })}
    ${earlier && row(confirmed(t("Undo the correction"), t("This day will follow its punches again."), correct, [why]))}`;
}

/** @param {{id: string, date: string, onDone: () => void}} props */
export function AttendanceDay({ id, date, onDone }) {
  const read = () =>
    Promise.all([
      call("GET /v1/attendance", { query: { person: id, from: date, to: date } }),
      orNull(call("GET /v1/people/{id}/corrections", { id })),
    ]);
  return loaded(useLoad(read, [id, date]), ([{ people, closed }, made]) => {
    const day = people[0]?.days[0];
    const last = made?.corrections.findLast((each) => each.date === date);
    const earlier = last?.first_in || last?.last_out || last?.excused || last?.throughout ? last : undefined;
    const { tone, text } = markOf(day);
    const figures =
      day &&
      facts([
        [t("Due"), day.due_in ? `${clockOf(day.due_in)}–${clockOf(day.due_out)}` : NONE],
        [t("In"), clockOn(day.first_in, date)],
        [t("Out"), clockOn(day.last_out, date)],
        [t("Hours"), hours(day.worked_minutes)],
        [t("Minutes late"), day.late_minutes],
        [t("Minutes early"), day.early_minutes],
        day.leave_minutes > 0 && [t("Leave"), list(Object.keys(day.leave))],
      ]);
    return html`<p class="verdict">${badge(tone, text)} ${day?.doubt && say("doubt", day.doubt)} ${day?.check && say("check", day.check)}</p>${figures}
      ${closed.length > 0 && notice("", t("This month is closed, so a correction becomes an adjustment in the next open month."))}
      ${made && date <= today() && may("POST /v1/people/{id}/corrections") && correction(id, date, earlier, onDone)}`;
  });
}
