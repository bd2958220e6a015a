// One labelled control, with its hint and its error.
import { useId } from "preact/hooks";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { joinItems } from "../lib/items.js";
import { t } from "../lib/language.js";
import { Picker } from "./picker.js";

/** Types that are plain text to the browser, so that `lib/fields.js` reads them. */
const AS_TEXT = { list: "text", cards: "text", moment: "text", whole: "numeric", fraction: "decimal" };

/** @param {string} type @param {Values[string]} value */
function textOf(type, value) {
  if (!Array.isArray(value)) return value ?? "";
  return type === "list" ? joinItems(value) : value.join(type === "cards" ? "; " : "\n");
}

/** @param {{field: Field, value: Values[string], set: (value: Values[string]) => void, error?: string}} props */
export function Input({ field, value, set, error }) {
  const { name, label, type = "text", options = [], hint, required, accept } = field;
  const id = useId();
  const described = [hint && `${id}-hint`, error && `${id}-error`].filter(Boolean).join(" ") || undefined;
  const common = { id, name, "aria-required": required, "aria-invalid": !!error, "aria-describedby": described };
  const help = html`${hint && html`<small id="${id}-hint">${hint}</small>`}${error && html`<small id="${id}-error" class="error" role="alert">${error}</small>`}`;
  /** @param {(input: HTMLInputElement) => unknown} read */
  const on = (read) => (/** @type {{currentTarget: HTMLInputElement}} */ event) => set(read(event.currentTarget));
  const onInput = on((input) => input.value);
  /** @type {string[]} */
  const chosen = [value ?? []].flat().filter(Boolean);
  if (type === "checkbox") {
    return html`<div class="field wide">
      <label class="check"><input type="checkbox" ...${common} checked=${!!value} onChange=${on((box) => box.checked)} />${label}</label>${help}
    </div>`;
  }
  if (type === "checks") {
    const box = (/** @type {[string, string]} */ [code, text]) => {
      const toggle = on((input) => (input.checked ? [...chosen, code] : chosen.filter((other) => other !== code)));
      return html`<label class="check"><input type="checkbox" checked=${chosen.includes(code)} onChange=${toggle} />${text}</label>`;
    };
    return html`<fieldset class="field wide"><legend>${label}</legend><div class="row">${options.map(box)}</div>${help}</fieldset>`;
  }
  const text = textOf(type, value);
  /** The input is emptied, so that choosing the same file again reads it again. @param {string} shown */
  const files = (shown) => {
    const take = on((input) => {
      const all = [...(input.files ?? [])];
      input.value = "";
      return type === "folder" ? all : all[0];
    });
    return html`<div class="file"><input ...${common} type="file" accept=${accept} webkitdirectory=${type === "folder"} onChange=${take} />
      <span class="button" aria-hidden="true">${t("Choose…")}</span><bdi role="status">${shown}</bdi></div>`;
  };
  /** @param {(values: string[]) => void} choose */
  const picker = (choose) => html`<${Picker} field=${field} chosen=${chosen} set=${choose} common=${common} />`;
  /** @type {Record<string, () => Markup>} */
  const controls = {
    select: () =>
      html`<select ...${common} value=${text} onInput=${onInput}>${options.map(([code, title]) => html`<option value=${code}>${title}</option>`)}</select>`,
    lines: () => html`<textarea ...${common} rows="3" value=${text} onInput=${onInput} />`,
    pick: () => picker(([one = ""]) => set(one)),
    picks: () => picker(set),
    file: () => files(value?.name ?? ""),
    folder: () => files(value ? t("Files: {n}", { n: count(value.length) }) : ""),
  };
  const mode = /** @type {Record<string, string>} */ (AS_TEXT)[type];
  const plain = () =>
    html`<input ...${common} type=${mode ? "text" : type} inputmode=${mode} autocomplete="off" value=${text} onInput=${onInput} />`;
  return html`<div class="field"><label for=${id}>${label}</label>${(controls[type] ?? plain)()}${help}</div>`;
}

/** @param {string} name @param {string} label @param {Source} source @param {Partial<Field>} [more] @returns {Field} */
export const pick = (name, label, source, more) => ({ name, label, type: "pick", source, ...more });

/** @param {string} name @param {string} label @param {[string, string][]} options @returns {Field} */
export const select = (name, label, options) => ({ name, label, type: "select", options });

/** @param {string} name @param {string} label @param {string} [hint] @returns {Field} */
export const checkbox = (name, label, hint) => ({ name, label, type: "checkbox", hint });

/** @param {[string, string][]} options @returns {[string, string][]} */
export const orAll = (options) => [["", t("All")], ...options];

/** @param {[string, string][]} options @returns {[string, string][]} */
export const orNone = (options) => [["", t("None")], ...options];
