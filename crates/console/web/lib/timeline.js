// Turns the node's timeline, which has only the steps with requests, into a chart's series.

/** @param {string} time */
const seconds = (time) => Date.parse(time) / 1000;

/** @param {Api["Timeline"]} timeline */
export function everyStep({ since, until, step_minutes, steps: busy }) {
  const width = step_minutes * 60;
  const times = Array.from(
    { length: Math.ceil((seconds(until) - seconds(since)) / width) + 1 },
    (_, index) => seconds(since) + index * width,
  );
  const byTime = new Map(busy.map((each) => [seconds(each.since), each]));
  return { times, width, steps: times.map((time) => byTime.get(time)) };
}
