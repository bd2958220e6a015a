// A waterfall chart of one request's stages.
import { call, orNull } from "../lib/api.js";
import { ms, percent } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { say } from "../lib/words.js";
import { badge, Empty, loaded } from "./states.js";

/** @param {Api["Trace"]} trace */
export function waterfall({ stages, slowest, latency_ms, protocol, round_trip_ms }) {
  const first = Math.min(0, ...stages.map((stage) => stage.start_ms));
  const total = Math.max(latency_ms, ...stages.map((stage) => stage.start_ms + stage.duration_ms)) - first || 1;
  const line = (/** @type {Api["StageTime"]} */ { name, start_ms, duration_ms }) => {
    const place = { marginLeft: percent((start_ms - first) / total), width: percent(duration_ms / total) };
    return html`<tr class=${name === slowest ? "slowest" : undefined}>
      <th scope="row">${say("stage", name)} ${name === slowest && badge("bad", t("Slowest"))}</th>
      <td class="number">${ms(duration_ms)}</td>
      <td class="track"><div class="bar" style=${place} /></td>
    </tr>`;
  };
  return html`<table class="waterfall" aria-label=${t("Time by stage")}><tbody>${stages.map(line)}</tbody></table>
    <p class="quiet">${t("{total} in all, over {protocol}. Round trip: {trip}.", { total: ms(total), protocol, trip: ms(round_trip_ms) })}</p>`;
}

/** @param {{id: string}} props */
export function TraceOf({ id }) {
  return loaded(
    useLoad(() => orNull(call("GET /v1/traces/{id}", { id })), id),
    (trace) =>
      trace
        ? waterfall(trace)
        : html`<${Empty}>${t("This node has no timings for it. They are kept for a day, by the node that decided.")}<//>`,
  );
}
