// Dialogs and action buttons.
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { form } from "./form.js";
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
    <div class="row spread"><h2 id=${id}>${title}</h2><button type="button" onClick=${onClose}>${t("Close")}</button></div>
    ${children}
  </dialog>`;
}

/** @typedef {{label: string, title?: string, look?: string, body: (close: () => void) => Markup}} OpenerProps */

/** @param {OpenerProps} props */
function Opener({ label, title = label, look, body }) {
  const [isOpen, setOpen] = useState(false);
  const close = () => setOpen(false);
  return html`<button type="button" class=${look} aria-haspopup="dialog" onClick=${() => setOpen(true)}>${label}</button>
    ${isOpen && html`<${Dialog} title=${title} onClose=${close}>${body(close)}<//>`}`;
}

/** A button that opens a dialog. @param {OpenerProps} props */
export const opener = (props) => html`<${Opener} key=${props.label} ...${props} />`;

/**
 * A button that asks for confirmation.
 * @param {string} label @param {string} question @param {(values: Values) => Promise<unknown>} act @param {Field[]} fields
 */
export const confirmed = (label, question, act, fields = []) =>
  opener({
    label,
    look: "risky",
    body: (close) =>
      html`<p>${question}</p>${form({ fields, submit: label, isDangerous: true, onSubmit: (values) => act(values).then(close) })}`,
  });

/** @param {{label: string, act: () => unknown, look?: string}} props */
function Action({ label, act, look }) {
  const action = useAction();
  return html`<button type="button" class=${look} aria-busy=${!!action.isBusy} onClick=${() => action.run(act)}>${label}</button>
    <${Failure} error=${action.error} />`;
}

/** A button that acts without confirmation. @param {string} label @param {() => unknown} act @param {string} [look] */
export const action = (label, act, look) => html`<${Action} label=${label} act=${act} look=${look} />`;
