// The audit log: who changed or read what.
import { call } from "../lib/api.js";
import { useRows } from "../lib/data.js";
import { count, dateTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { session } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { say } from "../lib/words.js";
import { personLink } from "../parts/decisions.js";
import { formButton } from "../parts/dialog.js";
import { filters } from "../parts/filters.js";
import { pick } from "../parts/input.js";
import { notice } from "../parts/states.js";
import { pagedTable } from "../parts/table.js";

/** @param {Api["AuditEntry"]} entry */
const detailOf = ({ detail }) =>
  Object.entries(detail ?? {})
    .filter(([, value]) => value !== null)
    .map(([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`)
    .join(" · ");

/** An action is a subject and a verb, such as `gate.add`. @param {Api["AuditEntry"]} entry */
function actionOf({ action }) {
  const [subject = "", verb] = action.split(".");
  return [say("audited", subject), verb && say("deed", verb)].filter(Boolean).join(" · ");
}

/** @param {ViewProps} props */
export function Audit({ query }) {
  const wanted = { person: query.person, since: query.since };
  const entries = useRows(
    (after) =>
      call("GET /v1/audit", { query: { ...wanted, after, newest_first: true } }).then((page) => [
        page.entries,
        page.next,
      ]),
    wanted,
    500,
  );
  const verify = formButton(t("Verify the log"), {
    fields: [
      {
        name: "head",
        label: t("The head from an earlier check"),
        hint: t("Optional. It shows whether the log was put back to an older copy."),
      },
    ],
    submit: t("Verify"),
    onSubmit: (query) => call("GET /v1/audit/verify", { query }),
    answer: ({ entries, head }) =>
      notice(
        "good",
        html`${t("All {n} entries are intact. Keep this head somewhere else:", { n: count(entries) })} <code class="secret">${head}</code>`,
      ),
  });
  const fields = [
    ...(session?.has_doors ? [pick("person", t("Person"), sources.people)] : []),
    { name: "since", label: t("From"), type: "date" },
  ];
  return html`${filters(fields, query, verify)}
    ${pagedTable(entries, {
      name: t("Audit log"),
      empty: t("No entry matches."),
      look: "card",
      columns: [
        [t("Time"), (entry) => html`<span class="time">${dateTime(entry.at)}</span>`, (entry) => entry.number],
        [t("By"), (entry) => entry.by],
        [t("Action"), actionOf],
        session?.has_doors && [t("Person"), (entry) => personLink(entry.person), (entry) => entry.person?.name ?? ""],
        [t("Details"), (entry) => html`<small>${detailOf(entry)}</small>`, detailOf],
      ],
    })}`;
}
