// The fleet view: a centre's edges, the rollout, and how far each change has got.

import { call, orNull } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { dateTime, list, NONE, span } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import { may } from "../lib/session.js";
import { say } from "../lib/words.js";
import { confirmed } from "../parts/dialog.js";
import { badge, Empty, facts, loaded, notice, section } from "../parts/states.js";
import { figure, table } from "../parts/table.js";

const EVERY = 3000;

/** @type {Record<string, string>} */
const TONES = { current: "good", done: "good", syncing: "warn", running: "warn", silent: "bad", rolled_back: "bad" };

/** @param {Api["Node"]} node */
const revoke = ({ id, state }) =>
  state !== "revoked" &&
  confirmed(
    t("Revoke"),
    t("{id} will be cut off, and will erase its people. On a pinned campus, their faces are nowhere else.", { id }),
    () => call("DELETE /v1/nodes/{id}", { id, query: { erase_faces: true } }),
  );

/** @param {Api["Nodes"]} fleet */
const nodeTable = ({ nodes }) =>
  table(nodes, {
    name: t("Nodes"),
    empty: t("No edge has been invited yet. Use: menshen nodes add"),
    keyOf: (node) => node.id,
    columns: [
      [t("Node"), (node) => node.id],
      [
        t("State"),
        (node) => badge(TONES[node.state] ?? "", say("node", node.state)),
        (node) => say("node", node.state),
      ],
      [t("Campus"), (node) => node.campus],
      figure(t("Sync lag"), (node) => node.lag_seconds, span),
      figure(t("Unsent events"), (node) => node.unarchived_events),
      [t("Last report"), (node) => dateTime(node.heard_at)],
      [t("Version"), (node) => node.version ?? NONE],
      [t("Problem"), (node) => message(node.problem) || NONE],
      may("DELETE /v1/nodes/{id}") && [t("Actions"), revoke],
    ],
  });

/** @param {Api["Rollout"] | null} rollout */
function progress(rollout) {
  if (!rollout) return html`<${Empty}>${t("There has been no rollout yet.")}<//>`;
  const { state, stage, started_at, campus, nodes, reason } = rollout;
  return html`${facts([
    [t("State"), badge(TONES[state] ?? "", say("rollout", state))],
    [t("Has reached"), say("rolloutStage", stage)],
    [t("Started"), dateTime(started_at)],
    [t("Campus"), campus ?? t("All")],
    [t("Nodes"), list(nodes)],
    [t("Why"), message(reason) || NONE],
  ])}${state === "running" && may("DELETE /v1/rollout") && confirmed(t("Roll back"), t("Every node will go back to the sites that it had."), () => call("DELETE /v1/rollout"))}`;
}

/** @param {Api["Change"]} change */
const isUnconfirmed = ({ pending, revoked }) => Number(pending.length + revoked.length > 0);

/** @param {Api["Change"]} change */
const waitingFor = ({ pending, revoked }) => [
  ...pending.map((node) => badge("warn", node)),
  ...revoked.map((node) => badge("bad", t("{node}, revoked before it confirmed", { node }))),
];

/** @param {Api["Changes"]} recent */
const changeTable = ({ changes }) => html`
  ${changes.some((change) => change.revoked.length && change.state === "erased") && notice("bad", t("An edge that was revoked while it was cut off may still hold someone who is erased. Wipe its disk."))}
  ${table(
    changes.toSorted((a, b) => isUnconfirmed(b) - isUnconfirmed(a)),
    {
      name: t("Recent changes"),
      empty: t("There are none yet."),
      columns: [
        [t("Time"), (change) => dateTime(change.at)],
        [t("Kind"), (change) => say("record", change.kind)],
        [t("Id"), (change) => change.id ?? NONE],
        [
          t("State"),
          (change) =>
            change.state === "live" || change.kind === "person" ? say("recordState", change.state) : t("Removed"),
        ],
        figure(t("Applied at"), (change) => change.applied.length),
        [t("Waiting for"), (change) => (isUnconfirmed(change) ? waitingFor(change) : NONE), isUnconfirmed],
      ],
    },
  )}`;

export function Fleet() {
  const nodes = useLoad(() => call("GET /v1/nodes"), [], EVERY);
  const rollout = useLoad(() => orNull(call("GET /v1/rollout")), [], EVERY);
  const changes = useLoad(() => call("GET /v1/changes", { query: { limit: 20 } }), [], EVERY);
  return [
    section(t("Nodes"), loaded(nodes, nodeTable)),
    section(t("Rollout"), loaded(rollout, progress)),
    section(t("Recent changes"), loaded(changes, changeTable)),
  ];
}
