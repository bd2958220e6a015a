// Checks visitors in, and lists the visits.

import { useState } from "preact/hooks";
import { call, download } from "../lib/api.js";
import { useLoad, useRows } from "../lib/data.js";
import { addDays, dateTime, instantOf, list, NONE, recentTime, today } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { action, confirmed, formButton } from "../parts/dialog.js";
import { filters } from "../parts/filters.js";
import { form } from "../parts/form.js";
import { pick } from "../parts/input.js";
import { issuePass, pass } from "../parts/pass.js";
import { badge, loaded, row, section } from "../parts/states.js";
import { pagedTable } from "../parts/table.js";

function CheckIn() {
  const [round, setRound] = useState(0);
  const [issued, setIssued] = useState(/** @type {import("../parts/pass.js").PassProps | undefined} */ (undefined));
  const known = useLoad(() => call("GET /v1/zones"), []);
  const again = () => {
    setIssued(undefined);
    setRound(round + 1);
  };
  if (issued)
    return html`<p>${t("Give them this pass. After the visit, only the visitors' log keeps their name.")}</p>${pass(issued)}${row(action(t("Check in another"), again))}`;
  return loaded(known, ({ zones }) =>
    form(
      {
        fields: [
          { name: "name", label: t("Name"), required: true },
          pick("host", t("Host"), sources.staff, { required: true }),
          { name: "valid_from", label: t("From"), type: "datetime-local", hint: t("Now, if left empty") },
          { name: "valid_until", label: t("Until"), type: "datetime-local", required: true },
          pick("zones", t("Zones"), sources.zones, { type: "picks", required: true }),
          { name: "cards", label: t("Visitor's card"), type: "cards", hint: t("Optional") },
        ],
        initial: {
          valid_until: `${today()}T23:59`,
          zones: zones.map(({ id }) => id).filter((id) => id === "default" || zones.length === 1),
        },
        submit: t("Check in"),
        onSubmit: async ({ valid_from, valid_until, ...visit }) => {
          const times = {
            valid_from: instantOf(valid_from ?? dateTime(Date.now())),
            valid_until: instantOf(valid_until),
          };
          setIssued(await issuePass(await call("POST /v1/visitors", { body: { ...visit, ...times } })));
        },
      },
      round,
    ),
  );
}

/** @param {Api["VisitEntry"]} visit @returns {[tone: string, text: string]} */
function progress({ arrived_at, left_at, valid_until }) {
  if (left_at) return ["", t("Left at {time}", { time: recentTime(left_at) })];
  const isOver = Date.parse(valid_until) < Date.now();
  if (arrived_at) return [isOver ? "" : "good", t("Came at {time}", { time: recentTime(arrived_at) })];
  return ["", isOver ? t("Did not come") : t("Expected")];
}

/** @param {Api["VisitEntry"]} visit */
function visitActions({ id, name, valid_until }) {
  if (Date.parse(valid_until) < Date.now() || !may("POST /v1/people/{id}/codes")) return null;
  const issue = async () => issuePass(await call("GET /v1/people/{id}", { id }));
  return row(
    formButton(t("Pass"), {
      intro: t("A new pass for {name}. Earlier ones go on working.", { name }),
      fields: [],
      submit: t("Issue"),
      onSubmit: issue,
      answer: pass,
    }),
    confirmed(t("End the visit"), t("The pass and card of {name} will no longer let them in.", { name }), () =>
      call("POST /v1/visitors/{id}/end", { id }),
    ),
  );
}

/** @param {ViewProps} props */
function Log({ query }) {
  const { from = today(), to = addDays(today(), 7) } = query;
  const period = { since: from, until: addDays(to, 1) };
  const visits = useRows(
    (after) => call("GET /v1/visits", { query: { ...period, after } }).then((page) => [page.visits, page.next]),
    period,
    1000,
    10_000,
  );
  const fields = [
    { name: "from", label: t("From"), type: "date" },
    { name: "to", label: t("To"), type: "date" },
  ];
  return html`${filters(
    fields,
    { from, to },
    action(t("Export to Excel"), () => download("GET /v1/visits", { ...period, format: "xlsx" }, "visits.xlsx")),
  )}
    ${pagedTable(visits, {
      name: t("Visits"),
      empty: t("No visit falls on these days."),
      columns: [
        [t("Name"), (visit) => visit.name],
        [t("State"), (visit) => badge(...progress(visit)), (visit) => progress(visit)[1]],
        [t("Host"), (visit) => visit.host?.name ?? NONE],
        [t("Until"), (visit) => dateTime(visit.valid_until).slice(0, 16)],
        [t("Zones"), (visit) => list(visit.zones)],
        may("POST /v1/people/{id}/codes") && [t("Actions"), visitActions],
      ],
    })}`;
}

/** @param {ViewProps} props */
export const Visitors = ({
  query,
}) => html`${may("POST /v1/visitors") && section(t("Check in a visitor"), html`<${CheckIn} />`)}
  ${may("GET /v1/visits") && section(t("Visits"), html`<${Log} query=${query} />`)}`;
