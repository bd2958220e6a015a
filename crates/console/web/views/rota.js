// Who works when: the month's rota, and the shifts that it comes from.

import { useState } from "preact/hooks";
import { call, Refusal } from "../lib/api.js";
import { useLoad, useRows } from "../lib/data.js";
import { list } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { personLink } from "../parts/decisions.js";
import { Dialog, dialogButton, formButton } from "../parts/dialog.js";
import { editable, effectiveDates } from "../parts/editable.js";
import { filters, monthField, monthOf } from "../parts/filters.js";
import { form } from "../parts/form.js";
import { checkbox, pick, select } from "../parts/input.js";
import { dayCells, dayHeadings } from "../parts/month-grid.js";
import { sheetImport } from "../parts/sheet-import.js";
import { loaded, row, tabs } from "../parts/states.js";
import { figure, pagedTable, table } from "../parts/table.js";
import { Calendars } from "./rules.js";

/** @typedef {{id: string, name: string, days: Api["PlannedDay"][]}} Line */

/** @param {Api["PlannedDay"][]} days @returns {Line[]} */
function byPerson(days) {
  /** @type {Map<string, Line>} */
  const lines = new Map();
  for (const day of days) {
    const line = lines.get(day.id) ?? { id: day.id, name: day.name, days: [] };
    line.days.push(day);
    lines.set(day.id, line);
  }
  return [...lines.values()];
}

/** The mark is the hour at which work begins. @param {Api["PlannedDay"] | undefined} day */
function planMark(day) {
  const tone = `${day?.hours ? "info" : ""} ${day?.assigned ? "strong" : ""}`;
  if (!day?.hours)
    return { tone, mark: day?.assigned ? "–" : "", text: day?.kind === "holiday" ? t("Holiday") : t("Day off") };
  return { tone, mark: day.hours.slice(0, 2), text: [day.hours, day.shift].filter(Boolean).join(" · ") };
}

/** @param {Line} line @param {string} date @param {() => void} close */
function planner({ id, days }, date, close) {
  const planned = html`<p>${planMark(days.find((day) => day.date === date)).text}</p>`;
  if (!may("POST /v1/people/{id}/rota")) return planned;
  const set = form({
    fields: [
      select("how", t("They work"), [
        ["work", t("A shift, or other hours")],
        ["off", t("Day off")],
        ["usual", t("As usual")],
      ]),
      pick("work", t("Shift or hours"), sources.shifts, { mayAdd: true, hint: t("Or type hours, as 07:00-15:00") }),
      { name: "to", label: t("Last day"), type: "date", required: true },
    ],
    initial: { how: "work", to: date },
    submit: t("Save"),
    onSubmit: ({ how, work, to }, _touched, confirm) => {
      if (how === "work" && !work)
        throw new Refusal({ status: 400, code: "bad_request", detail: t("This is needed."), field: "work" });
      return call("POST /v1/people/{id}/rota", {
        id,
        body: { from: date, to, work: how === "work" ? work : how, confirm },
      }).then(close);
    },
  });
  const swap = formButton(t("Swap this day"), {
    fields: [
      pick("with", t("With a colleague"), sources.staff),
      { name: "for", label: t("For another day"), type: "date" },
    ],
    onSubmit: (values, _touched, confirm) =>
      call("POST /v1/people/{id}/swap", { id, body: { ...values, date, confirm } }).then(close),
  });
  return html`${planned}${set}${row(swap)}`;
}

/** @param {ViewProps} props */
function Plan({ query }) {
  const scope = { month: monthOf(query), group: query.group, person: query.person };
  const lines = useRows(
    (after) => call("GET /v1/rota", { query: { ...scope, after } }).then((page) => [byPerson(page.days), page.next]),
    scope,
    400,
  );
  const [opened, open] = useState(/** @type {{line: Line, date: string} | undefined} */ (undefined));
  const close = () => open(undefined);
  const importer = sheetImport(
    t("Import"),
    t("A spreadsheet with the columns id, date and shift, or id and one column for each day."),
    "POST /v1/rota",
    scope,
  );
  const cells = (/** @type {Line} */ line) =>
    dayCells(
      scope.month,
      (date) => planMark(line.days.find((day) => day.date === date)),
      (date) => open({ line, date }),
    );
  return html`${filters([monthField(12), pick("group", t("Group"), sources.groups), pick("person", t("Person"), sources.staff)], scope, may("POST /v1/rota") && importer)}
    ${pagedTable(lines, {
      name: t("Rota"),
      empty: t("Nobody is planned in this month. Add a shift, and give it to a group."),
      hasFilter: false,
      look: "card month",
      keyOf: (line) => line.id,
      columns: [
        [t("Name"), personLink, (line) => line.name],
        [dayHeadings(scope.month), cells],
      ],
    })}
    <p class="quiet">${t("Each day shows the hour at which work begins. A filled day was set by hand.")}</p>
    ${opened && html`<${Dialog} title="${opened.line.name} · ${opened.date}" onClose=${close}>${planner(opened.line, opened.date, close)}<//>`}`;
}

/** @param {Api["Shift"] | null | undefined} shift */
const hoursOf = (shift) => (shift ? [...(shift.hours ?? []), shift.rota].filter(Boolean).join("; ") : t("None"));

/** @param {{id: string}} props */
const Versions = ({ id }) =>
  loaded(
    useLoad(() => call("GET /v1/shifts/{id}/history", { id }), id),
    ({ history }) =>
      table(history, {
        name: t("Dates"),
        columns: [
          [t("From"), (version) => version.from ?? t("The beginning")],
          [t("Working hours"), (version) => hoursOf(version.shift)],
          [t("Groups"), (version) => list(version.shift?.groups)],
          figure(t("Minutes of grace"), (version) => version.shift?.grace_minutes),
        ],
      }),
  );

const Shifts = () =>
  loaded(
    useLoad(() => call("GET /v1/shifts"), []),
    ({ shifts, versions }) =>
      editable(shifts, versions, {
        name: t("Shifts"),
        path: "shifts",
        add: t("Add a shift"),
        empty: t("There is no shift yet, so nobody is ever late or absent."),
        columns: [
          [t("Working hours"), hoursOf],
          [t("Groups"), (shift) => list([...(shift.groups ?? []), ...(shift.default ? [t("Everyone else")] : [])])],
          figure(t("Minutes of grace"), (shift) => shift.grace_minutes),
        ],
        fields: [
          {
            name: "hours",
            label: t("Hours of the week"),
            type: "lines",
            hint: t("One a line, as mon-fri 08:00-19:00"),
          },
          { name: "breaks", label: t("Breaks"), type: "lines", hint: t("One a line, as 12:00-13:00") },
          pick("groups", t("Groups"), sources.groups, { type: "picks" }),
          { name: "grace_minutes", label: t("Minutes of grace"), type: "whole", max: 1440, empty: 0 },
          ...effectiveDates(),
          checkbox("default", t("For everyone who has no other shift")),
        ],
        folded: [
          { name: "rota", label: t("A cycle, in place of the week"), hint: t("As 4 on, 4 off") },
          { name: "rota_start", label: t("A day on which the cycle begins"), type: "date" },
          { name: "daily_minutes", label: t("Flexible hours: minutes due each day"), type: "whole", min: 1, max: 1440 },
          { name: "core", label: t("Core hours"), type: "lines" },
          {
            name: "overtime_after_minutes",
            label: t("Minutes of overtime that do not count"),
            type: "whole",
            max: 1440,
            empty: 0,
          },
          pick("calendar", t("Calendar"), sources.calendars),
        ],
        blank: { calendar: "default" },
        more: ({ id }) => dialogButton({ label: t("Dates"), title: id, body: () => html`<${Versions} id=${id} />` }),
      }),
  );

/** @param {ViewProps} props */
export const Rota = ({ query }) =>
  tabs("rota", query, [
    ["plan", t("Rota"), Plan],
    ["shifts", t("Shifts"), Shifts],
    ["calendars", t("Holidays"), Calendars],
  ]);
