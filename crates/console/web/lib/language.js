// Translation. The English text is the lookup key; tests/language.js checks that each has a Chinese translation.
import { chinese } from "./chinese.js";

const KEY = "menshen.language";

let isChinese = (globalThis.localStorage?.getItem(KEY) ?? globalThis.navigator?.language ?? "").startsWith("zh");

export const locale = () => (isChinese ? "zh-CN" : "en-GB");

export function switchLanguage() {
  isChinese = !isChinese;
  localStorage.setItem(KEY, locale());
}

/** @param {string} english @param {Record<string, string | number>} values */
export function t(english, values = {}) {
  const text = isChinese && Object.hasOwn(chinese, english) ? String(chinese[english]) : english;
  return text.replace(/\{(\w+)\}/g, (whole, name) => String(values[name] ?? whole));
}
