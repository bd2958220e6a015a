// A month's attendance, as a calendar grid or as totals, with the exceptions first.

import { useState } from "preact/hooks";
import { call, download } from "../lib/api.js";
import { useLoad, useRows } from "../lib/data.js";
import { dateTime, hours, NONE } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { say } from "../lib/words.js";
import { AttendanceDay, dayMarks, markOf } from "../parts/attendance-day.js";
import { personLink } from "../parts/decisions.js";
import { action, confirmed, Dialog, dialogButton, formButton } from "../parts/dialog.js";
import { filters, monthField, monthOf } from "../parts/filters.js";
import { checkbox, pick, select } from "../parts/input.js";
import { dayCells, dayHeadings } from "../parts/month-grid.js";
import { badge, causeOf, notices, row, tabs } from "../parts/states.js";
import { figure, pagedTable, table } from "../parts/table.js";

/** @typedef {Api["Attendance"]} Sheet */

/** @type {Record<string, (sheet: Sheet) => number>} */
const EXCEPTIONS = {
  late: ({ totals }) => totals.days_late,
  early: ({ totals }) => totals.days_early,
  absent: ({ totals }) => totals.days_absent,
  missing: ({ totals }) => totals.days_missing_punch + totals.days_to_check,
  unknown: ({ totals }) => totals.days_unknown,
  adjusted: ({ adjustments }) => adjustments.length,
};

/** @param {Sheet} sheet */
const exceptions = (sheet) => Object.values(EXCEPTIONS).reduce((sum, days) => sum + days(sheet), 0);

/** The changes to closed months that count in this one. @param {Sheet} sheet */
function adjustmentsOf({ name, adjusted, adjustments }) {
  const status = (/** @type {Api["DayStatus"] | null | undefined} */ day) => (day ? say("day", day) : NONE);
  const body = () =>
    table(adjustments, {
      name: t("Adjustments"),
      columns: [
        [t("Date"), (change) => change.date],
        [t("Was"), (change) => status(change.was)],
        [t("Becomes"), (change) => status(change.is)],
        figure(t("Hours"), (change) => change.worked_minutes, hours),
        figure(t("Minutes late"), (change) => change.late_minutes),
      ],
    });
  return adjustments.length
    ? dialogButton({ label: hours(adjusted.worked_minutes), title: `${name} · ${t("Adjustments")}`, body })
    : NONE;
}

/** @returns {Column<Sheet>} */
const adjustedColumn = () => [t("Adjusted hours"), adjustmentsOf, ({ adjusted }) => adjusted.worked_minutes];

/** Only the rows in view read their days. @param {{sheet: Sheet, scope: Query & {month: string}, open: (date: string) => void}} props */
function MonthRow({ sheet: { id }, scope, open }) {
  const { data, error, isRefreshing } = useLoad(
    () => call("GET /v1/attendance", { query: { ...scope, person: id } }),
    [id, scope],
  );
  if (error) return html`<span class="error">${causeOf(error)}</span>`;
  const days = data?.people.flatMap((each) => each.days);
  return dayCells(
    scope.month,
    (date) => (days ? markOf(days.find((day) => day.date === date)) : { text: t("Loading…") }),
    open,
    !data || isRefreshing,
  );
}

/** @returns {Column<Sheet>[]} */
const totalColumns = () => [
  [t("Id"), (sheet) => sheet.id],
  figure(t("Days due"), ({ totals }) => totals.days_due),
  figure(t("Present"), ({ totals }) => totals.days_present),
  figure(t("Absent"), ({ totals }) => totals.days_absent),
  figure(t("Excused"), ({ totals }) => totals.days_excused),
  figure(t("Punch missing"), ({ totals }) => totals.days_missing_punch),
  figure(say("day", "unknown"), ({ totals }) => totals.days_unknown),
  figure(t("Late"), ({ totals }) => totals.days_late),
  figure(t("Minutes late"), ({ totals }) => totals.late_minutes),
  figure(t("Minutes early"), ({ totals }) => totals.early_minutes),
  figure(t("Hours"), ({ totals }) => totals.worked_minutes, hours),
  figure(
    t("Overtime"),
    ({ totals }) => totals.overtime_minutes + totals.rest_day_overtime_minutes + totals.holiday_overtime_minutes,
    hours,
  ),
  adjustedColumn(),
];

/** @param {{month: string}} props */
function Closing({ month }) {
  const months = useLoad(() => call("GET /v1/months"), []).data?.months;
  const closed = months?.find((each) => each.month === month);
  if (!months) return null;
  if (closed) {
    const reopen = confirmed(
      t("Reopen"),
      t("The figures of {month} will follow its records again, and may change.", { month }),
      (body) => call("POST /v1/months/{id}/reopen", { id: month, body }),
      [{ name: "note", label: t("Reason"), required: true }],
    );
    return html`${badge("info", t("Closed by {who}, {time}", { who: closed.closed_by, time: dateTime(closed.closed_at).slice(0, 10) }))}${may("POST /v1/months/{id}/reopen") && reopen}`;
  }
  return (
    may("POST /v1/months/{id}/close") &&
    formButton(t("Close the month"), {
      look: "primary",
      intro: t(
        "Everyone's figures for {month} will be fixed. Later changes become adjustments in the next open month.",
        { month },
      ),
      fields: [checkbox("force", t("Close it even if it is not over, or punches may still arrive"))],
      submit: t("Close the month"),
      onSubmit: (body) => call("POST /v1/months/{id}/close", { id: month, body }),
    })
  );
}

/** @param {Query & {month: string}} scope */
function exporter(scope) {
  /** @param {string} label @param {Api["Format"]} format @param {boolean} [totals] */
  const file = (label, format, totals) =>
    action(label, () =>
      download(
        "GET /v1/attendance",
        { ...scope, format, totals },
        `attendance-${scope.month}${totals ? "-totals" : ""}.${format}`,
      ),
    );
  const body =
    () => html`<p>${t("A file has the month, group and person that are chosen now, with or without exceptions.")}</p>
    ${row(file(t("Excel, with days and totals"), "xlsx"), file(t("Totals as CSV"), "csv", true), file(t("Days as CSV"), "csv"))}`;
  return dialogButton({ label: t("Export"), body });
}

/** @param {ViewProps} props */
function Month({ query }) {
  const scope = { month: monthOf(query), group: query.group, person: query.person };
  const [warnings, setWarnings] = useState(/** @type {string[]} */ ([]));
  const [opened, open] = useState(/** @type {{sheet: Sheet, date: string} | undefined} */ (undefined));
  /** @param {string} [after] @returns {Promise<[Sheet[], string | null | undefined]>} */
  const readPage = async (after) => {
    const page = await call("GET /v1/attendance", { query: { ...scope, totals: true, after } });
    if (!after) setWarnings(page.notices);
    return [page.people, page.next];
  };
  const sheets = useRows(readPage, scope, 2000);
  const isShown = (/** @type {Sheet} */ sheet) =>
    !query.only || (EXCEPTIONS[query.only]?.(sheet) ?? exceptions(sheet)) > 0;
  const data = sheets.data && {
    ...sheets.data,
    rows: sheets.data.rows.filter(isShown).toSorted((a, b) => exceptions(b) - exceptions(a)),
  };
  const fields = [
    monthField(0),
    pick("group", t("Group"), sources.groups),
    pick("person", t("Person"), sources.staff),
    select("only", t("Show"), [
      ["", t("Everyone")],
      ["any", t("Any exception")],
      ["late", t("Late")],
      ["early", t("Left early")],
      ["absent", t("Absent")],
      ["missing", t("Punch missing")],
      ["unknown", say("day", "unknown")],
      ["adjusted", t("Adjustments")],
    ]),
  ];
  const isGrid = query.tab !== "totals";
  /** @type {(Column<Sheet> | false)[]} */
  const grid = [
    [
      dayHeadings(scope.month),
      (sheet) =>
        html`<${MonthRow} sheet=${sheet} scope=${scope} open=${(/** @type {string} */ date) => open({ sheet, date })} />`,
    ],
    figure(t("Exceptions"), exceptions),
    figure(t("Hours"), ({ totals }) => totals.worked_minutes, hours),
    !!data?.rows.some((sheet) => sheet.adjustments.length) && adjustedColumn(),
  ];
  const legend = html`<ul class="legend">${Object.values(dayMarks()).map(({ tone, mark, text }) => html`<li><b class=${tone} aria-hidden="true">${mark}</b>${text}</li>`)}</ul>`;
  const close = () => open(undefined);
  return html`${filters(fields, { ...query, ...scope }, [exporter(scope), html`<${Closing} month=${scope.month} />`])}
    ${notices(warnings)}
    ${pagedTable(
      { ...sheets, data },
      {
        name: isGrid ? t("Days") : t("Totals"),
        empty: query.only
          ? t("Nobody matches.")
          : t("Nobody was due or here in this month. People are due once they have a shift."),
        hasFilter: false,
        look: isGrid ? "card month" : "card",
        keyOf: (sheet) => sheet.id,
        columns: [[t("Name"), personLink, (sheet) => sheet.name], ...(isGrid ? grid : totalColumns())],
      },
    )}
    ${isGrid && legend}
    ${opened && html`<${Dialog} title="${opened.sheet.name} · ${opened.date}" onClose=${close}><${AttendanceDay} id=${opened.sheet.id} date=${opened.date} onDone=${close} /><//>`}`;
}

/** @param {ViewProps} props */
export const Attendance = ({ query }) =>
  tabs("attendance", query, [
    ["days", t("Days"), Month],
    ["totals", t("Totals"), Month],
  ]);
