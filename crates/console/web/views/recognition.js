// Faces: who has no usable photo, who looks like whom, and the chance of admitting a stranger.
import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { personLink } from "../parts/decisions.js";
import { filters } from "../parts/filters.js";
import { pick } from "../parts/input.js";
import { loaded, notice, section, tabs } from "../parts/states.js";
import { figure, pagedTable, table } from "../parts/table.js";
import { personColumns, usePeople } from "./people.js";

const RAREST = 1e7;

/** @param {number} share */
const oneIn = (share) =>
  share * RAREST < 1 ? t("Under 1 in {n}", { n: count(RAREST) }) : t("1 in {n}", { n: count(Math.round(1 / share)) });

/** @param {Api["Person"]} person */
function whyFaceless({ consent, photos }) {
  if (!consent) return t("They have not consented.");
  return photos ? t("The current model cannot use their photos.") : t("No photo is enrolled.");
}

/** @param {ViewProps} props */
const Faceless = ({ query }) => html`${filters([pick("group", t("Group"), sources.groups)], query)}
  ${pagedTable(usePeople({ without_face: true, visitors: false, group: query.group }), {
    name: t("No usable photo"),
    empty: t("Everyone has a usable photo."),
    look: "card",
    columns: [...personColumns(), [t("Why"), whyFaceless], figure(t("Cards"), (person) => person.cards.length)],
  })}`;

const useRecognition = () => useLoad(() => call("GET /v1/recognition"), [], 10_000);

const LookAlikes = () =>
  loaded(useRecognition(), ({ look_alikes, unchecked }) =>
    section(t("Look-alikes, who need a card"), [
      unchecked > 0 && notice("", t("People still to be compared: {n}.", { n: count(unchecked) })),
      table(look_alikes, {
        name: t("Look-alikes"),
        empty: unchecked ? t("None has been found so far.") : t("No two people look alike."),
        columns: [
          [t("Person"), (pair) => personLink(pair.person), (pair) => pair.person.name],
          [t("Looks like"), (pair) => personLink(pair.other), (pair) => pair.other.name],
          [t("Campus"), (pair) => pair.campus],
          figure(
            t("Score"),
            (pair) => pair.score,
            (score) => score.toFixed(2),
          ),
        ],
      }),
    ]),
  );

const Thresholds = () =>
  loaded(useRecognition(), ({ missing_embedder, awaiting_templates, zones }) =>
    section(t("Strangers who would be admitted"), [
      missing_embedder &&
        notice(
          "bad",
          t(
            "The main embedder's file is missing, so gates refuse many more faces. Run “menshen models pull --models DIR” on the node, for its models folder.",
          ),
        ),
      awaiting_templates > 0 &&
        notice("warn", t("People who have no new template yet: {n}.", { n: count(awaiting_templates) })),
      table(zones, {
        name: t("Strangers who would be admitted"),
        empty: t("No face is enrolled yet."),
        columns: [
          [t("Zone"), (each) => each.zone],
          figure(t("People"), (each) => each.people),
          figure(t("Target"), (each) => each.false_accept_target, oneIn),
          figure(t("Estimate"), (each) => each.expected_false_accepts, oneIn),
          figure(
            t("Threshold"),
            (each) => each.threshold,
            (score) => score.toFixed(3),
          ),
          figure(
            t("The model's own"),
            (each) => each.model_threshold,
            (score) => score.toFixed(3),
          ),
        ],
      }),
    ]),
  );

/** @param {ViewProps} props */
export const Recognition = ({ query }) =>
  tabs("recognition", query, [
    ["photos", t("No usable photo"), Faceless],
    may("GET /v1/recognition") && ["alike", t("Look-alikes"), LookAlikes],
    may("GET /v1/recognition") && ["thresholds", t("Thresholds"), Thresholds],
  ]);
