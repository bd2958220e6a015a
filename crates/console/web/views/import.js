// Imports a roster and its photos, after a dry-run preview.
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

/** @typedef {Api["ImportRow"] & {files: File[], troubles: string[]}} Row */
/** @typedef {{order: Values, rows: Row[], ignored: string[], isPreview: boolean} & Pick<Api["ImportReport"], "missing" | "missing_problem">} Report */

/** @param {Values} order @param {boolean} isPreview @returns {Promise<Report>} */
async function submit(order, isPreview) {
  const { roster, photos, columns, ...options } = order;
  const query = { ...options, columns: columns.join("\n"), dry_run: isPreview };
  const report = await call("POST /v1/roster", { body: roster, query });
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
  return { ...report, order, rows, ignored: report.ignored_columns, isPreview };
}

/**
 * Stops at an error that would affect every photo: a network, sign-in or server error.
 * @param {Row[]} rows @param {(done: number) => void} progress @param {{query: Query, signal: AbortSignal}} options
 */
async function enrolAll(rows, progress, options) {
  let done = 0;
  for (const row of rows) {
    for (const body of row.files) {
      await call("POST /v1/people/{id}/photos", { id: String(row.id), body, ...options }).catch((error) => {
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

/** @param {Api["ImportChange"]} change */
function difference({ field, old, effect, ...change }) {
  const mark = effect !== "applied" && badge(effect === "held" ? "warn" : "", say("effect", effect));
  return html`<div>${say("field", field)}: <bdi>${old || NONE}</bdi> → <bdi>${change.new || NONE}</bdi> ${mark}</div>`;
}

/** @param {Report} report */
const absent = ({ missing, missing_problem }) =>
  missing.length > 0 &&
  html`${missing_problem && html`<p role="alert">${missing_problem}</p>`}
    ${table(missing, {
      name: t("Missing from the roster"),
      empty: "",
      columns: [
        [t("Missing from the roster"), (person) => person.name],
        [t("Id"), (person) => person.id],
        [t("Outcome"), (person) => (person.ended ? badge("bad", t("Access ends")) : t("Still has access"))],
      ],
    })}`;

/** @param {Report} report */
function summary(report) {
  const { rows, ignored } = report;
  /** @type {[string, Markup][]} */
  const totals = choices("outcome").map(([code, name]) => [
    name,
    count(rows.filter((row) => row.outcome === code).length),
  ]);
  /** @param {Row} row */
  const rank = (row) =>
    row.troubles.length ? 0 : row.changes.some((it) => it.effect === "held") ? 1 : row.changes.length ? 2 : 3;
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
          [t("Name"), (row) => row.name ?? NONE],
          [t("Changes"), (row) => row.changes.filter((it) => it.old || it.field !== "name").map(difference)],
          [t("Outcome"), (row) => badge(row.outcome === "rejected" ? "bad" : "", say("outcome", row.outcome))],
          [t("Photos"), (row) => row.files.length, true],
          [t("Problem"), (row) => row.troubles.map((trouble) => html`<div>${trouble}</div>`)],
        ],
      },
    )}
    ${absent(report)}`;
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
    {
      name: "encoding",
      label: t("Encoding of a CSV file"),
      type: "select",
      hint: t("Check the names in the preview"),
      options: [["", t("UTF-8, or the campus's")], ...ENCODINGS],
    },
    { name: "campus", label: t("Campus"), hint: t("Optional") },
    {
      name: "columns",
      label: t("Other headings"),
      type: "lines",
      hint: t("One a line, as Badge=card or Notes=ignore"),
    },
    { name: "allow_widening", label: t("Also make the changes that widen access"), type: "checkbox" },
    { name: "overwrite", label: t("Also undo changes that were made by hand"), type: "checkbox" },
    { name: "end_missing", label: t("End the access of people who are no longer in the roster"), type: "checkbox" },
  ];
  const preview = async (/** @type {Values} */ order) => {
    if (done !== undefined) return;
    setReport(undefined);
    setReport(await submit(order, true));
  };
  const run = async (/** @type {Values} */ order) => {
    const real = await submit(order, false);
    setDone(0);
    await enrolAll(real.rows, setDone, { query: { unless_erased: !order.overwrite }, signal: leaving.signal }).finally(
      () => setDone(undefined),
    );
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
