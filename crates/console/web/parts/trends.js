// Charts of how many requests or decisions there were, and how long they took.
import { count, ms } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { everyStep } from "../lib/timeline.js";
import { chart } from "./chart.js";
import { Empty, section } from "./states.js";

const [BLUE, RED] = [0, 2];

/** @param {Api["Timeline"]} timeline @param {string} title */
export function volumeChart(timeline, title) {
  const { times, steps } = everyStep(timeline);
  const name = t("{what}, every {n} min", { what: title, n: timeline.step_minutes });
  /** @type {import("./chart.js").ChartProps["lines"]} */
  const lines = [
    [t("Answered"), steps.map((step) => (step ? Math.max(0, step.latency.count - step.failed) : 0)), BLUE],
    [t("Failed"), steps.map((step) => step?.failed ?? 0), RED],
  ];
  const none = html`<${Empty}>${t("There were none in this period.")}<//>`;
  return section(
    name,
    timeline.steps.length ? chart({ name, times, lines, format: count, isStacked: true, isCount: true }) : none,
  );
}

/** @param {Api["Timeline"]} timeline @param {[number, number][]} [marks] */
export function latencyChart(timeline, marks) {
  const { times, steps } = everyStep(timeline);
  const name = t("Time to an answer");
  /** @param {"p50_ms" | "p95_ms" | "p99_ms"} share @returns {[string, (number | null)[]]} */
  const line = (share) => [share.slice(0, 3).toUpperCase(), steps.map((step) => step?.latency[share] ?? null)];
  const none = html`<${Empty}>${t("There were none in this period.")}<//>`;
  return section(
    name,
    timeline.steps.length
      ? chart({ name, times, marks, format: ms, lines: [line("p50_ms"), line("p95_ms"), line("p99_ms")] })
      : none,
  );
}
