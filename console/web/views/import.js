// A roster and its photos: a preview that changes nothing, and then the import.
import { useEffect, useState } from "preact/hooks";
import { photosByRow } from "../lib/album.js";
import { call, Refusal } from "../lib/api.js";
import { count, NONE } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { choices, say } from "../lib/words.js";
import { action } from "../parts/dialog.js";
import { form } from "../parts/form.js";
import { badge, facts, section } from "../parts/states.js";
import { table } from "../parts/table.js";

/** @typedef {Api["ImportRow"] & {files: File[], troubles: string[]}} Row */
/** @typedef {{order: Values, rows: Row[], ignored: string[], isPreview: boolean}} Report */

/** @param {Values} order @param {boolean} isPreview @returns {Promise<Report>} */
async function submit(order, isPreview) {
  const { roster, photos, ...options } = order;
  const report = await call("POST /v1/roster", { body: roster, query: { ...options, dry_run: isPreview } });
  /** @type {File[][]} */
  const albums = photosByRow(photos ?? [], report.rows);
  const rows = report.rows.map((row, index) => {
    const found = row.outcome === "rejected" ? [] : (albums[index] ?? []);
    const isShort = photos?.length && row.outcome !== "rejected" && found.length < row.photo_files.length;
    const troubles = [
      row.problem && [row.cell, row.problem].filter(Boolean).join(": "),
      found.length && !row.consent && t("No consent, so their photos are left out."),
      isShort && t("A photo that it names is missing, or is there twice."),
    ];
    return { ...row, files: row.consent ? found : [], troubles: troubles.filter((it) => typeof it === "string") };
  });
  return { order, rows, ignored: report.ignored_columns, isPreview };
}

/** It stops at what would fail for every photo. @param {Row[]} rows @param {(done: number) => void} progress @param {AbortSignal} signal */
async function enrolAll(rows, progress, signal) {
  let done = 0;
  for (const row of rows) {
    for (const body of row.files) {
      await call("POST /v1/people/{id}/photos", { id: String(row.id), body, signal }).catch((error) => {
        if (error instanceof Refusal && (error.status < 400 || error.status === 401 || error.status >= 500))
          throw error;
        row.troubles.push(`${body.name}: ${error.message}`);
      });
      progress(++done);
    }
  }
}

/** @param {Row[]} rows */
const photoCount = (rows) => rows.reduce((sum, row) => sum + row.files.length, 0);

/** @param {Report} report */
function summary({ rows, ignored }) {
  /** @type {[string, Markup][]} */
  const totals = choices("outcome").map(([code, name]) => [
    name,
    count(rows.filter((row) => row.outcome === code).length),
  ]);
  /** @param {Row} row */
  const rank = (row) => (row.troubles.length ? 0 : 1);
  return html`${facts([...totals, [t("Photos"), count(photoCount(rows))]], "tiles")}
    ${ignored.length > 0 && html`<p>${t("Columns that are ignored: {names}", { names: ignored.join(", ") })}</p>`}
    ${table(
      rows.toSorted((a, b) => rank(a) - rank(b)),
      {
        name: t("Rows"),
        empty: t("The roster has no rows."),
        columns: [
          [t("Row"), (row) => row.row, true],
          [t("Id"), (row) => row.id ?? NONE],
          [t("Outcome"), (row) => badge(row.outcome === "rejected" ? "bad" : "", say("outcome", row.outcome))],
          [t("Photos"), (row) => row.files.length, true],
          [t("Problem"), (row) => row.troubles.map((trouble) => html`<div>${trouble}</div>`)],
        ],
      },
    )}`;
}

export function Import() {
  const [report, setReport] = useState(/** @type {Report | undefined} */ (undefined));
  const [done, setDone] = useState(/** @type {number | undefined} */ (undefined));
  const [leaving] = useState(() => new AbortController());
  useEffect(() => () => leaving.abort(), [leaving]);
  /** @type {Field[]} */
  const fields = [
    {
      name: "roster",
      label: t("Roster"),
      type: "file",
      accept: ".csv,.tsv,.txt,.xlsx",
      required: true,
      hint: t("CSV or Excel, with columns for id and name"),
    },
    {
      name: "photos",
      label: t("Folder of photos"),
      type: "folder",
      hint: t("Optional. Name each photo, or its folder, by the id."),
    },
    { name: "sheet", label: t("Worksheet"), hint: t("Optional") },
    {
      name: "date_order",
      label: t("A date such as 01/02/2027"),
      type: "select",
      options: [
        ["", t("Is an error")],
        ["dmy", t("Has the day first")],
        ["mdy", t("Has the month first")],
      ],
    },
  ];
  const preview = async (/** @type {Values} */ order) => {
    if (done !== undefined) return;
    setReport(undefined);
    setReport(await submit(order, true));
  };
  const run = async (/** @type {Values} */ order) => {
    const real = await submit(order, false);
    setDone(0);
    await enrolAll(real.rows, setDone, leaving.signal).finally(() => setDone(undefined));
    setReport(real);
  };
  const offer = (/** @type {Report} */ { order, rows }) => html`<div class="row">
    ${action(t("Import"), () => run(order), "primary")}
    ${
      done === undefined
        ? t("Nothing has changed yet. Rejected rows will be left out.")
        : html`<progress aria-label=${t("Photos")} max=${photoCount(rows)} value=${done} />${t("Keep this page open. If it stops, import again.")}`
    }
  </div>`;
  return html`${form({ fields, submit: t("Preview"), onSubmit: preview, onEdit: () => done === undefined && setReport(undefined) })}
    ${report && section(report.isPreview ? t("Preview") : t("Imported"), [report.isPreview && offer(report), summary(report)])}`;
}
