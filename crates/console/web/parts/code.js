// Issues a QR code, and shows it.
import { useState } from "preact/hooks";
import { call, save } from "../lib/api.js";
import { dateTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { action } from "./dialog.js";
import { form } from "./form.js";

/** Renders the SVG as an image, so that no script in it can run. @param {Api["Code"]} code */
export function qrCode({ svg, expires_at }) {
  return html`<figure>
    <img class="qr" alt=${t("QR code")} src="data:image/svg+xml,${encodeURIComponent(svg)}" />
    <figcaption>${t("Valid until {time}", { time: dateTime(expires_at) })}</figcaption>
    ${action(t("Download"), () => save(new Blob([svg], { type: "image/svg+xml" }), "code.svg"))}
  </figure>`;
}

/** @param {{id: string, version: string}} props */
export function IssueCode({ id, version }) {
  const [code, setCode] = useState(/** @type {Api["Code"] | undefined} */ (undefined));
  if (code) return qrCode(code);
  return form({
    fields: [
      {
        name: "valid_until",
        label: t("Valid until"),
        type: "datetime-local",
        hint: t("A day from now, if left empty"),
      },
    ],
    submit: t("Issue"),
    onSubmit: async (body) => setCode(await call("POST /v1/people/{id}/codes", { id, version, body })),
  });
}
