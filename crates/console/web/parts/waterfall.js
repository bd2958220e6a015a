// One request: what it was, what came of it, and a waterfall chart of its stages.
import { call, orNull } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { bytes, dateTime, ms, NONE, percent } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import { say } from "../lib/words.js";
import { badge, Empty, facts, loaded, notice } from "./states.js";

/** @param {Api["Trace"]} trace */
function waterfall({ stages, slowest, latency_ms, protocol, round_trip_ms }) {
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

/** @param {Api["Trace"]} trace */
export const outcomeOf = ({ reason, status, error }) =>
  reason ? say("reason", reason) : [status, error].filter(Boolean).join(" ") || NONE;

/** @param {Api["Trace"]} trace */
export const traceDetails = (trace) => html`<p><code>${trace.method} ${trace.host}${trace.path}</code></p>
  ${facts([
    [t("Time"), dateTime(trace.started_at)],
    [t("Outcome"), outcomeOf(trace)],
    [t("Trace"), html`<code>${trace.trace_id}</code>`],
    [t("Client"), trace.gate ?? trace.client],
    !!trace.route && [t("Route"), trace.route],
    !!trace.origin && [t("Origin"), trace.origin],
    !!trace.cache && [t("Cache"), say("cacheUse", trace.cache)],
    !!trace.key && [t("Key"), trace.key],
    !!trace.generation?.model && [t("Model"), trace.generation.model],
    [t("Sent"), bytes(trace.bytes_out)],
  ])}
  ${trace.origin_failures?.map((failure) =>
    notice(
      "bad",
      failure.replace(/: (.*)/s, (_, cause) => `: ${message(cause)}`),
    ),
  )}
  ${waterfall(trace)}`;

/** @param {{id: string}} props */
export function TraceOf({ id }) {
  return loaded(
    useLoad(() => orNull(call("GET /v1/traces/{id}", { id })), id),
    (trace) =>
      trace
        ? waterfall(trace)
        : html`<${Empty}>${t("This node has no timings for it. Only the node that answered keeps them, and not for long.")}<//>`,
  );
}
