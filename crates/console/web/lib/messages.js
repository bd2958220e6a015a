// Translates the node's errors, notices and findings, which arrive in English. Each is matched to the format string
// that made it; tests/language.js checks the catalogue against the node's source.
import { chineseFragments, chineseMessages } from "./chinese-messages.js";
import { locale } from "./language.js";

/** Where the node names a flag of the command line, and the console has a control for it. */
const IN_THE_CONSOLE = {
  "{}; for someone else who looks so, add ?twin=true, or use `people add --twin`":
    "{}; for someone else who looks so, tick the box for a look-alike on their page",
  "{} was not closed: {}; wait, or close it with --force, and what comes later is an adjustment":
    "{} was not closed: {}; wait, or close it anyway, and what comes later is an adjustment",
  "{}; save it as xlsx or CSV UTF-8, or name its encoding, as in --encoding gbk": "{}; choose its encoding",
  'the roster has no row with the headings id and name (or 工号 and 姓名) near its top; for other headings, say which is which, as in --column "Badge=id"':
    "say which columns hold the id and the name",
  'the headings in {} and {} mean the same; leave one out with --column "HEADING=ignore"':
    "the headings in {} and {} mean the same; ignore one of them",
  "{} are missing, so the file may be cut short, and nobody's access was ended; if they have all left, add --most-missing {}":
    "{} are missing, so the file may be cut short, and nobody's access was ended; if they have all left, allow {} to end",
  "no gate of campus {} counts attendance; use `menshen gates set ID --counts-attendance`":
    "no gate of campus {} counts attendance; set that under Gates and rules",
};

/** The most specific first. @param {Record<string, string>} catalogue */
function compile(catalogue) {
  const entries = Object.entries(catalogue).toSorted(
    ([a], [b]) => b.replaceAll("{}", "").length - a.replaceAll("{}", "").length,
  );
  return entries.map(([english, translation]) => {
    const literals = english.split("{}").map((part) => part.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
    return { pattern: new RegExp(`^${literals.join("(.*?)")}$`, "s"), translation };
  });
}

const CATALOGUES = { "en-GB": compile(IN_THE_CONSOLE), "zh-CN": compile({ ...chineseFragments, ...chineseMessages }) };
/** Matching takes more than linear time. */
const MAX_LENGTH = 1000;

/** A blank is `{}` for the next argument, or `{2}` for the second. @param {string} text @param {"en-GB" | "zh-CN"} language @returns {string} */
export function translate(text, language) {
  for (const { pattern, translation } of text.length > MAX_LENGTH ? [] : CATALOGUES[language]) {
    const found = pattern.exec(text);
    let next = 0;
    if (found)
      return translation.replace(/\{(\d?)\}/g, (_, place) => translate(found[Number(place) || ++next] ?? "", language));
  }
  return text;
}

/** What the node said, for a person. @param {string | null | undefined} text */
export function message(text) {
  const cause = (text ?? "").replace(
    /^the JSON body is wrong: (?:[\w.[\]]+: )?(.*?)(?: at line \d+ column \d+)?$/s,
    "$1",
  );
  return translate(cause, locale());
}
