// A table of requests, in which each row opens its waterfall.
import { useState } from "preact/hooks";
import { ms, NONE, recentTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { say } from "../lib/words.js";
import { Dialog } from "./dialog.js";
import { badge } from "./states.js";
import { figure, table } from "./table.js";
import { outcomeOf, traceDetails } from "./waterfall.js";

/** @param {Api["Trace"]} trace */
const toneOf = ({ status, error }) => (Number(status) >= 500 || error ? "bad" : Number(status) >= 400 ? "warn" : "");

/** @param {{traces: Api["Trace"][], name: string, empty: string}} props */
export function Traces({ traces, name, empty }) {
  const [opened, open] = useState(/** @type {Api["Trace"] | undefined} */ (undefined));
  const time = (/** @type {Api["Trace"]} */ trace) =>
    html`<button type="button" class="link time" aria-haspopup="dialog" onClick=${() => open(trace)}>${recentTime(trace.started_at)}</button>`;
  return html`${table(traces, {
    name,
    empty,
    columns: [
      [t("Time"), time, (trace) => trace.started_at],
      [t("Request"), (trace) => trace.gate ?? `${trace.method} ${trace.host}${trace.path}`],
      [t("Outcome"), (trace) => badge(toneOf(trace), outcomeOf(trace)), outcomeOf],
      [t("Origin"), (trace) => trace.origin ?? NONE],
      figure(t("Took"), (trace) => trace.latency_ms, ms),
      [t("Slowest"), (trace) => (trace.slowest ? say("stage", trace.slowest) : NONE)],
    ],
  })}${opened && html`<${Dialog} title=${t("Request")} onClose=${() => open(undefined)}>${traceDetails(opened)}<//>`}`;
}
