// Adds a person and enrols their photos, with live quality advice before each is taken.
import { useState } from "preact/hooks";
import { call, isRefusal } from "../lib/api.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { groups } from "../lib/sources.js";
import { say } from "../lib/words.js";
import { Camera } from "./camera.js";
import { checkbox, Input, pick } from "./input.js";
import { badge, causeOf } from "./states.js";

export const consentField = () =>
  checkbox(
    "consent",
    t("They agree to their face being stored, and used at the gates"),
    t("They can withdraw this at any time, and use a card or a QR code instead."),
  );

/** @param {Blob} photo */
async function advise(photo) {
  const { flaw } = await call("POST /v1/photos/check", { body: photo });
  return flaw ? badge("warn", say("reason", flaw)) : badge("good", t("Looks good"));
}

/** Every photo has its own line, which says what came of it. @param {{person: Api["Person"]}} props */
export function Enrol({ person: { id, version, photos } }) {
  const [outcomes, setOutcomes] = useState(/** @type {{photo: Blob, outcome: Markup}[]} */ ([]));
  const [twin, setTwin] = useState(/** @type {boolean | undefined} */ (undefined));
  /** @param {Blob} photo */
  const add = async (photo) => {
    /** @param {Markup} outcome */
    const show = (outcome) =>
      setOutcomes((last) => [...last.filter((each) => each.photo !== photo), { photo, outcome }]);
    show(html`<span aria-busy="true">${t("Enrolling…")}</span>`);
    try {
      const before = await call("GET /v1/people/{id}", { id });
      const after = await call("POST /v1/people/{id}/photos", { id, version, query: { twin }, body: photo });
      const advice = await advise(photo).catch(() => null);
      show(
        html`${badge("good", after.photos > before.photos ? t("Enrolled") : t("They have this photo already."))} ${advice}`,
      );
    } catch (error) {
      if (isRefusal(error, "duplicate_face")) setTwin(false);
      show(html`${badge("bad", t("Not enrolled"))} ${causeOf(error)}`);
    }
  };
  const line = (/** @type {typeof outcomes[number]} */ { photo, outcome }) =>
    html`<li><bdi>${photo instanceof File ? photo.name : t("Camera")}</bdi> ${outcome}</li>`;
  return html`<p>${t("Photos enrolled: {n}. Three, in different light, match much better than one.", { n: photos })}</p>
    <${Camera} take=${t("Take the photo")} onPhoto=${add} onChoose=${() => setOutcomes([])} watch=${advise} />
    <ul class="outcomes" aria-label=${t("Photos")} aria-live="polite">${outcomes.map(line)}</ul>
    ${twin !== undefined && html`<${Input} field=${checkbox("twin", t("They are a look-alike, and not the same person"))} value=${twin} set=${setTwin} />`}`;
}

/** Without `only_new`, a PUT would rename an existing person with this id, who would then get the new photos.
 * @param {Values} values */
export const addPerson = ({ id, ...body }) => call("PUT /v1/people/{id}", { id, body, query: { only_new: true } });

/** @returns {Field[]} */
export const personFields = () => [
  { name: "name", label: t("Name"), required: true },
  pick("groups", t("Groups"), groups, { type: "picks", mayAdd: true }),
  { name: "cards", label: t("Cards"), type: "cards", hint: t("Put a semicolon between cards") },
  {
    name: "valid_from",
    label: t("Valid from"),
    type: "moment",
    hint: t("Optional, as 2027-03-01 or 2027-03-01 09:00"),
  },
  {
    name: "valid_until",
    label: t("Valid until"),
    type: "moment",
    hint: t("Optional, as 2027-03-01 or 2027-03-01 09:00"),
  },
];

/** Whether they can come in at all. @param {Api["Person"]} person @returns {[tone: string, text: string]} */
export const standing = ({ barred }) =>
  barred ? [barred === "not_yet_valid" ? "warn" : "bad", say("barred", barred)] : ["good", t("Active")];
