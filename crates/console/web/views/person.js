// One person's page: details, face, codes, exports and erasure.

import { useState } from "preact/hooks";
import { call, download } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { asWritten, dateTime, instantOf, list, NONE } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may, session } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { choices, say } from "../lib/words.js";
import { decisionBadge } from "../parts/decisions.js";
import { action, confirmed, dialogButton, formButton } from "../parts/dialog.js";
import { effectiveDates } from "../parts/editable.js";
import { consentField, Enrol, personFields, standing } from "../parts/enrol.js";
import { form } from "../parts/form.js";
import { pick, select } from "../parts/input.js";
import { issuePass, pass } from "../parts/pass.js";
import { badge, facts, linkButton, loaded, notice, row, section } from "../parts/states.js";

/** @param {Api["Person"]} person @param {Api["PersonUpdate"]} body @param {Query} [query] */
const change = ({ id, version }, body, query) => call("PUT /v1/people/{id}", { id, version, body, query });

/** @param {Api["Person"]} person */
const couldPass = ({ id, visit }) =>
  formButton(t("Could they pass?"), {
    fields: [
      pick("zone", t("Zone"), sources.zones, { required: true }),
      { name: "at", label: t("Time"), type: "datetime-local", hint: t("On that zone's clock. Now, if left empty.") },
    ],
    initial: { zone: session?.zones[0] ?? visit?.zones[0] ?? "default" },
    submit: t("Check"),
    onSubmit: (query) => call("GET /v1/people/{id}/access", { id, query }),
    answer: ({ decision, reason }) =>
      html`<p class="verdict">${decisionBadge(decision)} ${decision !== "allow" && say("reason", reason)}</p>`,
  });

/** @param {Api["Person"]} person */
function face(person) {
  const { id, name, version, learning_consent, learned } = person;
  if (!person.consent) {
    return form({
      fields: [{ ...consentField(), required: true }],
      submit: t("Record their consent"),
      onSubmit: (body) => change(person, body),
    });
  }
  const warning = t("The face of {name} will be erased for good. Their cards go on working.", { name });
  const offer = t("Has {name} consented to gates keeping up to two more photos of them, to recognise them better?", {
    name,
  });
  const gained = t("The photos that {name} has gained at gates will be erased for good.", { name });
  return html`<${Enrol} person=${person} />${row(
    learning_consent
      ? confirmed(t("Stop gaining photos"), gained, () => change(person, { learning_consent: false }))
      : formButton(t("Let them gain photos at gates"), {
          intro: offer,
          fields: [],
          onSubmit: () => change(person, { learning_consent: true }),
        }),
    learned.length > 0 &&
      confirmed(t("Erase the gained photos"), gained, () => call("DELETE /v1/people/{id}/learned", { id, version })),
    person.photos > 0 &&
      confirmed(t("Erase the photos"), warning, () => call("DELETE /v1/people/{id}/photos", { id, version })),
    confirmed(t("Withdraw consent"), warning, () => change(person, { consent: false })),
  )}`;
}

/** @param {Api["Person"]} person */
const editor = (person) =>
  formButton(t("Edit"), {
    look: "primary",
    fields: [
      ...personFields(),
      pick("campuses", t("Campuses"), sources.campuses, { type: "picks", required: true }),
      pick("shift", t("Shift"), sources.shifts),
      ...(may("DELETE /v1/people/{id}") ? [select("status", t("Status"), choices("status"))] : []),
    ],
    folded: [{ name: "pin", label: t("New PIN"), type: "password", hint: t("4 to 12 digits") }, ...effectiveDates()],
    initial: person,
    onSubmit: (_all, { from, until, ...body }, confirm) => change(person, body, { from, until, confirm }),
  });

/** @param {Api["Person"]} person */
function credentials(person) {
  const { id, name, cards, lost_cards, visit } = person;
  const mayIssue = may("POST /v1/people/{id}/codes") && (!!visit || session?.role !== "guard");
  const lost = formButton(t("Mark a card as lost"), {
    fields: [
      select(
        "card",
        t("Card"),
        cards.map((card) => [card, card]),
      ),
    ],
    initial: { card: cards[0] },
    onSubmit: ({ card }) => change(person, { lost_cards: [...lost_cards, card] }),
  });
  const issue = formButton(t("Issue a QR code"), {
    fields: visit
      ? []
      : [
          {
            name: "valid_until",
            label: t("Valid until"),
            type: "datetime-local",
            hint: t("A day from now, if left empty"),
          },
        ],
    submit: t("Issue"),
    onSubmit: ({ valid_until }) => issuePass(person, { valid_until: valid_until && instantOf(valid_until) }),
    answer: pass,
  });
  return row(
    couldPass(person),
    mayIssue && issue,
    may("PUT /v1/people/{id}") && cards.length > 0 && lost,
    mayIssue &&
      confirmed(t("Revoke their QR codes"), t("Every QR code of {name} will stop working.", { name }), () =>
        call("DELETE /v1/people/{id}/codes", { id }),
      ),
    may("DELETE /v1/people/{id}/passback") &&
      confirmed(
        t("Mark as outside"),
        t("{name} will leave the muster, and anti-passback will let them in again.", { name }),
        () => call("DELETE /v1/people/{id}/passback", { id }),
      ),
  );
}

/** @param {{person: Api["Person"], onErased: (receipt: Api["Erased"]) => void, close: () => void}} props */
function Erase({ person: { id, name, version, visit }, onErased, close }) {
  return loaded(
    useLoad(async () => (visit ? null : call("GET /v1/people/{id}/erasure", { id })), id),
    (stake) => html`
    <p>${t("{name} will be erased for good, with their face, cards and attendance. Their records will name nobody.", { name })}</p>
    ${!!stake?.open_months.length && notice("warn", t("Their hours in {months} are not closed yet, and will be lost. Export them first.", { months: list(stake.open_months) }))}
    ${!!stake?.open_months.length && row(action(t("Erase the face and cards now, and the rest once {month} is closed", { month: stake.kept_until }), () => call("POST /v1/people/{id}/erasure", { id, version }).then(close), "risky"))}
    ${form({ fields: [], submit: t("Erase"), isDangerous: true, onSubmit: () => call("DELETE /v1/people/{id}", { id, version }).then(onErased) })}`,
  );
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

/** @param {Api["Person"]} person */
function details(person) {
  const { id, visit } = person;
  const seesCards = !!visit || session?.role !== "guard";
  return facts([
    [t("Id"), id],
    [t("Status"), badge(...standing(person))],
    visit ? [t("Host"), visit.host ?? NONE] : [t("Groups"), list(person.groups)],
    visit ? [t("Zones"), list(visit.zones)] : [t("Shift"), person.shift ?? NONE],
    [t("Campuses"), list(person.campuses)],
    seesCards && [t("Cards"), person.cards.join("; ") || NONE],
    person.lost_cards.length > 0 && [t("Lost cards"), person.lost_cards.join("; ")],
    [t("Photos"), person.photos],
    person.learned.length > 0 && [
      t("Gained at gates"),
      list(person.learned.map(({ gate, added_at }) => `${gate} · ${dateTime(added_at)}`)),
    ],
    [t("Valid from"), asWritten(person.valid_from)],
    [t("Valid until"), asWritten(person.valid_until)],
    [t("Consented"), dateTime(person.consented_at)],
  ]);
}

/** @param {{id: string}} props */
function Profile({ id }) {
  const loading = useLoad(() => call("GET /v1/people/{id}", { id }), id);
  const [erased, setErased] = useState(/** @type {Api["Erased"] | undefined} */ (undefined));
  if (erased) return receipt(erased);
  const mayEnrol = may("PUT /v1/people/{id}");
  return loaded(loading, (person) => {
    const data = row(
      may("GET /v1/events/search") && linkButton(t("Their records"), "records", { person: id }),
      may("GET /v1/attendance") && !person.visit && linkButton(t("Their attendance"), "attendance", { person: id }),
      may("GET /v1/people/{id}/archive") &&
        action(t("Save all that is held on them"), () => download("GET /v1/people/{id}/archive", {}, `${id}.zip`, id)),
      may("DELETE /v1/people/{id}") &&
        dialogButton({
          label: t("Erase"),
          look: "risky",
          body: (close) => html`<${Erase} person=${person} onErased=${setErased} close=${close} />`,
        }),
    );
    return html`<div class="columns">
      <div class="stack">
        ${section(person.name, details(person), mayEnrol && editor(person))}
        ${section(t("Access"), credentials(person))}
        ${may("GET /v1/events/search") && section(t("Their data"), data)}
      </div>
      ${mayEnrol && section(t("Face"), face(person))}
    </div>`;
  });
}

/** @param {ViewProps} props */
export const Person = ({ query: { id } }) => html`<${Profile} key=${id} id=${id} />`;
