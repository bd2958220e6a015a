import { call, refresh } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { goToProvider, signIn } from "../lib/session.js";
import { action } from "../parts/dialog.js";
import { form } from "../parts/form.js";
import { Failure, row } from "../parts/states.js";

/** @param {{error: unknown}} props */
export function SignIn({ error }) {
  const methods = useLoad(() => call("GET /v1/session/methods"), []);
  return html`<${Failure} error=${error} />
    ${methods.data?.has_oidc && row(action(t("Sign in with your organisation"), goToProvider, "primary"))}
    <p>${t("Open the link that this command prints on the node, or paste your token.")}</p>
    <p><code>menshen console</code></p>
    ${form({
      fields: [{ name: "token", label: t("Token"), type: "password", required: true }],
      submit: t("Sign in"),
      onSubmit: (proof) => signIn(proof).then(refresh),
    })}`;
}
