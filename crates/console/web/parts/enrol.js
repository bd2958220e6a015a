// Adds a person and enrols their photos, with live quality advice before each is taken.
import { useState } from "preact/hooks";
import { call } from "../lib/api.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { say } from "../lib/words.js";
import { Camera } from "./camera.js";
import { badge, Failure } from "./states.js";

/** @returns {Field} */
export const consentField = () => ({
  name: "consent",
  label: t("They agree to their face being stored, and used at the gates"),
  hint: t("They can withdraw this at any time, and use a card or a QR code instead."),
  type: "checkbox",
});

/** @param {Blob} photo */
async function advise(photo) {
  const { flaw } = await call("POST /v1/photos/check", { body: photo });
  return flaw ? badge("warn", say("reason", flaw)) : badge("good", t("Looks good"));
}

/** @param {{person: Api["Person"], onChange: (person: Api["Person"]) => void}} props */
export function Enrol({ person, onChange }) {
  const [outcome, setOutcome] = useState(/** @type {Markup} */ (null));
  /** @param {Blob} body */
  const add = async (body) => {
    setOutcome(html`<p aria-busy="true">${t("Enrolling…")}</p>`);
    try {
      const changed = await call("POST /v1/people/{id}/photos", { id: person.id, version: person.version, body });
      const done = changed.photos > person.photos ? t("The photo is enrolled.") : t("They have this photo already.");
      setOutcome(html`<p>${done} ${await advise(body)}</p>`);
      onChange(changed);
    } catch (error) {
      setOutcome(html`<${Failure} error=${error} />`);
    }
  };
  return html`<p>${t("Photos enrolled: {n}. Three, in different light, match much better than one.", { n: person.photos })}</p>
    <${Camera} take=${t("Take the photo")} onPhoto=${add} watch=${advise} />
    <div role="status">${outcome}</div>`;
}

/** Without `only_new`, a PUT would rename an existing person with this id, who would then get the new photos.
 * @param {Values} values */
export async function addPerson({ id, ...body }) {
  return call("PUT /v1/people/{id}", { id, body, query: { only_new: true } });
}

/** @returns {Field[]} */
export const personFields = () => [
  { name: "name", label: t("Name"), required: true },
  { name: "groups", label: t("Groups"), type: "list", hint: t("Separate them with commas") },
  { name: "cards", label: t("Cards"), type: "list", hint: t("Separate them with commas") },
  { name: "valid_from", label: t("Valid from"), hint: t("Optional, as 2027-03-01 or 2027-03-01T09:00") },
  { name: "valid_until", label: t("Valid until"), hint: t("Optional, as 2027-03-01 or 2027-03-01T09:00") },
];
