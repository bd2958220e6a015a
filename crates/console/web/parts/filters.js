// A view's filters. Each applies as it is set and lives in the URL, so what is shown, exported and bookmarked agrees.
import { useEffect, useState } from "preact/hooks";
import { refresh } from "../lib/api.js";
import { useSettled } from "../lib/data.js";
import { addDays, today } from "../lib/format.js";
import { html } from "../lib/html.js";
import { locale, t } from "../lib/language.js";
import { narrow } from "../lib/place.js";
import { choices } from "../lib/words.js";
import { Input, select } from "./input.js";

const TYPING_PAUSE = 200;
const MONTHS_BACK = 72;

/** @param {{field: Field, value: string | undefined}} props */
function TextFilter({ field, value = "" }) {
  const [text, setText] = useState(value);
  const settled = useSettled(text, TYPING_PAUSE);
  useEffect(() => void (settled.trim() !== value && narrow({ [field.name]: settled.trim() })), [settled]);
  useEffect(() => void (value !== settled.trim() && setText(value)), [value]);
  return html`<${Input} field=${field} value=${text} set=${setText} />`;
}

/** Enter reads everything again. @param {Field[]} fields @param {Values} query @param {Markup} [actions] */
export function filters(fields, query, actions) {
  const control = (/** @type {Field} */ field) => {
    const set = (/** @type {string | boolean} */ value) => narrow({ [field.name]: value || null });
    return html`<${field.type === "search" ? TextFilter : Input} key=${field.name} field=${field} value=${query[field.name]} set=${set} />`;
  };
  /** @param {KeyboardEvent} event */
  const onKeyDown = (event) => {
    if (event.key === "Enter" && event.target instanceof HTMLInputElement && !event.defaultPrevented) refresh();
  };
  return html`<div class="toolbar"><div class="filters" role="search" onKeyDown=${onKeyDown}>${fields.map(control)}</div><div class="row">${actions}</div></div>`;
}

export const periodField = () => select("since", t("Period"), choices("period"));

/** @param {Record<string, string>} query */
export const monthOf = ({ month = "" }) => (/^\d{4}-(0[1-9]|1[0-2])$/.test(month) ? month : today().slice(0, 7));

/** A list, since Firefox and Safari have no control for a month. @param {number} ahead How many future months it has. */
export function monthField(ahead) {
  const name = new Intl.DateTimeFormat(locale(), { year: "numeric", month: "long", timeZone: "UTC" });
  /** @type {[string, string][]} */
  const months = Array.from({ length: MONTHS_BACK + ahead }, (_, index) => {
    const day = addDays(`${today().slice(0, 7)}-15`, Math.round((ahead - index) * 30.44));
    return [day.slice(0, 7), name.format(new Date(day))];
  });
  return select("month", t("Month"), months);
}
