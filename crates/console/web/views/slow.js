// The latency view: time spent in each stage, and advice on reducing it.
import { call } from "../lib/api.js";
import { count, dateTime, ms, NONE } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { peaks } from "../lib/peaks.js";
import { go } from "../lib/place.js";
import { say, WORDS } from "../lib/words.js";
import { chart } from "../parts/chart.js";
import { opener } from "../parts/dialog.js";
import { form } from "../parts/form.js";
import { Empty, loaded, section } from "../parts/states.js";
import { table } from "../parts/table.js";
import { waterfall } from "../parts/waterfall.js";

/** More colours than this cannot be told apart. */
const STAGES_SHOWN = 8;

/** @param {string} time */
const seconds = (time) => Date.parse(time) / 1000;

/**
 * Series for the slowest stages, in the order in which they run, and one for all the others.
 * @param {(Api["Step"] | undefined)[]} steps
 */
function stageLines(steps) {
  /** @param {string} stage */
  const total = (stage) => steps.reduce((sum, step) => sum + (step?.stages[stage] ?? 0), 0);
  const ran = Object.keys(WORDS.stage).filter(total);
  const rest = ran.toSorted((a, b) => total(b) - total(a)).slice(STAGES_SHOWN);
  /** @param {string} label @param {string[]} stages @returns {[string, (number | null)[]]} */
  const line = (label, stages) => [
    label,
    steps.map((step) => (step ? stages.reduce((sum, it) => sum + (step.stages[it] ?? 0), 0) : null)),
  ];
  const lines = ran.filter((stage) => !rest.includes(stage)).map((stage) => line(say("stage", stage), [stage]));
  return rest.length ? [...lines, line(t("Other"), rest)] : lines;
}

/** @param {Api["Timeline"]} timeline */
function charts({ since, until, step_minutes, steps: busy }) {
  if (!busy.length) return html`<${Empty}>${t("There were no requests in this period.")}<//>`;
  const step = step_minutes * 60;
  const length = Math.ceil((seconds(until) - seconds(since)) / step) + 1;
  const timeAt = (/** @type {number} */ index) => seconds(since) + index * step;
  const times = Array.from({ length }, (_, index) => timeAt(index));
  const byTime = new Map(busy.map((each) => [seconds(each.since), each]));
  const steps = times.map((time) => byTime.get(time));
  const rushes = peaks(steps.map((each) => each?.latency.count ?? 0));
  /** @type {[number, number][]} */
  const marks = rushes.map(([first, last]) => [timeAt(first), timeAt(last + 1)]);
  /** @param {"p50_ms" | "p95_ms" | "p99_ms"} share @returns {[string, (number | null)[]]} */
  const line = (share) => [share.slice(0, 3).toUpperCase(), steps.map((each) => each?.latency[share] ?? null)];
  const within = (/** @type {[number, number]} */ [first, last]) =>
    steps.slice(first, last + 1).flatMap((each) => each?.latency ?? []);
  const peakTable = table(rushes, {
    name: t("Peaks"),
    empty: t("The load had no peak."),
    columns: [
      [
        t("Peak, shaded above"),
        ([first, last]) =>
          `${dateTime(timeAt(first) * 1000).slice(5, 16)} – ${dateTime(timeAt(last + 1) * 1000).slice(11, 16)}`,
      ],
      [t("Requests"), (rush) => count(within(rush).reduce((sum, each) => sum + each.count, 0)), true],
      [t("Worst P95"), (rush) => ms(Math.max(...within(rush).map((each) => each.p95_ms))), true],
      [t("Worst P99"), (rush) => ms(Math.max(...within(rush).map((each) => each.p99_ms))), true],
    ],
  });
  const [latency, byStage] = [t("Time to an answer"), t("Mean time, by stage")];
  return html`${section(latency, [chart({ name: latency, times, marks, lines: [line("p50_ms"), line("p95_ms"), line("p99_ms")] }), peakTable])}
    ${section(byStage, chart({ name: byStage, times, marks, lines: stageLines(steps), isStacked: true }))}`;
}

/** @param {Api["Checkup"]} checkup */
function findings({ findings }) {
  if (!findings.length) return html`<${Empty}>${t("The doctor has found nothing to change.")}<//>`;
  return findings.map(
    ({ rule, subject, detail, advice }) => html`<div class="notice warn">
      <p><strong>${say("finding", rule)}</strong> · <bdi>${subject}</bdi></p>
      <p lang="en">${detail}</p>
      <p lang="en">${advice}</p>
    </div>`,
  );
}

/** @param {Api["Traces"]} list */
const traces = ({ traces }) =>
  table(traces, {
    name: t("Requests"),
    empty: t("No request was slow or failed."),
    keyOf: (trace) => trace.span_id,
    columns: [
      [
        t("Time"),
        (trace) =>
          opener({
            label: dateTime(trace.started_at),
            title: t("Time by stage"),
            look: "link",
            body: () => waterfall(trace),
          }),
      ],
      [t("Request"), (trace) => trace.gate ?? `${trace.method} ${trace.host}${trace.path}`],
      [
        t("Outcome"),
        (trace) =>
          trace.reason ? say("reason", trace.reason) : [trace.status, trace.error].filter(Boolean).join(" ") || NONE,
      ],
      [t("Took"), (trace) => ms(trace.latency_ms), true],
      [t("Slowest"), (trace) => (trace.slowest ? say("stage", trace.slowest) : NONE)],
    ],
  });

/** @param {ViewProps} props */
export function Slow({ query: { since = "24h", by = "gate", name } }) {
  const only = name ? { [by]: name } : undefined;
  const timeline = useLoad(
    () => call("GET /v1/timeline", { query: { since, ...(only ?? { by }) } }),
    [since, by, name],
    60_000,
  );
  const checkup = useLoad(() => call("GET /v1/doctor", { query: { since } }), since, 60_000);
  const slowest = useLoad(() => call("GET /v1/traces", { query: { since, ...only } }), [since, only]);
  /** @type {Field[]} */
  const fields = [
    {
      name: "since",
      label: t("Period"),
      type: "select",
      options: [
        ["1h", t("The last hour")],
        ["24h", t("The last day")],
        ["7d", t("The last week")],
      ],
    },
    {
      name: "by",
      label: t("Clients"),
      type: "select",
      options: [
        ["gate", t("Gates")],
        ["site", t("Sites")],
      ],
    },
    { name: "name", label: t("Only this one") },
  ];
  const initial = { since, by, name };
  return html`${form({ fields, initial, submit: t("Show"), isInline: true, onSubmit: (values) => go("slow", values) }, initial)}
    ${loaded(timeline, charts)}
    ${section(t("The doctor's findings"), loaded(checkup, findings))}
    ${section(only?.gate ? t("Its latest attempts") : t("Slow and failed requests"), loaded(slowest, traces))}`;
}
