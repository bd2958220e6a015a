// What the doctor has found, with its advice.
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import { say } from "../lib/words.js";
import { Empty } from "./states.js";

const SHOWN = 6;

/** @param {Api["Finding"]} finding */
const item = ({ rule, subject, detail, advice }) => html`<div class="notice warn">
  <p><strong>${say("finding", rule)}</strong> · <bdi>${message(subject)}</bdi></p>
  <p>${message(detail)}</p>
  <p class="quiet">${message(advice)}</p>
</div>`;

/** @param {Api["Checkup"]} checkup */
export function findings({ findings }) {
  if (!findings.length) return html`<${Empty}>${t("The doctor has found nothing to change.")}<//>`;
  const rest = findings.slice(SHOWN);
  return html`${findings.slice(0, SHOWN).map(item)}
    ${rest.length > 0 && html`<details><summary>${t("{n} more", { n: rest.length })}</summary>${rest.map(item)}</details>`}`;
}
