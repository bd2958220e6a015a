// Imports leave, a rota or holidays from a file, after a preview.
import { call } from "../lib/api.js";
import { NONE } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import { say } from "../lib/words.js";
import { formButton } from "./dialog.js";
import { alterations, form } from "./form.js";
import { select } from "./input.js";
import { badge, notice } from "./states.js";
import { figure, table } from "./table.js";

/** Each label is in its own language. @type {[string, string][]} */
const ENCODINGS = [
  ["gb18030", "简体中文 (GBK)"],
  ["big5", "繁體中文 (Big5)"],
  ["shift_jis", "日本語 (Shift JIS)"],
  ["euc-kr", "한국어 (EUC-KR)"],
  ["windows-1252", "Western (Windows-1252)"],
  ["windows-1250", "Polski, Čeština (Windows-1250)"],
  ["windows-1251", "Русский (Windows-1251)"],
  ["windows-1254", "Türkçe (Windows-1254)"],
];

/** How to read a spreadsheet. @returns {Field[]} */
export const readingFields = () => [
  select("encoding", t("Encoding of a CSV file"), [["", t("UTF-8, or the campus's")], ...ENCODINGS]),
  select("date_order", t("A date such as 01/02/2027"), [
    ["", t("Is an error")],
    ["dmy", t("Has the day first")],
    ["mdy", t("Has the month first")],
  ]),
  { name: "sheet", label: t("Worksheet"), hint: t("Optional") },
];

/** @param {Api["Imported"]} report */
const outcomes = ({ rows }) =>
  table(
    rows.toSorted((a, b) => Number(b.outcome === "rejected") - Number(a.outcome === "rejected")),
    {
      name: t("Rows"),
      empty: t("The file has no rows."),
      columns: [
        figure(t("Row"), (row) => row.row),
        [t("Id"), (row) => row.id ?? NONE],
        [
          t("Outcome"),
          (row) => badge(row.outcome === "rejected" ? "bad" : "", say("rowOutcome", row.outcome)),
          (row) => say("rowOutcome", row.outcome),
        ],
        [t("Details"), (row) => message(row.detail)],
      ],
    },
  );

/**
 * @param {string} label @param {string} intro Says which columns the file needs.
 * @param {"POST /v1/leave" | "POST /v1/rota" | "POST /v1/calendars/{id}/import"} route @param {{id?: string, month?: string}} where
 */
export const sheetImport = (label, intro, route, { id, month } = {}) =>
  formButton(label, {
    intro,
    fields: [
      { name: "file", label: t("File"), type: "file", accept: ".csv,.tsv,.txt,.xlsx,.ics", required: true },
      ...readingFields(),
    ],
    submit: t("Preview"),
    onSubmit: async ({ file, ...reading }) => {
      const send = (/** @type {Query} */ query) =>
        call(route, { id, body: file, query: { ...reading, month, ...query } });
      return { preview: await send({ dry_run: true }), send };
    },
    answer: ({ preview, send }) => {
      const run = form({
        fields: [],
        submit: t("Import"),
        onSubmit: () => send({ confirm: preview.days.length > 0 }),
        answer: (report) =>
          html`${notice(
            "good",
            t("Rows imported: {n}. Rejected: {rejected}.", {
              n: report.rows.filter((row) => row.outcome === "changed").length,
              rejected: report.rows.filter((row) => row.outcome === "rejected").length,
            }),
          )}`,
      });
      return html`<h3>${t("Preview")}</h3>${outcomes(preview)}${preview.days.length > 0 && html`<h3>${t("Past days that change")}</h3>${alterations(preview.days)}`}${run}`;
    },
  });
