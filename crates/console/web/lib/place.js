// Routing by URL fragment, such as "#/people?search=ann", so that bookmarks and Back work.
import { useState } from "preact/hooks";
import { queryText } from "./api.js";
import { useEvent } from "./data.js";

/** @param {string} view @param {Query} query */
export const link = (view, query = {}) => `#/${view}${queryText(query)}`;

/** @param {string} view @param {Query} [query] */
export function go(view, query) {
  location.hash = link(view, query);
}

function place() {
  const [view = "", query] = location.hash.slice(2).split("?");
  return { view, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Changes this view's query, and adds no step for Back. @param {Query} change */
export function narrow(change) {
  const { view, query } = place();
  history.replaceState(null, "", link(view, { ...query, ...change }));
  dispatchEvent(new Event("hashchange"));
}

export function usePlace() {
  const [, setHash] = useState(location.hash);
  useEvent(window, "hashchange", () => setHash(location.hash));
  return place();
}

/**
 * State that Back and a reload bring back, and that a change of the view's filters resets.
 * @template T @param {string} name @param {T} initial @returns {[T, (value: T) => void]}
 */
export function useRemembered(name, initial) {
  const [, render] = useState({});
  /** @param {T} value */
  const set = (value) => {
    history.replaceState({ ...history.state, [name]: value }, "");
    render({});
  };
  return [history.state?.[name] ?? initial, set];
}
