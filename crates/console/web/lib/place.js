// Routing by URL fragment, such as "#/people?search=ann", so that bookmarks and Back work.
import { useEffect, useState } from "preact/hooks";
import { queryText } from "./api.js";

/** @param {string} view @param {Query} query */
export const link = (view, query = {}) => `#/${view}${queryText(query)}`;

/** @param {string} view @param {Query} [query] */
export function go(view, query) {
  location.hash = link(view, query);
}

export function usePlace() {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const moved = () => setHash(location.hash);
    addEventListener("hashchange", moved);
    moved();
    return () => removeEventListener("hashchange", moved);
  }, []);
  const [view = "", query] = hash.slice(2).split("?");
  return { view, query: Object.fromEntries(new URLSearchParams(query)) };
}
