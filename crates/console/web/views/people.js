// Searches for people, and adds them.

import { call, download } from "../lib/api.js";
import { useRows } from "../lib/data.js";
import { asWritten, list } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { go } from "../lib/place.js";
import { may, session } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { choices } from "../lib/words.js";
import { personLink } from "../parts/decisions.js";
import { action } from "../parts/dialog.js";
import { addPerson, consentField, personFields, standing } from "../parts/enrol.js";
import { filters } from "../parts/filters.js";
import { form } from "../parts/form.js";
import { orAll, pick, select } from "../parts/input.js";
import { badge, linkButton, section } from "../parts/states.js";
import { figure, pagedTable } from "../parts/table.js";

/** @param {Query} filter */
export const usePeople = (filter) =>
  useRows(
    (after) => call("GET /v1/people", { query: { ...filter, after } }).then((page) => [page.people, page.next]),
    filter,
    2000,
  );

/** @returns {Column<Api["Person"]>[]} */
export const personColumns = () => [
  [t("Name"), personLink, (person) => person.name],
  [t("Id"), (person) => person.id],
  [t("Groups"), (person) => (person.visit ? t("Visitor") : list(person.groups))],
  [t("Status"), (person) => badge(...standing(person)), (person) => standing(person)[1]],
];

/** @param {ViewProps} props */
export function People({ query }) {
  const { search, group, status, visitors } = query;
  const seesCards = session?.role !== "guard";
  const fields = [
    { name: "search", label: seesCards ? t("Name, id or card") : t("Name or id"), type: "search" },
    ...(may("GET /v1/groups") ? [pick("group", t("Group"), sources.groups)] : []),
    select(
      "status",
      t("Status"),
      orAll(choices("status").map(([code, name]) => [code, code === "active" ? t("Not suspended or blocked") : name])),
    ),
    select(
      "visitors",
      t("Kind"),
      orAll([
        ["false", t("Staff")],
        ["true", t("Visitor")],
      ]),
    ),
  ];
  const actions = [
    may("GET /v1/roster") &&
      action(t("Export everyone to Excel"), () => download("GET /v1/roster", { format: "xlsx" }, "people.xlsx")),
    may("PUT /v1/people/{id}") && linkButton(t("Add a person"), "add", {}, "primary"),
  ];
  const nobody = html`${t("Nobody is enrolled yet.")} ${may("POST /v1/imports") && linkButton(t("Import a roster"), "import")}`;
  return html`${filters(fields, query, actions)}
    ${pagedTable(usePeople({ search, group, status, visitors }), {
      name: t("People"),
      empty: Object.keys(query).length ? t("Nobody matches.") : nobody,
      hasFilter: false,
      look: "card",
      columns: [
        ...personColumns(),
        [t("Valid until"), (person) => asWritten(person.valid_until)],
        figure(t("Photos"), (person) => person.photos),
        seesCards && figure(t("Cards"), (person) => person.cards.length),
      ],
    })}`;
}

export const NewPerson = () =>
  section(
    t("Details"),
    form({
      fields: [
        { name: "id", label: t("Id"), required: true, hint: t("Such as a staff number") },
        ...personFields(),
        consentField(),
      ],
      folded: [
        pick("campuses", t("Campuses"), sources.campuses, { type: "picks" }),
        pick("shift", t("Shift"), sources.shifts),
      ],
      submit: t("Continue"),
      onSubmit: async (_all, touched) => go("person", { id: (await addPerson(touched)).id }),
    }),
  );
