// Finds the sentences that the node can send to the console, in its source.
import { readdirSync, readFileSync, statSync } from "node:fs";

const SOURCES = `
  access/src admin/src attendance/src gate-admin/src people/src spreadsheet/src text/src/dates.rs keys/src
  delivery/src/status.rs diagnostics/src/doctor diagnostics/src/period.rs gate-server/src/auth/mod.rs
  gate-server/src/device_api/monitor.rs store/src/error.rs store/src/problem.rs store/src/retention.rs
  recognition/src/enrolment.rs recognition/src/model_handle.rs ../models/src/picture/error.rs`;
/** Comments, characters and strings, so that a quote in one is not taken for the start of another. */
const TOKEN = /\/\/.*|'(?:\\.|[^'\\])'|r#"[\s\S]*?"#|"((?:\\[\s\S]|[^"\\])*)"/g;
/** Strings that follow these are for logs and for the API's description. */
const INTERNAL = /(tracing::\w+!\([^;]*|(description|reason|title) = |\.description\(|expect\()\s*$/;

/** SQL, a security policy, the words that a spreadsheet may use, and examples in the API's description. */
const NOT_A_MESSAGE =
  /\b(SELECT|INSERT|UPDATE)\b|-src '|^[a-z0-9 ]+[\p{sc=Han} ]+$(?<=\p{sc=Han})|^(employeeid|mon tue|yyyy|working day|non work|no work|half day|A day \(|A WHATWG|Template of)/u;

const crates = new URL("../../", import.meta.url);

function files(name) {
  const place = new URL(name, crates);
  if (statSync(place).isFile()) return [place];
  const inside = readdirSync(place, { recursive: true }).filter((it) => /(?<!tests?|testing)\.rs$/.test(it));
  return inside.map((it) => new URL(`${name}/${it}`, crates));
}

/** Each format argument becomes `{}`. */
function sentences(file) {
  const [source] = readFileSync(file, "utf8").split(/^#\[cfg\(test\)\]\nmod \w+ \{/m);
  return [...source.matchAll(TOKEN)]
    .filter((found) => found[1] && !INTERNAL.test(source.slice(Math.max(0, found.index - 80), found.index)))
    .map((found) => found[1].replace(/\\\n\s*/g, "").replace(/\\(["\\])/g, "$1"))
    .map((text) => text.replace(/\{[^{}]*\}/g, "{}"))
    .filter((text) => /[a-z]{2,},? (\{\} )?[a-z]+\b/.test(text) && !NOT_A_MESSAGE.test(text));
}

export const nodeMessages = () => [...new Set(SOURCES.trim().split(/\s+/).flatMap(files).flatMap(sentences))];
