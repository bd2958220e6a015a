// Who may use the node: tokens, their roles, and people who signed in through the provider.

import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { dateTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may, session } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { choices, say } from "../lib/words.js";
import { confirmed, formButton, secret } from "../parts/dialog.js";
import { pick, select } from "../parts/input.js";
import { badge, facts, loaded, section } from "../parts/states.js";
import { table } from "../parts/table.js";

/** @param {Api["Token"]} token */
function revoke({ id }) {
  const consequence = id.startsWith("sso:")
    ? t("{id} will be signed out, and can sign in again while the provider allows it.", { id })
    : t("{id} will stop working at once.", { id });
  return confirmed(t("Revoke"), consequence, () => call("DELETE /v1/tokens/{id}", { id }));
}

/** @param {Api["Token"]} token */
const expiry = ({ expires_at }) =>
  Date.parse(expires_at) < Date.now() ? badge("bad", t("Expired")) : dateTime(expires_at).slice(0, 16);

export function Tokens() {
  const add = formButton(t("Add a token"), {
    look: "primary",
    fields: [
      { name: "id", label: t("Holder"), required: true, hint: t("The audit log shows this name") },
      select("role", t("Role"), choices("role")),
      pick("zones", t("Only these zones"), sources.zones, { type: "picks", hint: t("Optional") }),
      { name: "valid_until", label: t("Last day"), type: "date", hint: t("In 90 days, if left empty") },
    ],
    initial: { role: session?.has_doors ? "guard" : "auditor" },
    below: ({ role }) => html`<p class="quiet">${say("roleRights", role)}</p>`,
    onSubmit: (body) => call("POST /v1/tokens", { body }),
    isFinal: true,
    answer: ({ token }) => secret(token),
  });
  const tokens = loaded(
    useLoad(() => call("GET /v1/tokens"), []),
    ({ tokens }) =>
      table(tokens, {
        name: t("Tokens"),
        empty: t("Only the owner's token in the data folder exists. Give each person their own."),
        keyOf: (token) => token.id,
        columns: [
          [t("Holder"), (token) => token.id],
          [t("Role"), (token) => say("role", token.role)],
          [t("Zones"), (token) => token.zones.join(", ") || t("All")],
          [t("Valid until"), expiry, (token) => Date.parse(token.expires_at)],
          may("DELETE /v1/tokens/{id}") && [t("Actions"), revoke],
        ],
      }),
  );
  return [
    section(t("Tokens"), tokens, may("POST /v1/tokens") && add),
    session?.has_doors &&
      section(t("Roles"), facts(choices("role").map(([role, name]) => [name, say("roleRights", role)]))),
  ];
}
