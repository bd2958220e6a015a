// Edits gates, zones, schedules and calendars.

import { call, Refusal } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { list, NONE } from "../lib/format.js";
import { t } from "../lib/language.js";
import { may, session } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { choices, say } from "../lib/words.js";
import { confirmed, formButton, secret } from "../parts/dialog.js";
import { editable } from "../parts/editable.js";
import { checkbox, orNone, pick, select } from "../parts/input.js";
import { sheetImport } from "../parts/sheet-import.js";
import { loaded, row, section, tabs } from "../parts/states.js";
import { table } from "../parts/table.js";

/** @returns {Field[]} */
const gateFields = () => [
  pick("zone", t("Zone"), sources.zones, { required: true }),
  select("purpose", t("Purpose"), choices("purpose")),
  select("direction", t("Direction"), orNone(choices("direction"))),
  checkbox("counts_attendance", t("Counts as attendance")),
  { name: "rights", label: t("Rights"), type: "checks", options: choices("right") },
];

/** @param {Api["Gate"]} gate */
function gateActions(gate) {
  const { id, version } = gate;
  return row(
    formButton(t("Edit"), {
      title: id,
      fields: gateFields(),
      initial: gate,
      onSubmit: (_all, body) => call("PATCH /v1/gates/{id}", { id, version, body }),
    }),
    confirmed(t("Delete"), t("The token of {id} will stop working at once, and it will admit nobody.", { id }), () =>
      call("DELETE /v1/gates/{id}", { id }),
    ),
  );
}

function Gates() {
  const add = formButton(t("Add a gate"), {
    look: "primary",
    fields: [{ name: "id", label: t("Id"), required: true }, ...gateFields()],
    initial: { zone: session?.zones[0] ?? "default", purpose: "access" },
    onSubmit: (body) => call("POST /v1/gates", { body }),
    isFinal: true,
    answer: ({ token }) => secret(token),
  });
  const gates = loaded(
    useLoad(() => call("GET /v1/gates"), []),
    ({ gates }) =>
      table(gates, {
        name: t("Gates"),
        empty: t("There are no gates here yet."),
        keyOf: (gate) => gate.id,
        columns: [
          [t("Id"), (gate) => gate.id],
          [t("Zone"), (gate) => gate.zone],
          [t("Purpose"), (gate) => say("purpose", gate.purpose)],
          [t("Direction"), (gate) => (gate.direction ? say("direction", gate.direction) : NONE)],
          [t("Rights"), (gate) => list(gate.rights.map((right) => say("right", right)))],
          may("POST /v1/gates") && [t("Actions"), gateActions],
        ],
      }),
  );
  return section(t("Gates"), gates, may("POST /v1/gates") && add);
}

/** In the form, a group's schedule is written as "group=schedule". @param {Values} body */
function zoneBody({ group_schedules: written, ...body }) {
  if (!written) return body;
  const pairs = written.map((/** @type {string} */ pair) => {
    const [, group, schedule] = /^(.*\S)\s*=\s*(.+)$/.exec(pair) ?? [];
    if (!group)
      throw new Refusal({
        status: 400,
        code: "bad_request",
        detail: t("Write each as group=schedule."),
        field: "group_schedules",
      });
    return [group, schedule];
  });
  return { ...body, group_schedules: Object.fromEntries(pairs) };
}

function Zones() {
  const isLimited = !!session?.zones.length;
  return loaded(
    useLoad(() => call("GET /v1/zones"), []),
    ({ zones, versions }) =>
      editable(zones, versions, {
        name: t("Zones"),
        path: "zones",
        add: !isLimited && t("Add a zone"),
        empty: t("There are none yet."),
        builtIn: "default",
        columns: [
          [t("Admits"), (zone) => zone.groups?.join(", ") || t("Everyone on the campus")],
          [t("Schedule"), (zone) => zone.schedule],
          [t("Liveness"), (zone) => say("liveness", String(zone.liveness))],
          [t("Campus"), (zone) => zone.campus],
        ],
        fields: [
          pick("groups", t("Groups"), sources.groups, {
            type: "picks",
            hint: t("With none, it admits everyone on the campus"),
          }),
          pick("schedule", t("Schedule"), sources.schedules, { required: true }),
          ...(isLimited ? [] : [pick("campus", t("Campus"), sources.campuses, { required: true, mayAdd: true })]),
          select("liveness", t("Liveness"), choices("liveness")),
          {
            name: "anti_passback_minutes",
            label: t("Anti-passback, in minutes"),
            type: "whole",
            max: 10_080,
            empty: 0,
          },
          select("screen_name", t("A gate's screen shows"), choices("screenName")),
          checkbox("show_faces", t("Show guards the enrolled face beside each decision")),
          checkbox("card_and_face", t("Needs both card and face")),
          checkbox("card_and_pin", t("Needs both card and PIN")),
        ],
        folded: [
          {
            name: "group_schedules",
            label: t("Groups with their own schedule"),
            type: "lines",
            hint: t("Write each as group=schedule."),
          },
          {
            name: "false_accept_target",
            label: t("Share of strangers that may be admitted"),
            type: "fraction",
            min: 0.000_001,
            max: 0.05,
            required: true,
          },
          select("second_look", t("Second look"), choices("secondLook")),
          { name: "keep_attempts_days", label: t("Days to keep failed attempts"), type: "whole", max: 90, empty: 0 },
          select("when_stale", t("When cut off for too long"), choices("whenStale")),
          checkbox("pass_first", t("Gates may admit from their own copy first")),
        ],
        blank: {
          campus: "default",
          schedule: "always",
          liveness: "balanced",
          screen_name: "initials",
          second_look: "doubtful",
          when_stale: "exit_only",
          false_accept_target: 0.0001,
        },
        toForm: (zone) => ({
          group_schedules: Object.entries(zone.group_schedules ?? {}).map((pair) => pair.join("=")),
        }),
        toBody: zoneBody,
      }),
  );
}

const Schedules = () =>
  loaded(
    useLoad(() => call("GET /v1/schedules"), []),
    ({ schedules, versions }) =>
      editable(schedules, versions, {
        name: t("Schedules"),
        path: "schedules",
        add: t("Add a schedule"),
        empty: t("There are none yet."),
        builtIn: "always",
        columns: [
          [t("Hours of the week"), (schedule) => list(schedule.hours)],
          [t("Calendar"), (schedule) => schedule.calendar ?? NONE],
        ],
        fields: [
          {
            name: "hours",
            label: t("Hours of the week"),
            type: "lines",
            required: true,
            hint: t("One a line, as mon-fri 08:00-19:00"),
          },
          pick("calendar", t("Calendar"), sources.calendars),
        ],
        blank: { calendar: "default" },
      }),
  );

export const Calendars = () =>
  loaded(
    useLoad(() => call("GET /v1/calendars"), []),
    ({ calendars, versions }) =>
      editable(calendars, versions, {
        name: t("Calendars"),
        path: "calendars",
        add: t("Add a calendar"),
        empty: t("There are none yet."),
        builtIn: "default",
        columns: [
          [t("Holidays"), (calendar) => list(calendar.holidays)],
          [t("Make-up workdays"), (calendar) => list(calendar.workdays)],
        ],
        fields: [
          {
            name: "holidays",
            label: t("Holidays"),
            type: "lines",
            hint: t("One a line, as 2027-01-01 or 2027-02-05..2027-02-12"),
          },
          { name: "workdays", label: t("Make-up workdays"), type: "lines", hint: t("One a line, as 2027-02-20") },
          { name: "from", label: t("The change applies from"), type: "date", hint: t("Today, if left empty") },
        ],
        more: ({ id }) =>
          may("POST /v1/calendars/{id}/import") &&
          sheetImport(
            t("Import"),
            t("An iCalendar file, or a spreadsheet with a column of dates."),
            "POST /v1/calendars/{id}/import",
            { id },
          ),
      }),
  );

/** @param {ViewProps} props */
export const Rules = ({ query }) =>
  tabs("rules", query, [
    may("GET /v1/gates") && ["gates", t("Gates"), Gates],
    ["zones", t("Zones"), Zones],
    ["schedules", t("Schedules"), Schedules],
    ["calendars", t("Calendars"), Calendars],
  ]);
