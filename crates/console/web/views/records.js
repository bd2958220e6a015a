// Searches past decisions.

import { useState } from "preact/hooks";
import { call, download } from "../lib/api.js";
import { useRows } from "../lib/data.js";
import { addDays, dateTime, today } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { choices, say } from "../lib/words.js";
import { personLink, RecordDialog, timeButton, verdictOf } from "../parts/decisions.js";
import { action } from "../parts/dialog.js";
import { filters } from "../parts/filters.js";
import { orAll, pick, select } from "../parts/input.js";
import { badge } from "../parts/states.js";
import { pagedTable } from "../parts/table.js";

const BATCH = 200;

/** @param {ViewProps} props */
export function Records({ query }) {
  const [opened, open] = useState(/** @type {Api["FoundEvent"] | undefined} */ (undefined));
  const { person, gate, zone, decision, until, since = `${addDays(until?.slice(0, 10) ?? today(), -7)}T00:00` } = query;
  const wanted = { person, gate, zone, decision, since, until };
  const events = useRows(
    (after) =>
      call("GET /v1/events/search", { query: { ...wanted, after, newest_first: true, limit: BATCH } }).then((page) => [
        page.events,
        page.next,
      ]),
    wanted,
    BATCH,
  );
  const fields = [
    pick("person", t("Person"), sources.people),
    pick("gate", t("Gate"), sources.gates),
    pick("zone", t("Zone"), sources.zones),
    select("decision", t("Decision"), orAll(choices("decision"))),
    { name: "since", label: t("From"), type: "datetime-local" },
    { name: "until", label: t("Until"), type: "datetime-local" },
  ];
  const exporter = action(t("Export to Excel"), () =>
    download("GET /v1/events/export", { ...wanted, format: "xlsx" }, "records.xlsx"),
  );
  return html`${filters(fields, wanted, may("GET /v1/events/export") && exporter)}
    ${pagedTable(events, {
      name: t("Records"),
      empty: t("No record matches."),
      hasFilter: false,
      look: "card",
      columns: [
        [
          t("Time"),
          (event) => timeButton(open, event, dateTime(event.captured_at)),
          (event) => Date.parse(event.captured_at),
        ],
        [t("Decision"), (event) => badge(...verdictOf(event)), (event) => verdictOf(event)[1]],
        [t("Person"), (event) => personLink(event.person), (event) => event.person?.name ?? ""],
        [t("Gate"), (event) => event.gate],
        [t("Why"), (event) => say("reason", event.reason)],
      ],
    })}
    <${RecordDialog} event=${opened} onClose=${() => open(undefined)} />`;
}
