// The latency view: time spent in each stage, and advice on reducing it.

import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { dateTime, ms } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { peaks } from "../lib/peaks.js";
import { session } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { everyStep } from "../lib/timeline.js";
import { say, WORDS } from "../lib/words.js";
import { chart } from "../parts/chart.js";
import { filters, periodField } from "../parts/filters.js";
import { findings } from "../parts/findings.js";
import { pick, select } from "../parts/input.js";
import { badge, Empty, loaded, section } from "../parts/states.js";
import { figure, table } from "../parts/table.js";
import { Traces } from "../parts/traces.js";
import { latencyChart } from "../parts/trends.js";

/** More colours than this cannot be told apart. */
const STAGES_SHOWN = 8;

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
function charts(timeline) {
  if (!timeline.steps.length) return html`<${Empty}>${t("There were none in this period.")}<//>`;
  const { times, width, steps } = everyStep(timeline);
  const timeAt = (/** @type {number} */ index) => Number(times[0]) + index * width;
  const rushes = peaks(steps.map((each) => each?.latency.count ?? 0));
  /** @type {[number, number][]} */
  const marks = rushes.map(([first, last]) => [timeAt(first), timeAt(last + 1)]);
  const within = (/** @type {[number, number]} */ [first, last]) =>
    steps.slice(first, last + 1).flatMap((each) => each?.latency ?? []);
  const peakTable = table(rushes, {
    name: t("Peaks"),
    columns: [
      [
        t("Peak, shaded above"),
        ([first, last]) =>
          `${dateTime(timeAt(first) * 1000).slice(5, 16)} – ${dateTime(timeAt(last + 1) * 1000).slice(11, 16)}`,
      ],
      figure(t("Requests"), (rush) => within(rush).reduce((sum, each) => sum + each.count, 0)),
      figure(t("Worst P95"), (rush) => Math.max(...within(rush).map((each) => each.p95_ms)), ms),
      figure(t("Worst P99"), (rush) => Math.max(...within(rush).map((each) => each.p99_ms)), ms),
    ],
  });
  const name = t("Mean time, by stage");
  return html`<div class="halves">${latencyChart(timeline, marks)}${section(name, chart({ name, times, marks, format: ms, lines: stageLines(steps), isStacked: true }))}</div>
    ${rushes.length > 0 && section(t("Peaks"), peakTable)}`;
}

/** Unless the user has chosen, it is of whichever had more requests: gates or sites. @param {Query} wanted */
async function readTimeline({ since, by, gate, site }) {
  const read = async (/** @type {Query} */ query) => ({
    by: query.by,
    timeline: await call("GET /v1/timeline", { query: { since, ...query } }),
  });
  if (gate || site || by) return read(gate || site ? { gate, site } : { by });
  const [sites, gates] = await Promise.all([read({ by: "site" }), read({ by: "gate" })]);
  const requests = (/** @type {typeof sites} */ { timeline }) =>
    timeline.steps.reduce((sum, step) => sum + step.latency.count, 0);
  return requests(gates) > requests(sites) ? gates : sites;
}

/** Slow and failed requests have a list each, so that neither pushes the other out. @param {{query: Query, name: string, empty: string}} props */
const Kept = ({ query, name, empty }) =>
  section(
    name,
    loaded(
      useLoad(() => call("GET /v1/traces", { query }), query, 5000),
      ({ traces }) => html`<${Traces} traces=${traces} name=${name} empty=${empty} />`,
    ),
  );

/** @param {ViewProps} props */
export function Slow({ query }) {
  const { since = "24h", by } = query;
  const one = by === "gate" ? { gate: query.gate } : by === "site" ? { site: query.site } : {};
  const loading = useLoad(() => readTimeline({ since, by, ...one }), [since, by, one], 30_000);
  const checkup = useLoad(() => call("GET /v1/doctor", { query: { since } }), since, 60_000);
  const shown = by ?? loading.data?.by ?? "site";
  const narrower = by === "gate" ? pick("gate", t("Gate"), sources.gates) : pick("site", t("Site"), sources.sites);
  const kinds = select("by", t("Clients"), [
    ["", t("The busier")],
    ["site", t("Sites")],
    ...(session?.has_doors ? [/** @type {[string, string]} */ (["gate", t("Gates")])] : []),
  ]);
  return html`${filters([periodField(), kinds, ...(by ? [narrower] : [])], { ...query, since }, !by && session?.has_doors && badge("", shown === "gate" ? t("Gates") : t("Sites")))}
    ${loaded(loading, ({ timeline }) => charts(timeline))}
    ${section(t("The doctor's findings"), loaded(checkup, findings))}
    <${Kept} query=${{ since, ...one, only: "slow" }} name=${t("Slow requests")} empty=${t("No request was slow.")} />
    <${Kept} query=${{ since, ...one, only: "failed" }} name=${t("Failed requests")} empty=${t("No request failed.")} />
    ${one.gate && html`<${Kept} query=${{ since, ...one }} name=${t("Its latest attempts")} empty=${t("There were none in this period.")} />`}`;
}
