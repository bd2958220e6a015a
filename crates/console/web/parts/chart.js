// Time-series charts, drawn with uPlot.
import { useEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { dateTime, NONE, timeZone } from "../lib/format.js";
import { html } from "../lib/html.js";
import { locale, t } from "../lib/language.js";
import { isDark } from "../lib/theme.js";

/** Legible in both the light and the dark theme. */
const COLOURS = ["#2f7ed8", "#e08a00", "#d64541", "#1aa179", "#9467bd", "#17a5b8", "#c9569f", "#8c9a1f", "#a0714f"];
const GRID = { stroke: "#8883", width: 1 };
const HEIGHT = 200;

/** @param {number} index */
const colour = (index) => COLOURS[index % COLOURS.length];

/**
 * `times` are in seconds. `marks` are time ranges to highlight.
 * @typedef {{name: string, times: number[], lines: [label: string, values: (number | null)[], colour?: number][],
 *   format: (value: number) => string, isStacked?: boolean, isCount?: boolean, marks?: [from: number, to: number][]}} ChartProps
 */

/** @param {ChartProps} props @param {HTMLElement} box */
function plot({ times, lines, format, isStacked, isCount, marks = [] }, box) {
  const ink = () => getComputedStyle(box).color;
  const shown = (/** @type {number | null | undefined} */ value) => (typeof value === "number" ? format(value) : NONE);
  // Each bar reaches from the axis to the top of its stage, so the tallest is drawn first.
  const drawn = lines.map(([label, own, hue], index) => {
    const [tint, isLone] = [
      colour(hue ?? index),
      (/** @type {number} */ at) => own[at] !== null && (own[at - 1] ?? own[at + 1] ?? null) === null,
    ];
    const below = lines.slice(0, index + 1);
    const top = (/** @type {number} */ at) => below.reduce((sum, [, values]) => sum + (values[at] ?? 0), 0);
    /** @type {uPlot.Series} */
    const look = isStacked
      ? {
          fill: tint,
          width: 0,
          paths: uPlot.paths.bars?.({ size: [0.9, 24], align: 1 }),
          points: { show: false },
        }
      : { width: 2, points: { show: false, size: 5, fill: tint, filter: () => [...own.keys()].filter(isLone) } };
    /** @type {uPlot.Series} */
    const series = { label, stroke: tint, value: (_chart, _value, _series, at) => shown(own[at ?? -1]), ...look };
    return { series, values: isStacked ? own.map((value, at) => (value === null ? null : top(at))) : own };
  });
  if (isStacked) drawn.reverse();
  /** @param {uPlot} chart */
  const shade = (chart) => {
    const { ctx, bbox } = chart;
    ctx.save();
    ctx.fillStyle = "#e08a0030";
    for (const [from, to] of marks) {
      const [left = 0, right = 0] = [from, to].map((time) => chart.valToPos(time, "x", true));
      ctx.fillRect(left, bbox.top, Math.min(right, bbox.left + bbox.width) - left, bbox.height);
    }
    ctx.restore();
  };
  const isLong = (times.at(-1) ?? 0) - (times[0] ?? 0) > 2 * 86_400;
  /** @param {number} time */
  const tick = (time) => dateTime(time * 1000).slice(isLong ? 5 : 11, isLong ? 10 : 16);
  const axis = { stroke: ink, grid: GRID, ticks: { show: false } };
  return new uPlot(
    {
      width: box.clientWidth,
      height: HEIGHT,
      tzDate: (time) => (timeZone ? uPlot.tzDate(new Date(time * 1000), timeZone) : new Date(time * 1000)),
      scales: { y: { range: (_chart, _least, most) => [0, most * 1.1 || 1] } },
      axes: [
        { ...axis, size: 32, space: isLong ? 110 : 60, values: (_chart, ticks) => ticks.map(tick) },
        {
          ...axis,
          size: (_chart, labels) => 24 + 7.5 * Math.max(2, ...(labels ?? []).map((label) => String(label).length)),
          values: (_chart, ticks) => ticks.map((value) => (isCount && value % 1 ? "" : format(value))),
        },
      ],
      series: [
        { label: t("Time"), value: (_chart, time) => (time ? dateTime(time * 1000).slice(5, 16) : NONE) },
        ...drawn.map(({ series }) => series),
      ],
      hooks: { drawClear: [shade] },
    },
    [times, ...drawn.map(({ values }) => values)],
    box,
  );
}

/** @param {ChartProps} props */
function Chart(props) {
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => {
    const box = element.current;
    if (!box) return;
    const chart = plot(props, box);
    const [scheme, redraw] = [matchMedia("(prefers-color-scheme: dark)"), () => chart.redraw()];
    const sizes = new ResizeObserver(() => chart.setSize({ width: box.clientWidth, height: HEIGHT }));
    sizes.observe(box);
    scheme.addEventListener("change", redraw);
    return () => {
      scheme.removeEventListener("change", redraw);
      sizes.disconnect();
      chart.destroy();
    };
  }, [JSON.stringify(props), locale(), isDark()]);
  return html`<div class="chart" role="img" aria-label=${props.name} ref=${element} />`;
}

/** @param {ChartProps} props */
export const chart = (props) => html`<${Chart} ...${props} />`;
