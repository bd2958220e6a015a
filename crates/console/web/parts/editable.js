// A list of zones, schedules or the like, in which each can be added, edited and deleted.
import { call, Refusal } from "../lib/api.js";
import { today } from "../lib/format.js";
import { t } from "../lib/language.js";
import { may } from "../lib/session.js";
import { confirmed, formButton } from "./dialog.js";
import { row, section } from "./states.js";
import { table } from "./table.js";

/** The days on which a change of rules applies. @returns {Field[]} */
export const effectiveDates = () => [
  { name: "from", label: t("The change applies from"), type: "date", hint: t("Today, if left empty") },
  { name: "until", label: t("The change applies until"), type: "date", hint: t("No end, if left empty") },
];

/**
 * `path` is the route of one record. `toBody` turns the edited fields into the request.
 * @template {{id?: string}} R @param {R[]} records @param {Record<string, string>} versions
 * @param {{name: string, path: "zones" | "schedules" | "calendars" | "shifts", add: string | false, empty: string,
 *   columns: Column<R>[], fields: Field[], folded?: Field[], blank?: Values, toForm?: (record: R) => Values,
 *   toBody?: (touched: Values) => Values, more?: (record: R) => Markup, builtIn?: string}} kind
 */
export function editable(
  records,
  versions,
  { name, path, add, empty, columns, fields, folded, blank, toForm, toBody, more, builtIn },
) {
  const [put, remove] = /** @type {const} */ ([`PUT /v1/${path}/{id}`, `DELETE /v1/${path}/{id}`]);
  /** @param {string} label @param {R} [record] */
  const editor = (label, record) =>
    formButton(label, {
      title: record?.id,
      look: record ? "" : "primary",
      fields: record ? fields : [{ name: "id", label: t("Id"), required: true }, ...fields],
      folded,
      initial: record ? { ...record, ...toForm?.(record) } : blank,
      onSubmit: (_all, { id = record?.id, from, until, ...touched }, confirm) => {
        if (!record && records.some((other) => other.id === id))
          throw new Refusal({ status: 409, code: "person_exists", detail: "", field: "id" });
        return call(put, {
          id,
          version: versions[id],
          query: { from: from ?? (!record && path === "shifts" ? today() : undefined), until, confirm },
          body: toBody?.(touched) ?? touched,
        });
      },
    });
  /** @param {R} record */
  const actions = (record) => {
    const id = String(record.id);
    return row(
      more?.(record),
      may(put) && id !== "always" && editor(t("Edit"), record),
      may(remove) &&
        id !== builtIn &&
        confirmed(t("Delete"), t("{id} will be deleted.", { id }), () => call(remove, { id })),
    );
  };
  const list = table(records, {
    name,
    empty,
    keyOf: (record) => String(record.id),
    columns: [[t("Id"), (record) => record.id], ...columns, (may(put) || !!more) && [t("Actions"), actions]],
  });
  return section(name, list, add && may(put) && editor(add));
}
