// The fleet view: a centre's edges, the rollout, and the propagation of recent changes.
import { call, orNull } from "../lib/api.js";
import { dateTime, list, NONE, span } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may } from "../lib/session.js";
import { say } from "../lib/words.js";
import { confirmed } from "../parts/dialog.js";
import { badge, Empty, facts, loaded, section } from "../parts/states.js";
import { table } from "../parts/table.js";

const EVERY = 3000;

/** @type {Record<string, string>} */
const TONES = { current: "good", done: "good", syncing: "warn", running: "warn", silent: "bad", rolled_back: "bad" };

/** @param {Api["Node"][]} nodes @param {() => void} reload */
function nodeTable(nodes, reload) {
  /** @type {Column<Api["Node"]>} */
  const revoke = [
    t("Actions"),
    ({ id, state }) =>
      state !== "revoked" &&
      confirmed(
        t("Revoke"),
        t("{id} will be cut off, and will erase its people. On a pinned campus, their faces are nowhere else.", { id }),
        () => call("DELETE /v1/nodes/{id}", { id, query: { erase_faces: true } }).then(reload),
      ),
  ];
  return table(nodes, {
    name: t("Nodes"),
    empty: t("No edge has been invited yet. Use: menshen nodes add"),
    keyOf: (node) => node.id,
    columns: [
      [t("Node"), (node) => node.id],
      [t("Campus"), (node) => node.campus],
      [t("State"), (node) => badge(TONES[node.state] ?? "", say("node", node.state))],
      [t("Sync lag"), (node) => span(node.lag_seconds), true],
      [t("Unsent events"), (node) => node.unarchived_events ?? NONE, true],
      [t("Last report"), (node) => dateTime(node.heard_at)],
      [t("Version"), (node) => node.version ?? NONE],
      [t("Problem"), (node) => node.problem ?? NONE],
      ...(may("DELETE /v1/nodes/{id}") ? [revoke] : []),
    ],
  });
}

/** @param {Api["Rollout"] | null} rollout @param {() => void} reload */
function progress(rollout, reload) {
  if (!rollout) return html`<${Empty}>${t("There has been no rollout yet.")}<//>`;
  const { state, stage, started_at, campus, nodes, reason } = rollout;
  const stop = () => call("DELETE /v1/rollout").then(reload);
  return html`${facts([
    [t("State"), badge(TONES[state] ?? "", say("rollout", state))],
    [t("Has reached"), say("rolloutStage", stage)],
    [t("Started"), dateTime(started_at)],
    [t("Campus"), campus ?? t("All")],
    [t("Nodes"), list(nodes)],
    [t("Why"), reason ?? NONE],
  ])}${state === "running" && may("DELETE /v1/rollout") && confirmed(t("Roll back"), t("Every node will go back to the sites that it had."), stop)}`;
}

/** @param {Api["Changes"]} recent */
const changeTable = ({ changes }) =>
  table(changes, {
    name: t("Recent changes"),
    empty: t("There are none yet."),
    columns: [
      [t("Time"), (change) => dateTime(change.at)],
      [t("Kind"), (change) => say("record", change.kind)],
      [t("Id"), (change) => change.id ?? NONE],
      [t("State"), (change) => say("recordState", change.state)],
      [t("Applied at"), (change) => change.applied.length, true],
      [t("Waiting for"), (change) => list(change.pending)],
    ],
  });

export function Fleet() {
  const nodes = useLoad(() => call("GET /v1/nodes"), [], EVERY);
  const rollout = useLoad(() => orNull(call("GET /v1/rollout")), [], EVERY);
  const changes = useLoad(() => call("GET /v1/changes", { query: { limit: 20 } }), [], EVERY);
  return html`${section(
    t("Nodes"),
    loaded(nodes, (all) => nodeTable(all.nodes, nodes.reload)),
  )}
    ${section(
      t("Rollout"),
      loaded(rollout, (latest) => progress(latest, rollout.reload)),
    )}
    ${section(t("Recent changes"), loaded(changes, changeTable))}`;
}
