// The signed-in user, and the routes that the node's OpenAPI document allows them to call.
import { CSRF_KEY, call, isRefusal, Refusal, send } from "./api.js";
import { setTimeZone } from "./format.js";
import { t } from "./language.js";

/** @type {Api["Session"] | undefined} */
export let session;

/** @type {Record<string, Record<string, {"x-roles"?: string[], "x-node-wide"?: boolean}>>} */
let paths = {};

const OIDC_KEY = "menshen.oidc";

/** An edge has its centre's records, and can change only what is its own. */
const ON_AN_EDGE =
  /^(GET (?!\/v1\/(visits|attendance|leave|rota|months|imports))|\w+ \/v1\/(purge|explain|alarms|backup)|DELETE .*passback)/;

async function readRoutes() {
  ({ paths } = await (await send("GET /v1/openapi.json")).json());
}

/** Whether there is a session. */
export async function resume() {
  if (!localStorage.getItem(CSRF_KEY)) {
    session = undefined;
    return false;
  }
  try {
    const [found] = await Promise.all([call("GET /v1/session"), Object.keys(paths).length || readRoutes()]);
    setTimeZone(found.time_zone);
    session = found;
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 401)) throw error;
    session = undefined;
  }
  return session !== undefined;
}

/** @param {Api["SignIn"]} proof */
export async function signIn(proof) {
  localStorage.setItem(CSRF_KEY, (await call("POST /v1/session", { body: proof })).csrf_token);
}

export async function goToProvider() {
  const { url, ...kept } = await call("POST /v1/session/oidc");
  sessionStorage.setItem(OIDC_KEY, JSON.stringify(kept));
  location.assign(url);
}

/** @param {URLSearchParams} answer What the provider has added to the console's address. */
export async function returnFromProvider(answer) {
  const { state, verifier } = JSON.parse(sessionStorage.getItem(OIDC_KEY) ?? "{}");
  sessionStorage.removeItem(OIDC_KEY);
  if (!state || answer.get("state") !== state) throw new Error(t("That sign-in did not begin in this tab. Try again."));
  const code = answer.get("code");
  if (!code)
    throw new Error(
      t("The provider refused: {why}", { why: answer.get("error_description") ?? answer.get("error") ?? "" }),
    );
  await signIn({ oidc: { code, verifier } });
}

export async function signOut() {
  await call("DELETE /v1/session").catch((error) => {
    if (!isRefusal(error, "unauthorized"))
      throw new Error(t("You are still signed in: the node could not end your session."));
  });
  localStorage.removeItem(CSRF_KEY);
}

/** Only controls what is displayed. The node authorises each call itself. @param {Route} route */
export function may(route) {
  const [method = "", path = ""] = route.split(" ");
  const operation = paths[path]?.[method.toLowerCase()];
  if (!session || !operation?.["x-roles"]?.includes(session.role)) return false;
  if (session.is_edge && !ON_AN_EDGE.test(route)) return false;
  return !(operation["x-node-wide"] && session.zones.length > 0);
}
