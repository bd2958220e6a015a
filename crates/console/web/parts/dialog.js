// Dialogs and action buttons.
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction } from "../lib/data.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { form } from "./form.js";
import { iconButton } from "./icons.js";
import { Failure } from "./states.js";

/**
 * A modal dialog. The browser traps focus inside it, starting on Close.
 * @param {{title: string, onClose: () => void, children: Markup}} props
 */
export function Dialog({ title, onClose, children }) {
  const [element, id] = [useRef(/** @type {HTMLDialogElement | null} */ (null)), useId()];
  useLayoutEffect(() => {
    const dialog = element.current;
    dialog?.showModal();
    return () => dialog?.close();
  }, [element]);
  return html`<dialog ref=${element} aria-labelledby=${id} onClose=${onClose}>
    <div class="heading"><h2 id=${id}>${title}</h2>${iconButton("close", t("Close"), onClose)}</div>
    ${children}
  </dialog>`;
}

/**
 * The dialog keeps what it was opened with, so that a form is saved against the version that its user saw. One that
 * `isLive` follows the data instead.
 * @typedef {{label: string, title?: string, look?: string, isLive?: boolean, body: (close: () => void) => Markup}} DialogButtonProps
 * @param {DialogButtonProps} props
 */
function DialogButton({ label, title = label, look, isLive, body }) {
  const [opened, setOpened] = useState(/** @type {{body: typeof body} | undefined} */ (undefined));
  const close = () => setOpened(undefined);
  return html`<button type="button" class=${look} aria-haspopup="dialog" onClick=${() => setOpened({ body })}>${label}</button>
    ${opened && html`<${Dialog} title=${title} onClose=${close}>${(isLive ? body : opened.body)(close)}<//>`}`;
}

/** A button that opens a dialog. @param {DialogButtonProps} props */
export const dialogButton = (props) => html`<${DialogButton} key=${props.label} ...${props} />`;

/**
 * A button that opens a form, which closes when it is done unless it has an answer to show.
 * @template T
 * @param {string} label
 * @param {Omit<import("./form.js").FormProps<T>, "submit"> & {submit?: string, title?: string, look?: string, intro?: Markup}} props
 */
export const formButton = (label, { title, look, intro, onSubmit, ...props }) =>
  dialogButton({
    label,
    title,
    look,
    body: (close) =>
      html`${intro && html`<p>${intro}</p>`}${form({
        submit: t("Save"),
        ...props,
        onSubmit: async (...values) => {
          const result = await onSubmit(...values);
          if (!props.answer) close();
          return result;
        },
      })}`,
  });

/**
 * A button that says what it will do, and asks first.
 * @param {string} label @param {string} intro @param {(values: Values) => unknown} onSubmit @param {Field[]} fields
 */
export const confirmed = (label, intro, onSubmit, fields = []) =>
  formButton(label, { look: "risky", intro, fields, submit: label, isDangerous: true, onSubmit });

/** @param {{label: string, act: () => unknown, look?: string}} props */
function Action({ label, act, look }) {
  const action = useAction();
  return html`<button type="button" class=${look} aria-busy=${!!action.isBusy} onClick=${() => action.run(act)}>${label}</button>
    <${Failure} error=${action.error} />`;
}

/** A button that acts without confirmation. @param {string} label @param {() => unknown} act @param {string} [look] */
export const action = (label, act, look) => html`<${Action} key=${label} label=${label} act=${act} look=${look} />`;

/** @param {{value: string}} props */
function Secret({ value }) {
  const [isCopied, setCopied] = useState(false);
  return html`<div class="notice good">
    <p>${t("Copy it now: it is shown only once.")}</p>
    <p><code class="secret">${value}</code></p>
    ${navigator.clipboard && action(isCopied ? t("Copied") : t("Copy"), () => navigator.clipboard.writeText(value).then(() => setCopied(true)))}
  </div>`;
}

/** A new token or key. @param {string | null | undefined} value */
export const secret = (value) => html`<${Secret} value=${value} />`;
