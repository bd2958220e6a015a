import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { signIn } from "../lib/session.js";
import { form } from "../parts/form.js";
import { Failure } from "../parts/states.js";

/** @param {{error: unknown, onDone: () => void}} props */
export const SignIn = ({ error, onDone }) => html`<${Failure} error=${error} />
  <p>${t("Open the link that this command prints on the node, or paste your token.")}</p>
  <p><code>menshen console</code></p>
  ${form({
    fields: [{ name: "token", label: t("Token"), type: "password", required: true }],
    submit: t("Sign in"),
    onSubmit: (proof) => signIn(proof).then(onDone),
  })}`;
