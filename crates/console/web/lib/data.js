// The data layer. What it has read is read again after any change, and says when it is stale.
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { isRefusal, nodeEvents, Refusal } from "./api.js";

const RETRY_AFTER = 2000;

/** @param {EventTarget} target @param {string} name @param {(event: Event) => void} listener */
export function useEvent(target, name, listener) {
  const latest = useRef(listener);
  latest.current = listener;
  useLayoutEffect(() => {
    const handle = (/** @type {Event} */ event) => latest.current(event);
    target.addEventListener(name, handle);
    return () => target.removeEventListener(name, handle);
  }, [target, name]);
}

/** Whether what was read before may still be true. @param {unknown} error */
const isTemporary = (error) => error instanceof Refusal && (error.status === 0 || error.status >= 500);

/**
 * Reads when `keys` change, after any change, on coming back to the tab, and `every` milliseconds while it is visible.
 * `read` may hand over a first part early, which is shown if nothing else is yet.
 * @template T @param {(progress: (part: T) => boolean) => Promise<T>} read @param {unknown} keys @param {number} [every]
 * @returns {Loading<T>}
 */
export function useLoad(read, keys, every) {
  const key = JSON.stringify(keys);
  const [state, setState] = useState(/** @type {Loading<T> & {key?: string, isWhole?: boolean}} */ ({}));
  const [round, setRound] = useState(0);
  const period = useRef(every);
  period.current = every;
  useEvent(nodeEvents, "changed", () => {
    setState((last) => ({ ...last, isRefreshing: true }));
    setRound((last) => last + 1);
  });
  useEvent(document, "visibilitychange", () => document.hidden || setRound((last) => last + 1));
  useLayoutEffect(() => {
    let [isWanted, timer] = [true, 0];
    /** Returns whether to go on. @param {T} data */
    const progress = (data) => {
      if (isWanted) setState((last) => (last.key === key && last.isWhole ? last : { key, data, at: Date.now() }));
      return isWanted;
    };
    const load = async () => {
      let retry = 0;
      try {
        const data = await read(progress);
        if (isWanted) setState({ key, data, at: Date.now(), isWhole: true });
      } catch (error) {
        if (isTemporary(error)) retry = RETRY_AFTER;
        const kept = (/** @type {typeof state} */ last) => (last.key === key && isTemporary(error) ? last : {});
        if (isWanted) setState((last) => ({ ...kept(last), key, error, isRefreshing: false }));
      }
      const wait = retry || period.current;
      if (isWanted && wait) timer = setTimeout(() => document.hidden || load(), wait);
    };
    load();
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [key, round]);
  return state.key === key ? state : {};
}

/**
 * @template Row
 * @typedef {{rows: Row[], isPartial?: boolean, more?: () => void}} Rows
 */

/**
 * Reads a list's pages until it has `batch` rows, and as many again on request. A page may be short or empty.
 * @template Row
 * @param {(after?: string) => Promise<[rows: Row[], next: string | null | undefined]>} readPage
 * @param {unknown} keys @param {number} batch @param {number} [every] @returns {Loading<Rows<Row>>}
 */
export function useRows(readPage, keys, batch, every) {
  const key = JSON.stringify(keys);
  const [extra, setExtra] = useState({ key, batches: 1 });
  const batches = extra.key === key ? extra.batches : 1;
  const more = () => setExtra({ key, batches: batches + 1 });
  /** @param {(part: Rows<Row>) => boolean} progress @returns {Promise<Rows<Row>>} */
  const read = async (progress) => {
    let [rows, next] = await readPage();
    while (next && rows.length < batch * batches && progress({ rows, isPartial: true })) {
      const page = await readPage(next);
      [rows, next] = [rows.concat(page[0]), page[1]];
    }
    return { rows, more: next ? more : undefined };
  };
  return useLoad(read, [key, batches], every);
}

/** Runs one action at a time, and holds its error. That the node cannot be reached is dropped once it can. */
export function useAction() {
  const [state, setState] = useState(/** @type {{isBusy?: boolean, error?: unknown}} */ ({}));
  const isRunning = useRef(false);
  useEvent(nodeEvents, "reached", () => {
    if (isRefusal(state.error, "unreachable"))
      setState({ error: new Refusal({ status: 0, code: "unconfirmed", detail: "" }) });
  });
  /** @param {() => unknown} change */
  const run = async (change) => {
    if (isRunning.current) return;
    isRunning.current = true;
    setState({ isBusy: true });
    try {
      await change();
      setState({});
    } catch (error) {
      setState({ error });
    }
    isRunning.current = false;
  };
  return { ...state, run, clear: () => state.error && setState({}) };
}

/** The value, once it has stayed the same for that long. @template T @param {T} value @param {number} milliseconds */
export function useSettled(value, milliseconds) {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), milliseconds);
    return () => clearTimeout(timer);
  }, [value, milliseconds]);
  return settled;
}

/** Resolves early when `signal` aborts. @param {number} milliseconds @param {AbortSignal} signal */
export const pause = (milliseconds, signal) =>
  new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve(undefined);
    };
    const timer = setTimeout(end, milliseconds);
    signal.addEventListener("abort", end);
  });
