import { useState } from "preact/hooks";
import { call } from "../lib/api.js";
import { today } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { link } from "../lib/place.js";
import { qrCode } from "../parts/code.js";
import { form, ids } from "../parts/form.js";
import { loaded, section } from "../parts/states.js";

/** @param {{visitor: Api["Person"]}} props */
function Pass({ visitor: { id, name } }) {
  const code = useLoad(() => call("POST /v1/people/{id}/codes", { id, body: {} }), id);
  return section(
    name,
    html`<p>${t("Send them this code. They are erased when the visit ends.")}</p>
      ${loaded(code, qrCode)}
      <p><a href=${link("person", { id })}>${t("Enrol their face, or give them a card")}</a></p>`,
  );
}

export function Visitor() {
  const zones = useLoad(() => call("GET /v1/zones"), []);
  const [visitor, setVisitor] = useState(/** @type {Api["Person"] | undefined} */ (undefined));
  if (visitor) return html`<${Pass} visitor=${visitor} />`;
  return loaded(zones, ({ zones }) =>
    form({
      fields: [
        { name: "name", label: t("Name"), required: true },
        { name: "host", label: t("Their host's id"), required: true },
        {
          name: "valid_from",
          label: t("From"),
          type: "datetime-local",
          hint: t("The start of the last day, if left empty"),
        },
        { name: "valid_until", label: t("Until"), type: "datetime-local", required: true },
        { name: "zones", label: t("Zones"), type: "checks", options: ids(zones) },
      ],
      initial: { valid_until: `${today()}T23:59`, zones: zones.map(({ id }) => id).filter((id) => id === "default") },
      submit: t("Invite"),
      onSubmit: async (body) => setVisitor(await call("POST /v1/visitors", { body })),
    }),
  );
}
