// The first-run guide: from an empty node to a first face admitted at a gate.
import { useState } from "preact/hooks";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { link } from "../lib/place.js";
import { BrowserGate } from "../parts/browser-gate.js";
import { addPerson, Enrol } from "../parts/enrol.js";
import { form } from "../parts/form.js";
import { section } from "../parts/states.js";

export function Start() {
  const [person, setPerson] = useState(/** @type {Api["Person"] | undefined} */ (undefined));
  const [isTrying, setTrying] = useState(false);
  const step = person ? (isTrying ? 2 : 1) : 0;
  const titles = [t("Say who you are"), t("Enrol your face"), t("Try the gate")];
  const who = () =>
    form({
      fields: [
        { name: "name", label: t("Name"), required: true },
        { name: "id", label: t("Id"), required: true, hint: t("Such as a staff number") },
        { name: "consent", label: t("I agree to my face being stored on this node"), type: "checkbox", required: true },
      ],
      initial: { id: "me" },
      submit: t("Continue"),
      onSubmit: async (values) => setPerson(await addPerson(values)),
    });
  const face = () => html`<${Enrol} person=${person} onChange=${setPerson} />
    ${!!person?.photos && html`<div class="row"><button type="button" class="primary" onClick=${() => setTrying(true)}>${t("Continue")}</button></div>`}`;
  const gate = () => html`<${BrowserGate} />
    <p class="row">
      <a href=${link("live")}>${t("Watch the decisions")}</a>
      <a href=${link("import")}>${t("Import a roster")}</a>
      <a href=${link("rules")}>${t("Add a gate")}</a>
    </p>`;
  return html`<p>${t("Three steps take you from an empty node to a gate that knows you. You can erase yourself afterwards.")}</p>
    <ol class="steps">${titles.map((title, index) => html`<li aria-current=${index === step ? "step" : undefined}>${title}</li>`)}</ol>
    ${section(String(titles[step]), [who, face, gate][step]?.())}`;
}
