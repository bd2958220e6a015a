// Calls to the node. A route is written as the OpenAPI document has it: "GET /v1/people/{id}".
import { t } from "./language.js";

/** Storage key of the CSRF token. Other ports of this host receive the session cookie, but cannot read this. */
export const CSRF_KEY = "menshen.csrf";

/** After this, data that has not come counts as stale. */
const READ_TIMEOUT = 30_000;

/** These change nothing that a view shows. @type {Route[]} */
const QUESTIONS = [
  "POST /v1/explain",
  "POST /v1/photos/check",
  "POST /v1/roster/headings",
  "POST /v1/imports",
  "POST /v1/imports/{id}/preview",
  "PUT /v1/imports/{id}/photos",
  "POST /v1/session",
  "POST /v1/session/oidc",
  "DELETE /v1/session",
];

/**
 * Emits `ended` when the node rejects the session, `reached` on any response, `changed` when what is shown may be out
 * of date, and `notice` when a change brings notices.
 */
export const nodeEvents = new EventTarget();

/** Has everything on the page read again. */
export const refresh = () => nodeEvents.dispatchEvent(new Event("changed"));

export class Refusal extends Error {
  /** @param {Pick<Api["Problem"], "status" | "code" | "detail" | "field"> & {days?: Api["Alteration"][]}} problem */
  constructor({ status, code, detail, field, days }) {
    super(detail);
    this.status = status;
    this.code = code;
    this.field = field;
    this.days = days;
  }
}

/** @param {unknown} error @param {string} code @returns {error is Refusal} */
export const isRefusal = (error, code) => error instanceof Refusal && error.code === code;

const unreachable = () => Promise.reject(new Refusal({ status: 0, code: "unreachable", detail: "" }));

/** @typedef {{id?: string, version?: string, query?: Query, body?: object, token?: string, signal?: AbortSignal}} Options */

/** @param {Query} query */
export function queryText(query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null && value !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** A browser will not send a file that has changed since it was chosen. @param {object | undefined} body */
async function encode(body) {
  if (body instanceof File) {
    const changed = new Error(t("{name} has changed since you chose it. Choose it again.", { name: body.name }));
    return body.arrayBuffer().catch(() => Promise.reject(changed));
  }
  return body === undefined || body instanceof Blob || body instanceof FormData ? body : JSON.stringify(body);
}

/** @param {Route | "GET /v1/openapi.json"} route @param {Options} options */
export async function send(route, { id = "", version, query = {}, body, token, signal } = {}) {
  // Browsers normalise these path segments even when escaped, so the request would reach another route.
  if (id === "." || id === "..") throw new Error(t("A browser cannot address this id. Use the command line."));
  const [method, path = ""] = route.split(" ");
  const response = await fetch(path.replace("{id}", encodeURIComponent(id)) + queryText(query), {
    method,
    headers: {
      ...(token ? { authorization: `Bearer ${token}` } : { "x-csrf-token": localStorage.getItem(CSRF_KEY) ?? "" }),
      ...(version && { "if-match": `"${version}"` }),
    },
    body: await encode(body),
    signal,
  }).catch(unreachable);
  nodeEvents.dispatchEvent(new Event("reached"));
  if (response.ok) return response;
  if (response.status === 401 && !token) nodeEvents.dispatchEvent(new Event("ended"));
  const { status, statusText } = response;
  throw new Refusal(
    await response.json().catch(() => ({ status, code: "internal", detail: `${status} ${statusText}` })),
  );
}

/** @template {Route} R @param {R} route @param {Options} [options] @returns {Promise<Reply<R>>} */
export async function call(route, options) {
  const isRead = route.startsWith("GET");
  const mayChange = !isRead && !QUESTIONS.includes(route) && !options?.query?.dry_run;
  try {
    const response = await send(route, { signal: isRead ? AbortSignal.timeout(READ_TIMEOUT) : undefined, ...options });
    const reply = JSON.parse((await response.text().catch(unreachable)) || "null");
    if (mayChange) nodeEvents.dispatchEvent(new CustomEvent("notice", { detail: reply?.notices ?? [] }));
    return reply;
  } finally {
    // A change may have been made although its answer was lost.
    if (mayChange) refresh();
  }
}

/** Returns null on a 404. @template T @param {Promise<T>} reply */
export async function orNull(reply) {
  try {
    return await reply;
  } catch (error) {
    if (error instanceof Refusal && error.status === 404) return null;
    throw error;
  }
}

/** @param {Blob} blob @param {string} name */
export function save(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** @param {Route} route @param {Query} query @param {string} name @param {string} [id] */
export async function download(route, query, name, id) {
  save(await (await send(route, { query, id })).blob().catch(unreachable), name);
}
