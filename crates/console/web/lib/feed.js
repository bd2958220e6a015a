// The live feed of recent decisions, which reconnects when its stream breaks.
import { useEffect, useState } from "preact/hooks";
import { call, Refusal, send } from "./api.js";
import { pause } from "./data.js";
import { may } from "./session.js";
import { messageReader } from "./sse.js";

const KEPT = 100;
/** The node sends a heartbeat after 15 s. */
const DEAD_AFTER = 40_000;

/** @typedef {{events: Api["FoundEvent"][], state: "connecting" | "live" | "broken", hasGap?: boolean, error?: unknown}} Feed */

/** @param {Query} filter */
export function useFeed(filter) {
  const [feed, setFeed] = useState(/** @type {Feed} */ ({ events: [], state: "connecting" }));
  useEffect(() => {
    const leaving = new AbortController();
    follow(filter, leaving.signal, (next) => leaving.signal.aborted || setFeed(next));
    return () => leaving.abort();
  }, [JSON.stringify(filter)]);
  return feed;
}

/** @param {Query} filter @param {AbortSignal} signal @param {(feed: Feed) => void} show */
async function follow(filter, signal, show) {
  /** @type {Feed} */
  let feed = { events: [], state: "connecting" };
  /** @type {string | undefined} */
  let lastId;
  /** @param {Partial<Feed>} change @param {Api["FoundEvent"][]} arrived */
  const update = (change, arrived = []) => {
    const byId = new Map([...feed.events, ...arrived].map((event) => [`${event.id} ${event.trace_id}`, event]));
    feed = { ...feed, ...change, events: [...byId.values()].slice(-KEPT) };
    show(feed);
  };
  update({});
  while (!signal.aborted) {
    const silence = new AbortController();
    let watch = setTimeout(() => silence.abort(), DEAD_AFTER);
    try {
      const query = { ...filter, last_event_id: lastId };
      const { body } = await send("GET /v1/events", { query, signal: AbortSignal.any([signal, silence.signal]) });
      const canSearch = may("GET /v1/events/search");
      const hasGap = feed.hasGap || (feed.state === "broken" && !lastId && !canSearch);
      update({ state: "live", hasGap, error: undefined }, !lastId && canSearch ? await latest(filter) : []);
      const [reader, read] = [body?.pipeThrough(new TextDecoderStream()).getReader(), messageReader()];
      for (let piece = await reader?.read(); piece?.value; piece = await reader?.read()) {
        clearTimeout(watch);
        watch = setTimeout(() => silence.abort(), DEAD_AFTER);
        const messages = read(piece.value);
        lastId = messages.findLast((message) => message.id)?.id ?? lastId;
        const decisions = messages.filter(({ id, data }) => id && data?.includes('"trace_id"'));
        update(
          messages.some((message) => message.event === "gap") ? { hasGap: true } : {},
          decisions.map(({ id, data = "" }) => ({ ...JSON.parse(data), id })),
        );
      }
      update({ state: "broken" });
    } catch (error) {
      update({ state: "broken", error: error instanceof Refusal && error.status ? error : undefined });
    }
    clearTimeout(watch);
    await pause(500 + 1000 * Math.random(), signal);
  }
}

/** The oldest first. @param {Query} filter */
async function latest(filter) {
  const query = { ...filter, since: "30d", newest_first: true, limit: KEPT };
  let page = await call("GET /v1/events/search", { query });
  while (!page.events.length && page.next)
    page = await call("GET /v1/events/search", { query: { ...query, after: page.next } });
  return page.events.toReversed();
}
