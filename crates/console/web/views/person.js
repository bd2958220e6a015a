// One person's page: photos, details, codes and erasure.
import { useState } from "preact/hooks";
import { call, download } from "../lib/api.js";
import { dateTime, list, NONE } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { link } from "../lib/place.js";
import { may } from "../lib/session.js";
import { choices, say } from "../lib/words.js";
import { IssueCode } from "../parts/code.js";
import { decisionBadge } from "../parts/decisions.js";
import { action, confirmed, opener } from "../parts/dialog.js";
import { consentField, Enrol, personFields } from "../parts/enrol.js";
import { form, ids } from "../parts/form.js";
import { facts, loaded, section } from "../parts/states.js";

/** @param {{id: string}} props */
function CouldPass({ id }) {
  const [access, setAccess] = useState(/** @type {Api["Access"] | undefined} */ (undefined));
  const ask = (/** @type {Api["Zones"]} */ { zones }) =>
    form({
      fields: [
        { name: "zone", label: t("Zone"), type: "select", options: ids(zones) },
        { name: "at", label: t("Time"), type: "datetime-local", hint: t("Optional") },
      ],
      initial: { zone: (zones.find((zone) => zone.id === "default") ?? zones[0])?.id },
      submit: t("Check"),
      onSubmit: async (query) => setAccess(await call("GET /v1/people/{id}/access", { id, query })),
    });
  const why = access?.decision === "deny" && say("reason", access.reason);
  return html`${loaded(
    useLoad(() => call("GET /v1/zones"), []),
    ask,
  )}
    <p role="status">${access && decisionBadge(access.decision)} ${why}</p>`;
}

/** @param {Api["Person"]} person @param {() => void} reload */
function face(person, reload) {
  const { id, name, version } = person;
  if (!person.consent) {
    return form({
      fields: [{ ...consentField(), required: true }],
      submit: t("Record their consent"),
      onSubmit: (body) => call("PUT /v1/people/{id}", { id, version, body }).then(reload),
    });
  }
  const erase = () => call("DELETE /v1/people/{id}/photos", { id, version }).then(reload);
  const withdraw = () => call("PUT /v1/people/{id}", { id, version, body: { consent: false } }).then(reload);
  const warning = t("The face of {name} will be erased for good. Their cards go on working.", { name });
  return html`<${Enrol} person=${person} onChange=${reload} />
    <div class="row">${person.photos > 0 && confirmed(t("Erase the photos"), warning, erase)}${confirmed(t("Withdraw consent"), warning, withdraw)}</div>
    ${learning(person, reload)}`;
}

/** @param {Api["Person"]} person @param {() => void} reload */
function learning({ id, name, version, learning_consent, learned }, reload) {
  /** @param {boolean} given */
  const record = (given) => () =>
    call("PUT /v1/people/{id}", { id, version, body: { learning_consent: given } }).then(reload);
  const erase = () => call("DELETE /v1/people/{id}/learned", { id, version }).then(reload);
  const offer = t("Has {name} consented to gates keeping up to two more photos of them, to recognise them better?", {
    name,
  });
  const warning = t("The photos that {name} has gained at gates will be erased for good.", { name });
  return html`<div class="row">
    ${learning_consent ? confirmed(t("Stop gaining photos"), warning, record(false)) : confirmed(t("Let them gain photos at gates"), offer, record(true))}
    ${learned.length > 0 && confirmed(t("Erase the gained photos"), warning, erase)}
  </div>`;
}

/** @param {Api["Person"]} person @param {() => void} reload */
function editor(person, reload) {
  /** @type {Field[]} */
  const status = may("DELETE /v1/people/{id}")
    ? [{ name: "status", label: t("Status"), type: "select", options: choices("status") }]
    : [];
  return opener({
    label: t("Edit"),
    body: (close) =>
      form({
        fields: [
          ...personFields(),
          { name: "campuses", label: t("Campuses"), type: "list" },
          { name: "shift", label: t("Shift") },
          ...status,
        ],
        initial: person,
        submit: t("Save"),
        onSubmit: (_all, body) =>
          call("PUT /v1/people/{id}", { id: person.id, version: person.version, body }).then(close).then(reload),
      }),
  });
}

/** @param {Api["Person"]} person @param {() => void} reload */
function lostCard({ id, version, cards, lost_cards }, reload) {
  return opener({
    label: t("Mark a card as lost"),
    body: (close) =>
      form({
        fields: [{ name: "card", label: t("Card"), type: "select", options: cards.map((card) => [card, card]) }],
        initial: { card: cards[0] },
        submit: t("Save"),
        onSubmit: ({ card }) =>
          call("PUT /v1/people/{id}", { id, version, body: { lost_cards: [...lost_cards, card] } })
            .then(close)
            .then(reload),
      }),
  });
}

/** @param {Api["Erased"]} erased */
const receipt = (erased) =>
  section(
    t("Erased for good"),
    facts([
      [t("Receipt"), html`<code>${erased.receipt}</code>`],
      [t("Time"), dateTime(erased.erased_at)],
      [t("Photos"), erased.photos],
      [t("Cards"), erased.cards],
      [t("Records"), erased.events],
    ]),
  );

/** @param {{id: string}} props */
function Profile({ id }) {
  const loading = useLoad(() => call("GET /v1/people/{id}", { id }), id);
  const [erased, setErased] = useState(/** @type {Api["Erased"] | undefined} */ (undefined));
  if (erased) return receipt(erased);
  const mayEnrol = may("PUT /v1/people/{id}");
  return loaded(loading, (person) => {
    const { name, visit, version } = person;
    const revoke = () => call("DELETE /v1/people/{id}/codes", { id });
    const erase = () => call("DELETE /v1/people/{id}", { id, version }).then(setErased);
    const archive = () => download("GET /v1/people/{id}/archive", {}, "person.zip", id);
    const details = html`${facts([
      [t("Id"), id],
      [t("Status"), say("status", person.status)],
      visit ? [t("Host"), visit.host ?? NONE] : [t("Groups"), list(person.groups)],
      visit ? [t("Zones"), list(visit.zones)] : [t("Shift"), person.shift ?? NONE],
      [t("Cards"), list(person.cards)],
      [t("Lost cards"), list(person.lost_cards)],
      [t("Photos"), person.photos],
      [t("Gained at gates"), list(person.learned.map(({ gate, added_at }) => `${gate} · ${dateTime(added_at)}`))],
      [t("Valid from"), person.valid_from ?? NONE],
      [t("Valid until"), person.valid_until ?? NONE],
      [t("Consented"), dateTime(person.consented_at)],
    ])}
      <div class="row">
        ${mayEnrol && editor(person, loading.reload)}
        ${mayEnrol && person.cards.length > 0 && lostCard(person, loading.reload)}
        ${may("GET /v1/people/{id}/archive") && action(t("Save all that is held on them"), archive)}
        ${mayEnrol && opener({ label: t("Issue a QR code"), body: () => html`<${IssueCode} id=${id} version=${version} />` })}
        ${opener({ label: t("Could they pass?"), body: () => html`<${CouldPass} id=${id} />` })}
        ${may("GET /v1/events/search") && html`<a class="button" href=${link("records", { person: id })}>${t("Their records")}</a>`}
        ${mayEnrol && confirmed(t("Revoke their QR codes"), t("Every QR code of {name} will stop working.", { name }), revoke)}
        ${may("DELETE /v1/people/{id}") && confirmed(t("Erase"), t("{name} will be erased for good, with their face, cards and attendance. Their records will name nobody.", { name }), erase)}
      </div>`;
    return html`<div class="columns">${section(name, details)}${mayEnrol && section(t("Face"), face(person, loading.reload))}</div>`;
  });
}

/** @param {ViewProps} props */
export const Person = ({ query: { id } }) => html`<${Profile} key=${id} id=${id} />`;
