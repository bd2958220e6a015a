// The first-run guide: from an empty node to a first face admitted at a gate. The step is in the URL, for a reload.

import { call, orNull } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { narrow } from "../lib/place.js";
import { BrowserGate, TRIAL_ZONE } from "../parts/browser-gate.js";
import { action } from "../parts/dialog.js";
import { addPerson, Enrol } from "../parts/enrol.js";
import { form } from "../parts/form.js";
import { checkbox } from "../parts/input.js";
import { linkButton, loaded, row, section } from "../parts/states.js";

/** @param {ViewProps} props */
export function Start({ query: { id, trying } }) {
  const loading = useLoad(async () => (id ? orNull(call("GET /v1/people/{id}", { id })) : null), id);
  const titles = [t("Say who you are"), t("Enrol your face"), t("Try the gate")];
  const who = () =>
    form({
      fields: [
        { name: "name", label: t("Name"), required: true },
        { name: "id", label: t("Id"), required: true, hint: t("Such as a staff number") },
        { ...checkbox("consent", t("I agree to my face being stored on this node")), required: true },
      ],
      initial: { id: "me" },
      submit: t("Continue"),
      onSubmit: async (values) => narrow({ id: (await addPerson(values)).id, trying: null }),
    });
  const face = (/** @type {Api["Person"]} */ person) =>
    html`<${Enrol} person=${person} />${person.photos > 0 && row(action(t("Continue"), () => narrow({ trying: true }), "primary"))}`;
  const gate =
    () => html`<p class="quiet">${t("This tab becomes a gate in the zone “console”. It opens no door, and its decisions are recorded.")}</p>
    <${BrowserGate} zone=${TRIAL_ZONE} />
    ${row(linkButton(t("Watch the decisions"), "live"), linkButton(t("Import a roster"), "import"), linkButton(t("Add a gate"), "rules"))}`;
  return loaded(loading, (person) => {
    const step = person ? (trying ? 2 : 1) : 0;
    return html`<p>${t("Three steps take you from an empty node to a gate that knows you. You can erase yourself afterwards.")}</p>
      <ol class="steps">${titles.map((title, index) => html`<li aria-current=${index === step ? "step" : undefined}>${title}</li>`)}</ol>
      ${section(String(titles[step]), person ? (trying ? gate() : face(person)) : who())}`;
  });
}
