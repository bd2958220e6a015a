// Imports a roster and its photos: map the columns, preview, and then follow the job on the node.

import { useEffect, useRef, useState } from "preact/hooks";
import { call } from "../lib/api.js";
import { useEvent, useLoad } from "../lib/data.js";
import { count, dateTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import * as sources from "../lib/sources.js";
import { forgetUpload, upload, uploadAndStart, uploadEvents } from "../lib/upload.js";
import { choices, say } from "../lib/words.js";
import { action, confirmed, dialogButton } from "../parts/dialog.js";
import { form } from "../parts/form.js";
import { ImportReport } from "../parts/import-report.js";
import { checkbox, pick } from "../parts/input.js";
import { readingFields } from "../parts/sheet-import.js";
import { badge, Failure, loaded, meter, section } from "../parts/states.js";
import { figure, table } from "../parts/table.js";

/** @typedef {{id: string, files: File[], details: Api["ImportDetails"]}} Draft */

/** @param {Values} values */
const readingOf = ({ sheet, encoding, date_order, campus }) => ({ sheet, encoding, date_order, campus });

/**
 * Each of the file's columns, with its first values and the field that it fills.
 * @param {{values: Values, mapping: Record<string, string>, setMapping: (mapping: Record<string, string>) => void}} props
 */
function Columns({ values, mapping, setMapping }) {
  const query = readingOf(values);
  const headings = useLoad(() => call("POST /v1/roster/headings", { body: values.roster, query }), query);
  /** @param {Api["Heading"]} column */
  const chooser = ({ heading, field }) => {
    const choose = (/** @type {{currentTarget: HTMLSelectElement}} */ event) =>
      setMapping({ ...mapping, [heading]: event.currentTarget.value });
    return html`<select aria-label=${heading} value=${Object.hasOwn(mapping, heading) ? mapping[heading] : (field ?? "ignore")} onInput=${choose}>
      ${[["ignore", t("Ignore")], ...choices("column")].map(([code, name]) => html`<option value=${code}>${name}</option>`)}
    </select>`;
  };
  return html`<h3>${t("Columns")}</h3>${loaded(headings, (file) =>
    table(file.headings, {
      name: t("Columns"),
      hasFilter: false,
      columns: [
        [t("Heading"), (column) => column.heading],
        [t("Its first values"), (column) => column.examples.join(" · ")],
        [t("Is read as"), chooser],
      ],
    }),
  )}`;
}

/** @param {Values} values @param {Record<string, string>} mapping @returns {Promise<Draft>} */
async function preview({ roster, photos, ...options }, mapping) {
  const columns = Object.entries(mapping)
    .map(([heading, field]) => `${heading.replace(/[;\n]/g, " ")}=${field}`)
    .join("\n");
  const { id } = await call("POST /v1/imports", { body: roster, query: { ...options, columns } });
  /** @type {File[]} */
  const files = (photos ?? []).filter((/** @type {File} */ file) => !/[\r\n]/.test(file.webkitRelativePath));
  // Without the chosen folder's own name, which could be taken for an id.
  const paths = files.map((file) => file.webkitRelativePath.replace(/^[^/]*\//, ""));
  return {
    id,
    files,
    details: await call("POST /v1/imports/{id}/preview", { id, body: new Blob([paths.join("\n")]) }),
  };
}

/** @param {{onStart: () => void}} props */
function NewImport({ onStart }) {
  const [mapping, setMapping] = useState(/** @type {Record<string, string>} */ ({}));
  const [draft, setDraft] = useState(/** @type {Draft | undefined} */ (undefined));
  const [roster, edits] = [useRef({ file: undefined, number: 0 }), useRef(0)];
  const outdate = () => {
    edits.current++;
    setDraft(undefined);
  };
  /** @param {Values} values */
  const onEdit = (values) => {
    outdate();
    if (values.roster === roster.current.file) return;
    roster.current = { file: values.roster, number: roster.current.number + 1 };
    setMapping({});
  };
  /** @param {Record<string, string>} next */
  const remap = (next) => {
    outdate();
    setMapping(next);
  };
  const order = form({
    fields: [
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
      ...readingFields(),
      pick("campus", t("Campus"), sources.campuses, { hint: t("Optional") }),
      checkbox("allow_widening", t("Also make the changes that widen access")),
    ],
    folded: [
      checkbox("overwrite", t("Also undo changes that were made by hand")),
      checkbox("end_missing", t("End the access of people who are no longer in the roster")),
      {
        name: "most_missing",
        label: t("The most whose access may end"),
        type: "whole",
        hint: t("Ten, or a tenth of the rows, if left empty"),
      },
    ],
    below: (values) =>
      values.roster &&
      html`<${Columns} key=${roster.current.number} values=${values} mapping=${mapping} setMapping=${remap} />`,
    submit: t("Preview"),
    onEdit,
    onSubmit: async (values) => {
      outdate();
      const [asked, made] = [edits.current, await preview(values, mapping)];
      if (asked === edits.current) setDraft(made);
    },
  });
  const start = (/** @type {Draft} */ { id, files, details }) => {
    uploadAndStart(id, files, details.photos);
    onStart();
  };
  return html`${section(t("New import"), order)}
    ${
      draft &&
      section(
        t("Preview"),
        html`<p>${t("Nothing has changed yet. Rejected rows will be left out.")}</p><${ImportReport} details=${draft.details} />`,
        action(t("Import"), () => start(draft), "primary"),
      )
    }`;
}

/** @param {{id: string}} props */
const Outcome = ({ id }) =>
  loaded(
    useLoad(() => call("GET /v1/imports/{id}", { id }), id),
    (details) => html`<${ImportReport} details=${details} />`,
  );

/** @param {Api["ImportSummary"]} job */
function jobState({ state, problem, rows, rows_done, photos, photos_enrolled, photos_refused }) {
  if (state === "running")
    return meter((rows_done + photos_enrolled + photos_refused) / (rows + photos), say("importState", state));
  const why =
    state === "stopped" &&
    html`<div><small>${message(problem)}. ${t("What it had done stays. Import the same files again to finish.")}</small></div>`;
  return html`${badge(state === "done" ? "good" : "bad", say("importState", state))}${why}`;
}

/** @param {Api["ImportSummary"]} job */
const jobActions = ({ id, state }) =>
  state === "running"
    ? confirmed(t("Stop"), t("It stops before its next photo. What it has done stays."), () =>
        call("DELETE /v1/imports/{id}", { id }),
      )
    : dialogButton({ label: t("Report"), body: () => html`<${Outcome} id=${id} />` });

export function Import() {
  const [[round, setRound], [, renderAgain]] = [useState(0), useState({})];
  useEvent(uploadEvents, "progress", () => renderAgain({}));
  useEffect(() => () => void forgetUpload(), []);
  const jobs = useLoad(() => call("GET /v1/imports"), [], 1000);
  const history = loaded(
    jobs,
    ({ imports }) =>
      imports.length > 0 &&
      section(
        t("Imports"),
        table(imports, {
          name: t("Imports"),
          keyOf: (job) => job.id,
          columns: [
            [t("Time"), (job) => dateTime(job.changed_at)],
            [t("By"), (job) => job.by],
            [t("State"), jobState],
            [t("Rows"), (job) => t("{n} of {all}", { n: count(job.rows_done), all: count(job.rows) })],
            figure(t("Photos enrolled"), (job) => job.photos_enrolled),
            figure(t("Photos refused"), (job) => job.photos_refused),
            [t("Actions"), jobActions],
          ],
        }),
      ),
  );
  const sending =
    upload &&
    !upload.error &&
    section(
      t("Sending the photos"),
      html`${meter(upload.sent / upload.total, t("{n} of {all}", { n: count(upload.sent), all: count(upload.total) }))}
    <p>${t("Keep this tab open until they are sent; you can use other views. The import then runs on the node.")}</p>`,
    );
  return html`<${Failure} error=${upload?.error} />${sending}${history}${!sending && html`<${NewImport} key=${round} onStart=${() => setRound(round + 1)} />`}`;
}
