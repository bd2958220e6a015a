// Builds forms from a list of fields.
import { useId, useState } from "preact/hooks";
import { useAction } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { joinItems, splitItems } from "../lib/items.js";
import { t } from "../lib/language.js";
import { Failure } from "./states.js";

/** @param {{field: Field, value: Values[string], set: (value: Values[string]) => void}} props */
export function Input({ field, value, set }) {
  const { label, type = "text", options = [], hint, required, accept } = field;
  const id = useId();
  const common = { id, required, "aria-describedby": hint && `${id}-hint` };
  const help = hint && html`<small id="${id}-hint">${hint}</small>`;
  /** @param {(input: HTMLInputElement) => unknown} read */
  const on = (read) => (/** @type {{currentTarget: HTMLInputElement}} */ event) => set(read(event.currentTarget));
  const onInput = on((input) => input.value);
  if (type === "checkbox") {
    return html`<div class="field wide">
      <label class="check"><input type="checkbox" ...${common} checked=${!!value} onChange=${on((box) => box.checked)} />${label}</label>${help}
    </div>`;
  }
  if (type === "checks") {
    /** @type {string[]} */
    const chosen = value ?? [];
    const box = (/** @type {[string, string]} */ [code, text]) => {
      const toggle = on((input) => (input.checked ? [...chosen, code] : chosen.filter((other) => other !== code)));
      return html`<label class="check"><input type="checkbox" checked=${chosen.includes(code)} onChange=${toggle} />${text}</label>`;
    };
    return html`<fieldset class="field wide"><legend>${label}</legend><div class="row">${options.map(box)}</div>${help}</fieldset>`;
  }
  const text =
    Array.isArray(value) && type !== "folder"
      ? type === "lines"
        ? value.join("\n")
        : joinItems(value)
      : (value ?? "");
  /** @type {Record<string, () => Markup>} */
  const controls = {
    select: () =>
      html`<select ...${common} value=${text} onInput=${onInput}>${options.map(([code, name]) => html`<option value=${code}>${name}</option>`)}</select>`,
    lines: () => html`<textarea ...${common} rows="3" value=${text} onInput=${onInput} />`,
    list: () => html`<input ...${common} value=${text} onInput=${onInput} />`,
    file: () => html`<input ...${common} type="file" accept=${accept} onChange=${on((input) => input.files?.[0])} />`,
    folder: () =>
      html`<input ...${common} type="file" webkitdirectory onChange=${on((input) => [...(input.files ?? [])])} />`,
  };
  const step = type === "number" ? "any" : undefined;
  const plain = () =>
    html`<input ...${common} type=${type} step=${step} autocomplete="off" value=${text} onInput=${onInput} />`;
  return html`<div class="field"><label for=${id}>${label}</label>${(controls[type] ?? plain)()}${help}</div>`;
}

/**
 * Converts an input's value for the API. An empty input becomes null.
 * @param {Field} field @param {Values[string]} value
 */
function parse({ type }, value) {
  if (type === "checkbox") return !!value;
  if (typeof value !== "string") return value ?? (type === "list" || type === "lines" || type === "checks" ? [] : null);
  if (type === "list") return splitItems(value);
  if (type === "lines")
    return value
      .split("\n")
      .map((item) => item.trim())
      .filter(Boolean);
  if (!value.trim()) return null;
  return type === "number" ? Number(value) : value.trim();
}

/**
 * `onSubmit` gets all the fields, and the edited ones. Sending only the latter preserves others' concurrent changes.
 * @typedef {{fields: Field[], initial?: Values, submit: string, done?: string, isInline?: boolean, isDangerous?: boolean,
 *   onSubmit: (all: Values, touched: Values) => unknown, onEdit?: () => void, below?: (typed: Values) => Markup}} FormProps
 * @param {FormProps} props
 */
function Form({ fields, initial = {}, submit, done, isInline, isDangerous, onSubmit, onEdit, below }) {
  const [typed, setTyped] = useState(/** @type {Values} */ ({}));
  const [isDone, setDone] = useState(false);
  const action = useAction();
  const values = { ...initial, ...typed };
  /** @param {Field[]} some */
  const read = (some) => Object.fromEntries(some.map((field) => [field.name, parse(field, values[field.name])]));
  /** @param {Event} event */
  const send = (event) => {
    event.preventDefault();
    setDone(false);
    action.run(async () => {
      await onSubmit(read(fields), read(fields.filter((field) => field.name in typed)));
      setDone(true);
    });
  };
  const input = (/** @type {Field} */ field) => {
    const set = (/** @type {unknown} */ value) => {
      setDone(false);
      onEdit?.();
      setTyped((last) => ({ ...last, [field.name]: value }));
    };
    return html`<${Input} key=${field.name} field=${field} value=${values[field.name]} set=${set} />`;
  };
  return html`<form class=${isInline ? "inline" : "stacked"} onSubmit=${send}>
    <div class="fields">${fields.map(input)}</div>
    ${below?.(values)}
    <div class="row">
      <button type="submit" class=${isDangerous ? "danger" : "primary"} aria-busy=${!!action.isBusy}>${submit}</button>
      ${done && html`<span role="status" class="good">${isDone && done}</span>`}
    </div>
    <${Failure} error=${action.error} />
  </form>`;
}

/** The form resets when `key` changes. @param {FormProps} props @param {unknown} [key] */
export const form = (props, key) => html`<${Form} key=${JSON.stringify(key)} ...${props} />`;

/** @param {{id: string}[] | undefined} records @returns {[string, string][]} */
export const ids = (records = []) => records.map(({ id }) => [id, id]);

/** @param {[string, string][]} options @returns {[string, string][]} */
export const orAll = (options) => [["", t("All")], ...options];

/** @param {[string, string][]} options @returns {[string, string][]} */
export const orNone = (options) => [["", t("None")], ...options];
