// What an import of a roster would do, or has done, row by row and photo by photo.

import { useMemo } from "preact/hooks";
import { count, NONE } from "../lib/format.js";
import { html } from "../lib/html.js";
import { locale, t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import { choices, say } from "../lib/words.js";
import { badge, facts, notice, notices } from "./states.js";
import { figure, table } from "./table.js";

/** @typedef {Api["ImportRow"] & {own: Api["ImportPhoto"][], troubles: string[]}} Row */

/** @param {Api["ImportChange"]} change */
function difference({ field, old, effect, ...change }) {
  const mark = effect !== "applied" && badge(effect === "held" ? "warn" : "", say("effect", effect));
  return html`<div>${say("field", field)}: <bdi>${old || NONE}</bdi> → <bdi>${change.new || NONE}</bdi> ${mark}</div>`;
}

/** @param {Api["ImportDetails"]} details @returns {Row[]} The rows that need a look come first. */
function rowsOf({ report, photos }) {
  /** @type {Map<number, Api["ImportPhoto"][]>} */
  const byRow = new Map();
  for (const photo of photos) byRow.set(photo.row, [...(byRow.get(photo.row) ?? []), photo]);
  const rows = report.rows.map((row) => {
    const own = byRow.get(row.row) ?? [];
    const problems = [[row.cell, row.problem], ...own.map((photo) => [photo.name, photo.problem])].filter(
      ([, problem]) => problem,
    );
    return {
      ...row,
      own,
      troubles: problems.map(([where, problem]) => [where, message(problem)].filter(Boolean).join(": ")),
    };
  });
  const rank = (/** @type {Row} */ row) =>
    row.troubles.length ? 0 : row.changes.some((it) => it.effect === "held") ? 1 : row.outcome === "changed" ? 2 : 3;
  return rows.toSorted((a, b) => rank(a) - rank(b));
}

/** @param {{details: Api["ImportDetails"]}} props */
export function ImportReport({ details }) {
  const { report, photos, unused_photos } = details;
  const rows = useMemo(() => rowsOf(details), [details, locale()]);
  const isCounted = (/** @type {Api["ImportPhoto"]} */ photo) => (report.dry_run ? !photo.problem : photo.is_enrolled);
  const refused = photos.filter((photo) => photo.problem).length;
  /** @type {[string, Markup, string][]} */
  const totals = choices("outcome").flatMap(([code, name]) => {
    const total = rows.filter((row) => row.outcome === code).length;
    return code === "hidden" && !total ? [] : [[name, count(total), code === "rejected" && total ? "bad" : ""]];
  });
  const photoTitle = report.dry_run ? t("Photos matched") : t("Photos enrolled");
  return html`${facts([...totals, [photoTitle, count(photos.filter(isCounted).length)], [t("Photos refused"), count(refused), refused ? "bad" : ""]], "tiles")}
    ${notices(report.notices)}${report.missing_problem && notice("bad", message(report.missing_problem))}
    ${report.ignored_columns.length > 0 && html`<p>${t("Columns that are ignored: {names}", { names: report.ignored_columns.join(", ") })}</p>`}
    ${table(rows, {
      name: t("Rows"),
      empty: t("The file has no rows."),
      columns: [
        figure(t("Row"), (row) => row.row),
        [t("Id"), (row) => row.id ?? NONE],
        [t("Name"), (row) => row.name ?? NONE],
        [
          t("Outcome"),
          (row) => badge(row.outcome === "rejected" ? "bad" : "", say("outcome", row.outcome)),
          (row) => say("outcome", row.outcome),
        ],
        [t("Changes"), (row) => row.changes.filter((it) => it.old || it.field !== "name").map(difference)],
        figure(t("Photos"), (row) => row.own.filter(isCounted).length),
        [
          t("Problem"),
          (row) => row.troubles.map((trouble) => html`<div>${trouble}</div>`),
          (row) => row.troubles.join(),
        ],
      ],
    })}
    ${unused_photos.length > 0 && html`<h3>${t("Photos that match nobody, or someone without consent")}</h3>${table(unused_photos, { name: t("Unused photos"), columns: [[t("File"), (name) => name]] })}`}
    ${
      report.missing.length > 0 &&
      html`<h3>${t("Missing from the roster")}</h3>${table(report.missing, {
        name: t("Missing from the roster"),
        columns: [
          [t("Name"), (person) => person.name],
          [t("Id"), (person) => person.id],
          [
            t("Outcome"),
            (person) => (person.ended ? badge("bad", t("Access ends")) : t("Still has access")),
            (person) => Number(person.ended),
          ],
        ],
      })}`
    }`;
}
