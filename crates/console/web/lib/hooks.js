// Hooks that track the loading and error state of API calls.
import { useEffect, useRef, useState } from "preact/hooks";

/**
 * Loads when `keys` change, and again `every` milliseconds after each response while the tab is visible.
 * @template T @param {() => Promise<T>} read @param {unknown} keys @param {number} [every] @returns {Loading<T>}
 */
export function useLoad(read, keys, every) {
  const key = JSON.stringify(keys);
  const [state, setState] = useState(/** @type {{key?: string, data?: T, error?: unknown}} */ ({}));
  const [round, setRound] = useState(0);
  useEffect(() => {
    let [isWanted, timer] = [true, 0];
    const load = async () => {
      const outcome = await read().then(
        (data) => ({ data }),
        (error) => ({ error }),
      );
      if (!isWanted) return;
      setState({ key, ...outcome });
      if (every) wait();
    };
    const wait = () => {
      timer = setTimeout(() => (document.hidden ? wait() : load()), every);
    };
    load();
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [key, round]);
  return { ...(state.key === key ? state : {}), reload: () => setRound((last) => last + 1) };
}

/** Runs one action at a time, and holds its error. */
export function useAction() {
  const [state, setState] = useState(/** @type {{isBusy?: boolean, error?: unknown}} */ ({}));
  const isRunning = useRef(false);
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
  return { ...state, run };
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
