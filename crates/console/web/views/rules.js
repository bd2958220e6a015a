// Edits gates, zones, schedules, calendars and shifts.
import { useState } from "preact/hooks";
import { call } from "../lib/api.js";
import { list, NONE } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { link } from "../lib/place.js";
import { may } from "../lib/session.js";
import { choices, say } from "../lib/words.js";
import { editable } from "../parts/editable.js";
import { ids, orNone } from "../parts/form.js";
import { loaded } from "../parts/states.js";

/** @param {Route} route @param {(body: Values) => Values} shape */
const putter = (route, shape = (body) => body) =>
  may(route) &&
  ((/** @type {string} */ id, /** @type {Values} */ body, /** @type {string | undefined} */ version) =>
    call(route, { id, version, body: shape(body) }));

/** @param {Route} route */
const remover = (route) => may(route) && ((/** @type {string} */ id) => call(route, { id }));

/** @param {string} id */
const warning = (id) => t("{id} will be deleted.", { id });

function Gates() {
  const loading = useLoad(() => Promise.all([call("GET /v1/gates"), call("GET /v1/zones")]), []);
  const [added, setAdded] = useState(/** @type {Api["Gate"] | undefined} */ (undefined));
  const token = html`<div class="notice good" role="status">
    <p>${t("This is the token of {id}. Copy it now: it is shown only once.", { id: added?.id ?? "" })}</p>
    <p><code class="secret">${added?.token}</code></p>
  </div>`;
  const gates = loaded(loading, ([{ gates }, { zones }]) => {
    const blank = { zone: (zones.find(({ id }) => id === "default") ?? zones[0])?.id, purpose: "access" };
    /** @param {string} id @param {Values} body @param {string | undefined} version */
    const put = (id, body, version) =>
      version
        ? call("PATCH /v1/gates/{id}", { id, version, body })
        : call("POST /v1/gates", { body: { id, ...blank, ...body } }).then(setAdded);
    return editable(gates, loading.reload, {
      name: t("Gates"),
      add: t("Add a gate"),
      empty: t("There are no gates here yet."),
      columns: [
        [t("Zone"), (gate) => gate.zone],
        [t("Purpose"), (gate) => say("purpose", gate.purpose)],
        [t("Direction"), (gate) => (gate.direction ? say("direction", gate.direction) : NONE)],
        [t("Rights"), (gate) => list(gate.rights.map((right) => say("right", right)))],
      ],
      fields: [
        { name: "zone", label: t("Zone"), type: "select", options: ids(zones) },
        { name: "purpose", label: t("Purpose"), type: "select", options: choices("purpose") },
        { name: "direction", label: t("Direction"), type: "select", options: orNone(choices("direction")) },
        { name: "counts_attendance", label: t("Counts as attendance"), type: "checkbox" },
        { name: "rights", label: t("Rights"), type: "checks", options: choices("right") },
      ],
      blank,
      versionOf: (gate) => gate.version,
      put: may("POST /v1/gates") && put,
      remove: remover("DELETE /v1/gates/{id}"),
      warning: (id) => t("The token of {id} will stop working at once, and it will admit nobody.", { id }),
    });
  });
  return html`${added && token}${gates}`;
}

/** In the form, a group's schedule is written as "group=schedule". @param {Values} body */
function zoneBody({ group_schedules: written, ...body }) {
  if (!written) return body;
  const pairs = written.map((/** @type {string} */ pair) => {
    const [, group, schedule] = /^(.*\S)\s*=\s*(.+)$/.exec(pair) ?? [];
    if (!group) throw new Error(t("Write each as group=schedule."));
    return [group, schedule];
  });
  return { ...body, group_schedules: Object.fromEntries(pairs) };
}

function Zones() {
  const loading = useLoad(() => Promise.all([call("GET /v1/zones"), call("GET /v1/schedules")]), []);
  return loaded(loading, ([{ zones, versions }, { schedules }]) =>
    editable(zones, loading.reload, {
      name: t("Zones"),
      add: t("Add a zone"),
      empty: t("There are none yet."),
      columns: [
        [t("Admits"), (zone) => zone.groups.join(", ") || t("Everyone on the campus")],
        [t("Schedule"), (zone) => zone.schedule],
        [t("Liveness"), (zone) => say("liveness", zone.liveness)],
        [t("Campus"), (zone) => zone.campus],
      ],
      fields: [
        { name: "groups", label: t("Groups"), type: "list", hint: t("With none, it admits everyone on the campus") },
        { name: "schedule", label: t("Schedule"), type: "select", options: ids(schedules) },
        {
          name: "group_schedules",
          label: t("Groups with their own schedule"),
          type: "lines",
          hint: t("Write each as group=schedule."),
        },
        { name: "campus", label: t("Campus"), required: true },
        { name: "liveness", label: t("Liveness"), type: "select", options: choices("liveness") },
        { name: "false_accept_target", label: t("Share of strangers that may be admitted"), type: "number" },
        { name: "second_look", label: t("Second look"), type: "select", options: choices("secondLook") },
        { name: "anti_passback_minutes", label: t("Anti-passback, in minutes"), type: "number" },
        { name: "keep_attempts_days", label: t("Days to keep failed attempts"), type: "number" },
        { name: "when_stale", label: t("When cut off for too long"), type: "select", options: choices("whenStale") },
        { name: "card_and_face", label: t("Needs both card and face"), type: "checkbox" },
        { name: "pass_first", label: t("Gates may admit from their own copy first"), type: "checkbox" },
      ],
      blank: {
        campus: "default",
        schedule: "always",
        liveness: "balanced",
        second_look: "doubtful",
        when_stale: "exit_only",
      },
      toForm: (zone) => ({ group_schedules: Object.entries(zone.group_schedules).map((pair) => pair.join("=")) }),
      versionOf: ({ id }) => versions[id],
      put: putter("PUT /v1/zones/{id}", zoneBody),
      remove: remover("DELETE /v1/zones/{id}"),
      warning,
    }),
  );
}

/** @param {Api["Calendar"][]} calendars @returns {Field[]} */
const hoursFields = (calendars, required = true) => [
  {
    name: "hours",
    label: t("Hours of the week"),
    type: "lines",
    required,
    hint: t("One a line, as mon-fri 08:00-19:00"),
  },
  { name: "calendar", label: t("Calendar"), type: "select", options: orNone(ids(calendars)) },
];

function Schedules() {
  const loading = useLoad(() => Promise.all([call("GET /v1/schedules"), call("GET /v1/calendars")]), []);
  return loaded(loading, ([{ schedules, versions }, { calendars }]) =>
    editable(schedules, loading.reload, {
      name: t("Schedules"),
      add: t("Add a schedule"),
      empty: t("There are none yet."),
      columns: [
        [t("Hours of the week"), (schedule) => list(schedule.hours)],
        [t("Calendar"), (schedule) => schedule.calendar ?? NONE],
      ],
      fields: hoursFields(calendars),
      blank: { calendar: "default" },
      versionOf: ({ id }) => versions[id],
      put: putter("PUT /v1/schedules/{id}"),
      remove: remover("DELETE /v1/schedules/{id}"),
      warning,
    }),
  );
}

function Calendars() {
  const loading = useLoad(() => call("GET /v1/calendars"), []);
  return loaded(loading, ({ calendars, versions }) =>
    editable(calendars, loading.reload, {
      name: t("Calendars"),
      add: t("Add a calendar"),
      empty: t("There are none yet."),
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
      ],
      versionOf: ({ id }) => versions[id],
      put: putter("PUT /v1/calendars/{id}"),
      remove: remover("DELETE /v1/calendars/{id}"),
      warning,
    }),
  );
}

function Shifts() {
  const loading = useLoad(() => Promise.all([call("GET /v1/shifts"), call("GET /v1/calendars")]), []);
  return loaded(loading, ([{ shifts, versions }, { calendars }]) =>
    editable(shifts, loading.reload, {
      name: t("Shifts"),
      add: t("Add a shift"),
      empty: t("There are none yet."),
      columns: [
        [t("Hours of the week"), (shift) => list([...shift.hours, ...(shift.rota ? [shift.rota] : [])])],
        [t("Groups"), (shift) => list(shift.groups)],
        [t("Minutes of grace"), (shift) => shift.grace_minutes, true],
      ],
      fields: [
        // Hours are optional, since a rota may define its own.
        ...hoursFields(calendars, false),
        { name: "groups", label: t("Groups"), type: "list", hint: t("Separate them with commas") },
        { name: "grace_minutes", label: t("Minutes of grace"), type: "number" },
      ],
      blank: { calendar: "default" },
      versionOf: ({ id }) => versions[id],
      put: putter("PUT /v1/shifts/{id}"),
      remove: remover("DELETE /v1/shifts/{id}"),
      warning,
    }),
  );
}

/** @param {ViewProps} props */
export function Rules({ query }) {
  const tabs = [
    ...(may("GET /v1/gates") ? [{ tab: "gates", title: t("Gates"), View: Gates }] : []),
    { tab: "zones", title: t("Zones"), View: Zones },
    { tab: "schedules", title: t("Schedules"), View: Schedules },
    { tab: "calendars", title: t("Calendars"), View: Calendars },
    { tab: "shifts", title: t("Shifts"), View: Shifts },
  ];
  const shown = tabs.find(({ tab }) => tab === query.tab) ?? tabs[0];
  return html`<nav class="tabs" aria-label=${t("Gates and rules")}>
      ${tabs.map(({ tab, title }) => html`<a href=${link("rules", { tab })} aria-current=${tab === shown?.tab ? "page" : undefined}>${title}</a>`)}
    </nav>
    <${shown?.View} />`;
}
