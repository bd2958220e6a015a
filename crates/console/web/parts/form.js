// The form layer: it checks each field, puts every error beside its field, and drops an answer when its question changes.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { isRefusal, Refusal } from "../lib/api.js";
import { useAction } from "../lib/data.js";
import { FieldError, parse } from "../lib/fields.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import { Input } from "./input.js";
import { causeOf, Failure, notice } from "./states.js";
import { table } from "./table.js";

/** Past days that a change would alter. @param {Api["Alteration"][]} days */
export const alterations = (days) =>
  table(days, {
    name: t("Past days that change"),
    columns: [
      [t("Person"), (day) => day.name],
      [t("Date"), (day) => day.date],
      [t("Was"), (day) => message(day.was)],
      [t("Becomes"), (day) => message(day.becomes)],
    ],
  });

/**
 * Returns each field's value, and the errors of those that have none.
 * @param {Field[]} fields @param {Values} values @param {HTMLFormElement | null} element
 */
function check(fields, values, element) {
  /** @type {[Values, Record<string, string>]} */
  const [read, errors] = [{}, {}];
  for (const field of fields) {
    const control = element?.elements.namedItem(field.name);
    try {
      if (control instanceof HTMLInputElement && !control.validity.valid) {
        throw new FieldError(control.validity.customError ? control.validationMessage : t("This is not complete."));
      }
      read[field.name] = parse(field, values[field.name]);
    } catch (error) {
      errors[field.name] = causeOf(error);
    }
  }
  return { read, errors };
}

/**
 * `onSubmit` gets all the fields, and the edited ones; sending only those preserves others' concurrent changes. Its
 * third argument is true once the user has agreed to alter past days. `answer` shows what it returned, and with
 * `isFinal` takes the form's place, so that no edit loses a secret that is shown once.
 * @template T
 * @typedef {{fields: Field[], initial?: Values, submit: string, isDangerous?: boolean, isFinal?: boolean,
 *   onSubmit: (all: Values, touched: Values, confirm?: true) => T | Promise<T>, answer?: (result: T) => Markup,
 *   onEdit?: (values: Values) => void, below?: (values: Values) => Markup, folded?: Field[]}} FormProps
 */

/** @template T @param {FormProps<T>} props */
function Form({ fields, folded = [], initial = {}, submit, isDangerous, isFinal, onSubmit, answer, onEdit, below }) {
  const [typed, setTyped] = useState(/** @type {Values} */ ({}));
  // A card reader types its number and Enter before anything is drawn.
  const latest = useRef(typed);
  const [mistakes, setMistakes] = useState(/** @type {Record<string, string>} */ ({}));
  const [done, setDone] = useState(/** @type {{result: T, typed: Values} | undefined} */ (undefined));
  const [element, action] = [useRef(/** @type {HTMLFormElement | null} */ (null)), useAction()];
  const [values, all, { error }] = [{ ...initial, ...typed }, [...fields, ...folded], action];
  const blamed = all.find(({ name }) => error instanceof Refusal && error.field === name);
  const errors = { ...mistakes, ...(blamed && { [blamed.name]: causeOf(error) }) };
  const [tries, setTries] = useState(0);
  useLayoutEffect(() => {
    const wrong = /** @type {HTMLElement | null | undefined} */ (
      element.current?.querySelector('[aria-invalid="true"]')
    );
    wrong?.closest("details")?.setAttribute("open", "");
    wrong?.focus();
  }, [tries, error]);

  /** @param {true} [confirm] */
  const send = (confirm) => {
    const typed = latest.current;
    const { read, errors } = check(all, { ...initial, ...typed }, element.current);
    setMistakes(errors);
    setDone(undefined);
    setTries(tries + 1);
    if (Object.keys(errors).length) return;
    const touched = Object.fromEntries(Object.entries(read).filter(([name]) => name in typed));
    action.run(async () => setDone({ result: await onSubmit(read, touched, confirm), typed }));
  };
  /** @param {Event} event */
  const onFormSubmit = (event) => {
    event.preventDefault();
    event.stopPropagation();
    send();
  };
  const input = (/** @type {Field} */ field) => {
    const set = (/** @type {unknown} */ value) => {
      action.clear();
      setMistakes({ ...mistakes, [field.name]: "" });
      latest.current = { ...latest.current, [field.name]: value };
      setTyped(latest.current);
      onEdit?.({ ...values, [field.name]: value });
    };
    return html`<${Input} key=${field.name} field=${field} value=${values[field.name]} set=${set} error=${errors[field.name]} />`;
  };
  const failure = isRefusal(error, "alters_the_past")
    ? html`<div role="alert">${notice("warn", t("This would alter past days, so nothing was changed."))}</div>${alterations(error.days ?? [])}
        <button type="button" class="danger" onClick=${() => send(true)}>${t("Change these days too")}</button>`
    : html`<${Failure} error=${!blamed && error} />`;
  if (isFinal && done) return html`<div class="answer" role="status">${answer?.(done.result)}</div>`;
  return html`<form class="stacked" novalidate ref=${element} onSubmit=${onFormSubmit}>
      <div class="fields">${fields.map(input)}</div>
      ${folded.length > 0 && html`<details><summary>${t("More settings")}</summary><div class="fields">${folded.map(input)}</div></details>`}
      ${below?.(values)}
      <div class="row"><button type="submit" class=${isDangerous ? "danger" : "primary"} aria-busy=${!!action.isBusy}>${submit}</button></div>
      ${failure}
    </form>
    ${answer && html`<div class="answer" aria-live="polite">${done?.typed === typed && answer(done.result)}</div>`}`;
}

/** The form resets when `key` changes. @template T @param {FormProps<T>} props @param {unknown} [key] */
export const form = (props, key) => html`<${Form} key=${JSON.stringify(key)} ...${props} />`;
