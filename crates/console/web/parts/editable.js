// A list of zones, schedules or the like, in which each can be added, edited and deleted.
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { confirmed, opener } from "./dialog.js";
import { form } from "./form.js";
import { table } from "./table.js";

/**
 * `put` and `remove` are false if the user's role lacks that permission.
 * @template {{id: string}} R @param {R[]} records @param {() => void} reload
 * @param {{name: string, add: string, empty: string, columns: Column<R>[], fields: Field[], blank?: Values,
 *   toForm?: (record: R) => Values, versionOf: (record: R) => string | undefined,
 *   put: false | ((id: string, body: Values, version: string | undefined) => Promise<unknown>),
 *   remove: false | ((id: string) => Promise<unknown>), warning: (id: string) => string}} kind
 */
export function editable(records, reload, kind) {
  const { name, add, empty, columns, fields, blank, toForm, versionOf, put, remove, warning } = kind;
  /** @param {R | undefined} record */
  const editor = (record) => (/** @type {() => void} */ close) =>
    form({
      fields: record ? fields : [{ name: "id", label: t("Id"), required: true }, ...fields],
      initial: record ? { ...record, ...toForm?.(record) } : blank,
      submit: t("Save"),
      onSubmit: async (_all, { id = record?.id, ...touched }) => {
        if (!record && records.some((other) => other.id === id)) throw new Error(t("That id is taken."));
        if (put) await put(id, touched, record && versionOf(record));
        close();
        reload();
      },
    });
  /** @type {Column<R>} */
  const actions = [
    t("Actions"),
    (record) => html`<div class="row">
      ${put && opener({ label: t("Edit"), title: record.id, body: editor(record) })}
      ${remove && confirmed(t("Delete"), warning(record.id), () => remove(record.id).then(reload))}
    </div>`,
  ];
  return html`${put && html`<div class="row">${opener({ label: add, look: "primary", body: editor(undefined) })}</div>`}
    ${table(records, {
      name,
      empty,
      keyOf: (record) => record.id,
      columns: [[t("Id"), (record) => record.id], ...columns, ...(put || remove ? [actions] : [])],
    })}`;
}
