import { call, download } from "../lib/api.js";
import { hours, NONE, timeOfDay, today } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { go } from "../lib/place.js";
import { may } from "../lib/session.js";
import { say } from "../lib/words.js";
import { action, opener } from "../parts/dialog.js";
import { form } from "../parts/form.js";
import { badge, loaded } from "../parts/states.js";
import { paged, table } from "../parts/table.js";

/** @param {string | null | undefined} time */
const minute = (time) => timeOfDay(time).slice(0, 5);

/** @param {{id: string, month: string}} props */
function Days({ id, month }) {
  const report = useLoad(() => call("GET /v1/attendance", { query: { person: id, month } }), [id, month]);
  const correction = form({
    fields: [
      {
        name: "date",
        label: t("Date"),
        type: "date",
        required: true,
        hint: t("Only what you fill in changes. A reason alone undoes that day's corrections."),
      },
      { name: "note", label: t("Why"), required: true },
      { name: "first_in", label: t("In"), type: "time" },
      { name: "last_out", label: t("Out"), type: "time" },
      { name: "excused", label: t("Excused"), type: "checkbox" },
    ],
    submit: t("Correct a day"),
    done: t("Saved"),
    onSubmit: (values) => {
      const body = Object.fromEntries(Object.entries(values).filter(([, value]) => value));
      return call("POST /v1/people/{id}/corrections", { id, body }).then(report.reload);
    },
  });
  /** @type {Record<string, string>} */
  const tones = { present: "good", absent: "bad", missing_in: "warn", missing_out: "warn" };
  return html`${loaded(report, ({ people }) =>
    table(people[0]?.days ?? [], {
      name: t("Days"),
      empty: t("They were neither due nor here in this month."),
      columns: [
        [t("Date"), (day) => day.date],
        [t("Status"), (day) => badge(tones[day.status] ?? "", say("day", day.status))],
        [t("In"), (day) => minute(day.first_in)],
        [t("Out"), (day) => minute(day.last_out)],
        [t("Minutes late"), (day) => day.late_minutes, true],
        [t("Hours"), (day) => hours(day.worked_minutes), true],
        [t("Notes"), (day) => day.correction ?? NONE],
      ],
    }),
  )}${may("POST /v1/people/{id}/corrections") && correction}`;
}

/** @param {ViewProps} props */
export function Attendance({ query: { month = today().slice(0, 7), group, person } }) {
  const query = { month, group, person };
  /** @param {string} [after] */
  const read = async (after) => {
    const { people, next } = await call("GET /v1/attendance", { query: { ...query, after } });
    return { rows: people, next };
  };
  /** @type {Field[]} */
  const fields = [
    { name: "month", label: t("Month"), type: "month", required: true },
    { name: "group", label: t("Group") },
    { name: "person", label: t("Person's id") },
  ];
  /** @param {Api["Format"]} format */
  const exporter = (format) => () =>
    download("GET /v1/attendance", { ...query, format }, `attendance-${month}.${format}`);
  return html`${form({ fields, initial: query, submit: t("Show"), isInline: true, onSubmit: (values) => go("attendance", values) }, query)}
    <div class="row">${action(t("Export to Excel"), exporter("xlsx"))}${action(t("Export as CSV"), exporter("csv"))}</div>
    ${paged(read, query, {
      name: t("Attendance"),
      empty: t("Nobody matches."),
      keyOf: (row) => row.id,
      columns: [
        [
          t("Name"),
          ({ id, name }) =>
            opener({ label: name, look: "link", body: () => html`<${Days} id=${id} month=${month} />` }),
        ],
        [t("Id"), (row) => row.id],
        [t("Days due"), (row) => row.totals.days_due, true],
        [t("Present"), (row) => row.totals.days_present, true],
        [t("Late"), (row) => row.totals.days_late, true],
        [t("Left early"), (row) => row.totals.days_early, true],
        [t("Missing a punch"), (row) => row.totals.days_missing_punch, true],
        [t("Absent"), (row) => row.totals.days_absent, true],
        [t("Hours"), (row) => hours(row.totals.worked_minutes), true],
      ],
    })}`;
}
