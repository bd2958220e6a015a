// Turns what was typed into a field into the node's value, or says what is wrong with it.
import { splitItems } from "./items.js";
import { t } from "./language.js";

export class FieldError extends Error {}

const LISTS = ["list", "lines", "checks", "picks", "cards"];

/** Takes a day with its year first, however it is punctuated, and perhaps a time. @param {string} text */
function moment(text) {
  if (/^\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)$/.test(text)) return text;
  const [, year, ...parts] =
    /^(\d{4})[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)日?(?:[T ]+(\d\d?):(\d\d)(?::(\d\d))?)?$/.exec(text) ?? [];
  const [month, day, ...time] = parts.filter(Boolean).map((part) => part.padStart(2, "0"));
  const written = [`${year}-${month}-${day}`, time.join(":")].filter(Boolean).join("T");
  const parsed = new Date(time.length ? `${written}Z` : written).toJSON();
  if (!year || !parsed?.startsWith(written)) throw new FieldError(t("Write it like 2027-03-01, or 2027-03-01 09:00."));
  return written;
}

/** `068,55881` is one card, so a comma separates two only before a space. @param {string} text */
function cards(text) {
  const all = text
    .split(/,\s+|[;、\n]/)
    .map((card) => card.trim().replace(/,$/, ""))
    .filter(Boolean);
  const wrong = all.find((card) => !/^([\w:-]{1,64}|\d+,\d+)$/.test(card));
  if (wrong)
    throw new FieldError(
      t("“{card}” is no card number. Leave out spaces, and put a semicolon between cards.", { card: wrong }),
    );
  return all;
}

/** @param {Field} field @param {string} text */
function number({ type, min = 0, max = Number.MAX_SAFE_INTEGER }, text) {
  const value = Number(type === "whole" ? text.replace(/[, ](?=\d{3}\b)/g, "") : text);
  if (value >= min && value <= max && (type !== "whole" || Number.isInteger(value))) return value;
  if (max === Number.MAX_SAFE_INTEGER) throw new FieldError(t("Give a whole number of at least {min}.", { min }));
  throw new FieldError(
    type === "whole"
      ? t("Give a whole number from {min} to {max}.", { min, max })
      : t("Give a number from {min} to {max}.", { min, max }),
  );
}

/** @param {Field} field @param {string} text Trimmed, and not empty. */
function fromText(field, text) {
  /** @type {Record<string, () => unknown>} */
  const readers = {
    list: () => splitItems(text),
    lines: () =>
      text
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean),
    cards: () => cards(text.replaceAll("，", ", ").normalize("NFKC")),
    moment: () => moment(text.normalize("NFKC")),
    whole: () => number(field, text.normalize("NFKC")),
    fraction: () => number(field, text.normalize("NFKC")),
  };
  return readers[field.type ?? ""]?.() ?? text;
}

/** An empty field gives null, or an empty list. @param {Field} field @param {Values[string]} typed */
export function parse(field, typed) {
  const given = typeof typed === "string" ? (typed.trim() ? fromText(field, typed.trim()) : null) : typed;
  if (field.required && (given === null || given === undefined || given === false || given.length === 0)) {
    throw new FieldError(field.type === "checkbox" ? t("Tick this to go on.") : t("This is needed."));
  }
  if (field.type === "checkbox") return !!given;
  return given ?? (LISTS.includes(field.type ?? "") ? [] : (field.empty ?? null));
}
