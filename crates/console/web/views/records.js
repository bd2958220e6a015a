// Searches past decisions.
import { useState } from "preact/hooks";
import { call } from "../lib/api.js";
import { dateTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { go } from "../lib/place.js";
import { choices } from "../lib/words.js";
import { decisionColumns, RecordDialog } from "../parts/decisions.js";
import { form, orAll } from "../parts/form.js";
import { PAGE, paged } from "../parts/table.js";

/** @param {ViewProps} props */
export function Records({ query }) {
  const [opened, open] = useState(/** @type {Api["FoundEvent"] | undefined} */ (undefined));
  const [round, setRound] = useState(0);
  /** @param {string} [after] */
  const read = async (after) => {
    const { events, next } = await call("GET /v1/events/search", { query: { ...query, after, limit: PAGE } });
    return { rows: events, next };
  };
  /** @type {Field[]} */
  const fields = [
    { name: "since", label: t("From"), type: "datetime-local" },
    { name: "until", label: t("Until"), type: "datetime-local" },
    { name: "person", label: t("Person's id") },
    { name: "gate", label: t("Gate") },
    { name: "zone", label: t("Zone") },
    { name: "decision", label: t("Decision"), type: "select", options: orAll(choices("decision")) },
  ];
  const search = (/** @type {Values} */ values) => {
    go("records", values);
    setRound(round + 1);
  };
  return html`${form({ fields, initial: query, submit: t("Search"), isInline: true, onSubmit: search }, query)}
    <p class="quiet">${t("Oldest first. With no times, the last 24 hours.")}</p>
    ${paged(read, [query, round], { name: t("Records"), empty: t("No record matches."), columns: decisionColumns(dateTime, open) })}
    <${RecordDialog} event=${opened} onClose=${() => open(undefined)} />`;
}
