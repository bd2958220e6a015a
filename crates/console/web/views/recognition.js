// The recognition view: the chance of admitting a stranger, and the people who need a card.
import { call } from "../lib/api.js";
import { count } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { personLink } from "../parts/decisions.js";
import { loaded, section } from "../parts/states.js";
import { table } from "../parts/table.js";

const RAREST = 1e7;

/** @param {number} share */
const oneIn = (share) =>
  share * RAREST < 1 ? t("Under 1 in {n}", { n: count(RAREST) }) : t("1 in {n}", { n: count(Math.round(1 / share)) });

/** @param {Api["Recognition"]} recognition */
function report({ missing_embedder, awaiting_templates, zones, look_alikes, unchecked }) {
  const strangers = t("Strangers who would be admitted");
  const pairs = t("Look-alikes, who need a card");
  const rates = table(zones, {
    name: strangers,
    empty: t("Nobody is enrolled yet."),
    keyOf: (each) => each.zone,
    columns: [
      [t("Zone"), (each) => each.zone],
      [t("People"), (each) => count(each.people), true],
      [t("Target"), (each) => oneIn(each.false_accept_target), true],
      [t("Expected"), (each) => oneIn(each.expected_false_accepts), true],
      [t("Threshold"), (each) => each.threshold.toFixed(3), true],
      [t("The model's own"), (each) => each.model_threshold.toFixed(3), true],
    ],
  });
  const alike = table(look_alikes, {
    name: pairs,
    empty: t("No two people look alike."),
    keyOf: ({ campus, person, other }) => JSON.stringify([campus, person.id, other.id]),
    columns: [
      [t("Person"), (pair) => personLink(pair.person)],
      [t("Looks like"), (pair) => personLink(pair.other)],
      [t("Campus"), (pair) => pair.campus],
      [t("Score"), (pair) => pair.score.toFixed(2), true],
    ],
  });
  const missing = html`<div class="notice bad">
    <p>${t("The main embedder's file is missing, so gates refuse many more faces. Run “menshen models pull --models DIR” on the node, for its models folder.")}</p>
    <p lang="en">${missing_embedder}</p>
  </div>`;
  return html`${missing_embedder && missing}
    ${awaiting_templates > 0 && html`<p class="notice warn">${t("People who have no new template yet: {n}.", { n: count(awaiting_templates) })}</p>`}
    ${section(strangers, rates)}
    ${section(pairs, [unchecked > 0 && html`<p role="status">${t("People still to be compared: {n}.", { n: count(unchecked) })}</p>`, alike])}`;
}

export const Recognition = () =>
  loaded(
    useLoad(() => call("GET /v1/recognition"), [], 10_000),
    report,
  );
