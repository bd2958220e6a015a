// API keys, with their limits and budgets.

import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { count, percent } from "../lib/format.js";
import { t } from "../lib/language.js";
import { may } from "../lib/session.js";
import { choices, say } from "../lib/words.js";
import { confirmed, formButton, secret } from "../parts/dialog.js";
import { select } from "../parts/input.js";
import { badge, loaded, meter, row, section } from "../parts/states.js";
import { figure, table } from "../parts/table.js";

/** @returns {Field[]} */
const limitFields = () => [
  {
    name: "models",
    label: t("Models"),
    type: "list",
    hint: t("All, if left empty. Separate them with commas; * matches anything."),
  },
  { name: "tokens_per_minute", label: t("Tokens a minute"), type: "whole", min: 1, hint: t("No limit, if left empty") },
  { name: "tokens", label: t("Budget, in tokens"), type: "whole", min: 1, hint: t("No limit, if left empty") },
  select("per", t("The budget is for"), choices("budget")),
];

/** @param {Values} values */
const limitsOf = ({ tokens, per, ...rest }) => ({ ...rest, budget: tokens && { tokens, per } });

/** @param {Api["KeyReport"]} key */
const spent = ({ budget, tokens_today, tokens_this_month }) =>
  (budget?.per === "day" ? tokens_today : tokens_this_month) / (budget?.tokens ?? Number.NaN);

/** @param {Api["KeyReport"]} key */
function budgetCell(key) {
  if (!key.budget) return t("None");
  const text = `${percent(spent(key))} · ${count(key.budget.tokens)} · ${say("budget", key.budget.per)}`;
  return meter(spent(key), text, spent(key) >= 1 ? "bad" : spent(key) >= 0.8 ? "warn" : "");
}

/** @param {Api["KeyReport"]} key */
function keyActions(key) {
  const id = key.name;
  if (key.revoked_at) return badge("", t("Revoked"));
  return (
    may("PATCH /v1/keys/{id}") &&
    row(
      formButton(t("Edit"), {
        title: id,
        fields: limitFields(),
        initial: { per: "month", ...key, ...key.budget },
        onSubmit: (values) => call("PATCH /v1/keys/{id}", { id, body: limitsOf(values) }),
      }),
      confirmed(t("Revoke"), t("Every request with {id} will be refused from now on.", { id }), () =>
        call("DELETE /v1/keys/{id}", { id }),
      ),
    )
  );
}

export function Keys() {
  const add = formButton(t("Add a key"), {
    look: "primary",
    fields: [{ name: "name", label: t("Key's name"), required: true }, ...limitFields()],
    initial: { per: "month" },
    onSubmit: (values) => call("POST /v1/keys", { body: limitsOf(values) }),
    isFinal: true,
    answer: ({ key }) => secret(key),
  });
  const keys = loaded(
    useLoad(() => call("GET /v1/keys"), [], 10_000),
    ({ keys }) =>
      table(
        keys.toSorted((a, b) => Number(!!a.revoked_at) - Number(!!b.revoked_at)),
        {
          name: t("API keys"),
          empty: t("There are no keys yet. A key works on routes that have managed_keys = true."),
          keyOf: (key) => `${key.name} ${key.created_at}`,
          columns: [
            [t("Key"), (key) => key.name],
            [t("Budget used"), budgetCell, spent],
            figure(t("Tokens today"), (key) => key.tokens_today),
            figure(t("This month"), (key) => key.tokens_this_month),
            figure(t("Tokens a minute"), (key) => key.tokens_per_minute),
            [t("Models"), (key) => key.models.join(", ") || t("All")],
            [t("Actions"), keyActions],
          ],
        },
      ),
  );
  return section(t("API keys"), keys, may("POST /v1/keys") && add);
}
