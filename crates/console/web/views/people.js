// Searches for people, and adds them.
import { call, download } from "../lib/api.js";
import { list, NONE } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { go, link } from "../lib/place.js";
import { may } from "../lib/session.js";
import { choices, say } from "../lib/words.js";
import { personLink } from "../parts/decisions.js";
import { action } from "../parts/dialog.js";
import { addPerson, consentField, personFields } from "../parts/enrol.js";
import { form, orAll } from "../parts/form.js";
import { badge } from "../parts/states.js";
import { PAGE, paged } from "../parts/table.js";

/** @param {ViewProps} props */
export function People({ query }) {
  /** @param {string} [after] */
  const read = async (after) => {
    const { people, next } = await call("GET /v1/people", { query: { ...query, after, limit: PAGE } });
    return { rows: people, next };
  };
  /** @type {Field[]} */
  const fields = [
    { name: "search", label: t("Name or id"), type: "search" },
    { name: "group", label: t("Group") },
    { name: "status", label: t("Status"), type: "select", options: orAll(choices("status")) },
    {
      name: "visitors",
      label: t("Kind"),
      type: "select",
      options: orAll([
        ["false", t("Staff")],
        ["true", t("Visitor")],
      ]),
    },
  ];
  return html`<div class="row">
      ${may("PUT /v1/people/{id}") && html`<a class="button primary" href=${link("add")}>${t("Add a person")}</a>`}
      ${may("POST /v1/roster") && html`<a class="button" href=${link("import")}>${t("Import a roster")}</a>`}
      ${may("POST /v1/visitors") && html`<a class="button" href=${link("visitor")}>${t("Invite a visitor")}</a>`}
      ${may("GET /v1/roster") && action(t("Export everyone to Excel"), () => download("GET /v1/roster", { format: "xlsx" }, "people.xlsx"))}
    </div>
    ${form({ fields, initial: query, submit: t("Search"), isInline: true, onSubmit: (values) => go("people", values) }, query)}
    ${paged(read, query, {
      name: t("People"),
      empty: Object.keys(query).length ? t("Nobody matches.") : t("Nobody is enrolled yet."),
      columns: [
        [t("Name"), personLink],
        [t("Id"), (person) => person.id],
        [t("Groups"), (person) => (person.visit ? badge("", t("Visitor")) : list(person.groups))],
        [t("Status"), (person) => badge(person.status === "active" ? "good" : "bad", say("status", person.status))],
        [t("Valid until"), (person) => person.valid_until?.slice(0, 16).replace("T", " ") ?? NONE],
        [t("Photos"), (person) => person.photos, true],
        [t("Cards"), (person) => person.cards.length, true],
      ],
    })}`;
}

export const NewPerson = () =>
  form({
    fields: [
      { name: "id", label: t("Id"), required: true, hint: t("Such as a staff number") },
      ...personFields(),
      consentField(),
    ],
    submit: t("Continue"),
    onSubmit: async (_all, touched) => go("person", { id: (await addPerson(touched)).id }),
  });
