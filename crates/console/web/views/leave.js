// Leave: who is away, recording and cancelling it, and importing it.

import { call } from "../lib/api.js";
import { useRows } from "../lib/data.js";
import { NONE } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { narrow } from "../lib/place.js";
import { may } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { personLink } from "../parts/decisions.js";
import { confirmed, formButton } from "../parts/dialog.js";
import { filters, monthField, monthOf } from "../parts/filters.js";
import { checkbox, pick } from "../parts/input.js";
import { sheetImport } from "../parts/sheet-import.js";
import { pagedTable } from "../parts/table.js";

/** @param {Api["LeaveOf"]} leave */
function halves({ starts_midday, ends_midday }) {
  return [starts_midday && t("From midday"), ends_midday && t("Until midday")].filter(Boolean).join(" · ") || NONE;
}

/** @param {Api["LeaveOf"]} leave */
const cancel = ({ id, name, from, to }) =>
  confirmed(t("Cancel"), t("All leave of {name} from {from} to {to} will be cancelled.", { name, from, to }), () =>
    call("DELETE /v1/people/{id}/leave", { id, query: { from, to } }),
  );

/** @param {string | undefined} person */
const record = (person) =>
  formButton(t("Record leave"), {
    look: "primary",
    fields: [
      pick("id", t("Person"), sources.staff, { required: true }),
      { name: "type", label: t("Kind"), required: true, hint: t("Such as annual or sick") },
      { name: "from", label: t("First day"), type: "date", required: true },
      { name: "to", label: t("Last day"), type: "date", hint: t("The same, if left empty") },
      { name: "note", label: t("Notes") },
      checkbox("starts_midday", t("It begins at midday")),
      checkbox("ends_midday", t("It ends at midday")),
    ],
    initial: { id: person },
    onSubmit: ({ id, ...body }) =>
      call("POST /v1/people/{id}/leave", { id, body }).then(() => narrow({ month: body.from.slice(0, 7) })),
  });

/** @param {ViewProps} props */
export function Leave({ query }) {
  const scope = { month: monthOf(query), group: query.group, person: query.person };
  const leave = useRows(
    (after) => call("GET /v1/leave", { query: { ...scope, after } }).then((page) => [page.leave, page.next]),
    scope,
    500,
  );
  const mayChange = may("POST /v1/people/{id}/leave");
  const importer = sheetImport(
    t("Import"),
    t("A spreadsheet with the columns id, type, from and to."),
    "POST /v1/leave",
  );
  return html`${filters([monthField(12), pick("group", t("Group"), sources.groups), pick("person", t("Person"), sources.staff)], scope, mayChange && [importer, record(scope.person)])}
    ${pagedTable(leave, {
      name: t("Leave"),
      empty: t("Nobody has leave in this month."),
      look: "card",
      columns: [
        [t("Person"), personLink, (each) => each.name],
        [t("Kind"), (each) => each.type],
        [t("First day"), (each) => each.from],
        [t("Last day"), (each) => each.to],
        [t("Half days"), halves],
        [t("Notes"), (each) => each.note ?? NONE],
        mayChange && [t("Actions"), cancel],
      ],
    })}`;
}
