// Formats numbers and times. Times are in the node's time zone, not the browser's.
import { locale, t } from "./language.js";

export const NONE = "–";

/** @type {string | undefined} */
export let timeZone;

/** The Swedish locale formats dates as ISO 8601. */
const wallClock = () => new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium", timeZone });
let clock = wallClock();

/** Falls back to the browser's time zone if the name is unknown. @param {string | null | undefined} name */
export function setTimeZone(name) {
  timeZone = name ?? undefined;
  try {
    clock = wallClock();
  } catch {
    timeZone = undefined;
  }
}

/** @param {string | number | null | undefined} time */
export const dateTime = (time) => (time ? clock.format(new Date(time)) : NONE);

/** @param {string | number | null | undefined} time */
export const timeOfDay = (time) => (time ? dateTime(time).slice(11) : NONE);

/** With its date, unless that is today. @param {string | null | undefined} time */
export const recentTime = (time) =>
  dateTime(time).startsWith(today()) ? timeOfDay(time) : dateTime(time).slice(0, 16);

/** A day or a campus's time as it was written, or a moment on the node's clock. @param {string | null | undefined} moment */
export const asWritten = (moment) =>
  (/(Z|[+-]\d\d:\d\d)$/.test(moment ?? "") ? dateTime(moment) : (moment ?? NONE)).slice(0, 16).replace("T", " ");

/** @param {string} date @param {number} days */
export const addDays = (date, days) => new Date(Date.parse(date) + days * 86_400_000).toISOString().slice(0, 10);

/** Each day of a month such as 2027-01. @param {string} month */
export const datesOf = (month) =>
  Array.from({ length: 31 }, (_, day) => addDays(`${month}-01`, day)).filter((date) => date.startsWith(month));

/** The moment at which the node's clock shows this, so that it means the same on every campus. @param {string} clock */
export function instantOf(clock) {
  const wanted = Date.parse(`${clock.replace(" ", "T")}Z`);
  const offsetAt = (/** @type {number} */ time) => Date.parse(`${dateTime(time).replace(" ", "T")}Z`) - time;
  return new Date(wanted - offsetAt(wanted - offsetAt(wanted))).toISOString();
}

export const today = () => dateTime(Date.now()).slice(0, 10);

/** @param {number} value */
export const count = (value) => Math.round(value).toLocaleString(locale());

/** @param {number} value */
const short = (value) => (value >= 100 ? count(value) : String(Number(value.toPrecision(2))));

/** @param {number | null | undefined} value */
export const ms = (value) => (typeof value === "number" && Number.isFinite(value) ? `${short(value)} ms` : NONE);

/** @param {number | null | undefined} share */
export const percent = (share) =>
  typeof share === "number" && Number.isFinite(share) ? `${Number((share * 100).toFixed(1))}%` : NONE;

/** @param {number} value @param {string} unit */
export function metric(value, unit) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, value)) / 3));
  return `${short(value / 1000 ** power)} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

/** @param {number} value */
export const bytes = (value) => metric(value, "B");

/** @param {number | null | undefined} seconds */
export function span(seconds) {
  if (typeof seconds !== "number") return NONE;
  if (seconds < 120) return t("{n} s", { n: Math.round(seconds) });
  if (seconds < 7200) return t("{n} min", { n: Math.round(seconds / 60) });
  if (seconds < 172_800) return t("{n} h", { n: Math.round(seconds / 3600) });
  return t("{n} days", { n: Math.round(seconds / 86_400) });
}

/** @param {number} minutes */
export const hours = (minutes) =>
  `${minutes < 0 ? "−" : ""}${Math.floor(Math.abs(minutes) / 60)}:${String(Math.abs(minutes) % 60).padStart(2, "0")}`;

/** @param {readonly string[] | null | undefined} items */
export const list = (items) => items?.join(", ") || NONE;
