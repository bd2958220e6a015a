// Picks one or several things from a list that searches by name.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useLoad, useSettled } from "../lib/data.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { iconButton } from "./icons.js";
import { causeOf } from "./states.js";

const TYPING_PAUSE = 120;

/** @param {{source: Source, value: string, onRemove: () => void}} props */
function Chip({ source, value, onRemove }) {
  const label = useLoad(async () => source.describe?.(value), value).data ?? value;
  return html`<span class="chip"><bdi>${label}</bdi>${iconButton("close", t("Remove {name}", { name: label }), onRemove)}</span>`;
}

/**
 * Text that has not been turned into a choice makes the input invalid, so that no form passes over it.
 * @param {{field: Field & {source: Source}, chosen: string[], set: (values: string[]) => void, common: {id: string}}} props
 */
export function Picker({ field: { source, type, mayAdd, label }, chosen, set, common }) {
  const [text, setText] = useState("");
  const [isOpen, setOpen] = useState(false);
  const [active, setActive] = useState(0);
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  const wanted = text.trim();
  const searched = useSettled(wanted, TYPING_PAUSE);
  const found = useLoad(async () => (isOpen ? source.search(searched) : undefined), [isOpen, searched]);
  const known = searched === wanted ? found.data : undefined;
  const exact = known?.filter((each) =>
    [each.value, each.label].some((name) => name.toLowerCase() === wanted.toLowerCase()),
  );
  const added =
    mayAdd && wanted && exact?.length === 0 ? [{ value: wanted, label: t("Add “{name}”", { name: wanted }) }] : [];
  /** @type {Choice[]} */
  const choices = [...(known ?? []).filter(({ value }) => type === "pick" || !chosen.includes(value)), ...added];
  useLayoutEffect(() => input.current?.setCustomValidity(wanted && t("Choose from the list.")), [wanted]);
  useLayoutEffect(
    () => document.getElementById(`${common.id}-${active}`)?.scrollIntoView({ block: "nearest" }),
    [active],
  );

  /** @param {Choice | undefined} choice */
  const pick = (choice) => {
    if (!choice) return;
    setText("");
    setOpen(false);
    set(type === "picks" ? [...new Set([...chosen, choice.value])] : [choice.value]);
  };
  /** @param {KeyboardEvent} event */
  const onKeyDown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    if (step) {
      setActive(isOpen ? (active + step + choices.length) % choices.length || 0 : 0);
      setOpen(true);
    } else if (event.key === "Enter" && isOpen) pick(choices[active]);
    else if (event.key === "Escape" && isOpen) setOpen(false);
    else return;
    event.preventDefault();
  };
  /** @param {{currentTarget: HTMLInputElement}} event */
  const onInput = ({ currentTarget }) => {
    setText(currentTarget.value);
    setActive(0);
    setOpen(true);
  };
  const onBlur = () => (wanted && exact?.length === 1 ? pick(exact[0]) : setOpen(false));
  /** @param {Choice} choice @param {number} index */
  const option = (choice, index) =>
    html`<li id="${common.id}-${index}" role="option" aria-selected=${index === active} onClick=${() => pick(choice)}>
      <bdi>${choice.label}</bdi> <small>${choice.note}</small>
    </li>`;
  const isListed = isOpen && choices.length > 0;
  const status = found.error ? causeOf(found.error) : known ? t("Nothing matches.") : t("Loading…");
  return html`<div class="picker">
      ${chosen.map((value) => html`<${Chip} key=${value} source=${source} value=${value} onRemove=${() => set(chosen.filter((other) => other !== value))} />`)}
      <input ...${common} ref=${input} role="combobox" autocomplete="off" aria-autocomplete="list" aria-expanded=${isListed}
        aria-controls=${isListed ? `${common.id}-list` : undefined} aria-activedescendant=${isListed ? `${common.id}-${active}` : undefined}
        placeholder=${chosen.length ? "" : t("Search…")} value=${text} onInput=${onInput} onKeyDown=${onKeyDown} onClick=${() => setOpen(true)} onBlur=${onBlur} />
      ${isListed && html`<ul class="choices" id="${common.id}-list" role="listbox" tabindex="-1" aria-label=${label} onMouseDown=${(/** @type {Event} */ event) => event.preventDefault()}>${choices.map(option)}</ul>`}
      ${isOpen && !isListed && html`<p class="choices" role="status">${status}</p>`}
    </div>`;
}
