// The signed-in user, and the routes that the node's OpenAPI document allows them to call.
import { CSRF_KEY, call, Refusal, send } from "./api.js";
import { setTimeZone } from "./format.js";

/** @type {Api["Session"] | undefined} */
export let session;

/** @type {Record<string, Record<string, {"x-roles"?: string[], "x-node-wide"?: boolean}>>} */
let paths = {};

/** Whether there is a session. */
export async function resume() {
  session = undefined;
  if (!localStorage.getItem(CSRF_KEY)) return false;
  try {
    const found = await call("GET /v1/session");
    ({ paths } = await (await send("GET /v1/openapi.json")).json());
    setTimeZone(found.time_zone);
    session = found;
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 401)) throw error;
  }
  return session !== undefined;
}

/** @param {Api["SignIn"]} proof */
export async function signIn(proof) {
  localStorage.setItem(CSRF_KEY, (await call("POST /v1/session", { body: proof })).csrf_token);
}

export async function signOut() {
  await call("DELETE /v1/session");
  localStorage.removeItem(CSRF_KEY);
}

/** Only controls what is displayed. The node authorises each call itself. @param {Route} route */
export function may(route) {
  const [method = "", path = ""] = route.split(" ");
  const operation = paths[path]?.[method.toLowerCase()];
  if (!session || !operation?.["x-roles"]?.includes(session.role)) return false;
  return !(operation["x-node-wide"] && session.zones.length > 0);
}
