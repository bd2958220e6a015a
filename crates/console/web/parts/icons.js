// The console's icons, as strokes on a grid of 24.
import { html } from "../lib/html.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18";
const HEAD = "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8M4 21c0-4 3.5-6 8-6s8 2 8 6";
const FRAME = "M3 8V4h4M17 4h4v4M21 16v4h-4M7 20H3v-4";

/** @type {Record<string, string>} */
const PATHS = {
  overview: "M4 4h7v9H4zM15 4h5v5h-5zM15 13h5v7h-5zM4 17h7v3H4z",
  live: "M2 12h4l3-8 6 16 3-8h4",
  alarms: "M5 17h14l-2-3v-4a5 5 0 0 0-10 0v4zM10 20h4",
  doors: "M3 21h18M6 21V3h12v18M14 12v1",
  muster: "M8 4H5v17h14V4h-3M9 3h6v3H9zM8.5 13.5l2.5 2.5 4.5-5",
  visitors: "M3 6h18v13H3zM8.5 10v1M6 16c.5-3 4.5-3 5 0M14 11h4M14 15h3",
  records: `${RING}M12 7v5l3 2`,
  people: HEAD,
  attendance: "M4 5h16v16H4zM4 10h16M8 3v4M16 3v4M9 15l2 2 4-4",
  rota: "M4 8h15l-4-4M20 16H5l4 4",
  leave: "M3 8h18v12H3zM9 8V4h6v4M7 8v12M17 8v12",
  import: "M12 16V4M7 9l5-5 5 5M4 16v4h16v-4",
  recognition: `${FRAME}M9 9v1M15 9v1M9 15c2 2 4 2 6 0`,
  edge: "M4 4v16h16M8 15l4-5 3 3 5-7",
  requests: "M4 6h16M4 12h11M4 18h14",
  cache: "M12 3l9 5-9 5-9-5zM3 12l9 5 9-5M3 16l9 5 9-5",
  models: "M12 3l2.5 6.5L21 12l-6.5 2.5L12 21l-2.5-6.5L3 12l6.5-2.5z",
  keys: "M8 11a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M11.5 12.5L20 4M16 8l3 3",
  config: "M6 3h9l4 4v14H6zM10 12h5M10 16h5",
  slow: "M4 19a9.5 9.5 0 1 1 16 0M12 14l4-5",
  rules: "M4 7h16M4 17h16M9 4v6M15 14v6",
  try: "M3 7h12v10H3zM15 11l6-3v8l-6-3",
  fleet: "M9 3h6v5H9zM2 16h6v5H2zM16 16h6v5h-6zM12 8v4M5 16v-4h14v4",
  tokens: "M12 3l8 3v6c0 5-4 8-8 9-4-1-8-4-8-9V6z",
  audit: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13M15.5 15.5L21 21",
  backups: "M3 4h18v5H3zM5 9v11h14V9M10 13h4",
  webhooks: "M21 3L3 10l7 4 4 7zM10 14l5-5",
  menu: "M4 6h16M4 12h16M4 18h16",
  refresh: "M20 12a8 8 0 1 1-2.5-5.8L20 9M20 4v5h-5",
  theme: "M20 14a8 8 0 1 1-10-10 7 7 0 0 0 10 10",
  close: "M6 6l12 12M18 6L6 18",
  empty: "M3 13l3-8h12l3 8v6H3zM3 13h5l1 3h6l1-3h5",
};

/** @param {string} name */
export const icon = (name) =>
  html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;

/** @param {string} name @param {string} label @param {() => void} onClick */
export const iconButton = (name, label, onClick) =>
  html`<button type="button" class="plain" aria-label=${label} title=${label} onClick=${onClick}>${icon(name)}</button>`;
