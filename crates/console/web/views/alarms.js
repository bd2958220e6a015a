// Alarms, which stay until someone acknowledges them.

import { call } from "../lib/api.js";
import { useRows } from "../lib/data.js";
import { dateTime, NONE, recentTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may } from "../lib/session.js";
import { say } from "../lib/words.js";
import { personLink } from "../parts/decisions.js";
import { action, confirmed } from "../parts/dialog.js";
import { icon } from "../parts/icons.js";
import { Empty, loaded, row, section, tabs } from "../parts/states.js";
import { pagedTable } from "../parts/table.js";

const EVERY = 2000;

/** @param {Api["Alarm"][]} alarms */
const acknowledge = (alarms) =>
  call("POST /v1/alarms/acknowledge", { body: { events: alarms.map(({ event }) => event.id) } });

/** @param {boolean} all */
const useAlarms = (all) =>
  useRows(
    (after) => call("GET /v1/alarms", { query: { all, after, limit: 100 } }).then((page) => [page.alarms, page.next]),
    all,
    100,
    EVERY,
  );

function OpenAlarms() {
  const item = (/** @type {Api["Alarm"]} */ alarm) => {
    const { id, reason, gate, zone, person, captured_at } = alarm.event;
    return html`<li key=${id} class="bad">
      <span class="face" aria-hidden="true">${icon("alarms")}</span>
      <div class="what">
        <strong>${say("reason", reason)}</strong>
        <small><bdi>${gate}</bdi> · <bdi>${zone}</bdi> · ${recentTime(captured_at)} ${person && personLink(person)}</small>
      </div>
      ${may("POST /v1/alarms/acknowledge") && action(t("Acknowledge"), () => acknowledge([alarm]))}
    </li>`;
  };
  return loaded(useAlarms(false), ({ rows, more }) => {
    const all = confirmed(
      t("Acknowledge all"),
      t("The {n} alarms that are listed now will be marked as seen by you.", { n: rows.length }),
      () => acknowledge(rows),
    );
    const list = html`<ol class="feed even" aria-label=${t("Open alarms")}>${rows.map(item)}</ol>${more && row(action(t("Load more"), more))}`;
    return section(
      t("Open alarms"),
      rows.length
        ? list
        : html`<${Empty}>${t("No alarm is waiting. A forced door, a failed gate or a blocked person would appear here.")}<//>`,
      rows.length > 1 && may("POST /v1/alarms/acknowledge") && all,
    );
  });
}

const History = () =>
  section(
    t("All alarms"),
    pagedTable(useAlarms(true), {
      name: t("All alarms"),
      empty: t("There are none yet."),
      keyOf: ({ event }) => event.id,
      columns: [
        [t("Time"), ({ event }) => dateTime(event.captured_at)],
        [t("Alarm"), ({ event }) => say("reason", event.reason)],
        [t("Gate"), ({ event }) => event.gate],
        [t("Acknowledged by"), (alarm) => alarm.acknowledged_by ?? NONE],
        [t("Acknowledged at"), (alarm) => dateTime(alarm.acknowledged_at)],
      ],
    }),
  );

/** @param {ViewProps} props */
export const Alarms = ({ query }) =>
  tabs("alarms", query, [
    ["open", t("Open alarms"), OpenAlarms],
    ["all", t("All alarms"), History],
  ]);
