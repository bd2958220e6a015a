// Calls to the node. A route is written as the OpenAPI document has it: "GET /v1/people/{id}".
import { t } from "./language.js";

/** Storage key of the CSRF token. Other ports of this host receive the session cookie, but cannot read this. */
export const CSRF_KEY = "menshen.csrf";

/** Emits `ended` when the node rejects the session, and `notice` when a response carries notices. */
export const sessionEvents = new EventTarget();

export class Refusal extends Error {
  /** @param {Pick<Api["Problem"], "status" | "code" | "detail">} problem */
  constructor({ status, code, detail }) {
    super(detail);
    this.status = status;
    this.code = code;
  }
}

/** @typedef {{id?: string, version?: string, query?: Query, body?: object, token?: string, signal?: AbortSignal}} Options */

/** @param {Query} query */
export function queryText(query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null && value !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {Route | "GET /metrics" | "GET /v1/openapi.json"} route @param {Options} options */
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
    body: body === undefined || body instanceof Blob || body instanceof FormData ? body : JSON.stringify(body),
    signal,
  }).catch(() => {
    throw new Refusal({ status: 0, code: "unreachable", detail: "" });
  });
  if (response.ok) return response;
  if (response.status === 401 && !token) sessionEvents.dispatchEvent(new Event("ended"));
  const { status, statusText } = response;
  throw new Refusal(
    await response.json().catch(() => ({ status, code: "internal", detail: `${status} ${statusText}` })),
  );
}

/** @template {Route} R @param {R} route @param {Options} [options] @returns {Promise<Reply<R>>} */
export async function call(route, options) {
  const response = await send(route, options);
  const reply = JSON.parse((await response.text()) || "null");
  if (reply?.notices?.length) sessionEvents.dispatchEvent(new CustomEvent("notice", { detail: reply.notices }));
  return reply;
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
  save(await (await send(route, { query, id })).blob(), name);
}
