// A gate in the browser, in a real zone or in a trial zone of its own.

import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { session } from "../lib/session.js";
import { choices } from "../lib/words.js";
import { BrowserGate, TRIAL_ZONE } from "../parts/browser-gate.js";
import { filters } from "../parts/filters.js";
import { orNone, select } from "../parts/input.js";
import { section } from "../parts/states.js";

/** @param {ViewProps} props */
export function TryGate({ query: { zone = session?.zones[0] ?? "default", direction, liveness = "off" } }) {
  const known = useLoad(() => call("GET /v1/zones"), []);
  const real = (known.data?.zones.map(({ id }) => String(id)) ?? [zone]).filter((id) => id !== TRIAL_ZONE);
  /** @type {[string, string][]} */
  const zones = real.map((id) => [id, id]);
  if (!session?.zones.length) zones.push([TRIAL_ZONE, t("A trial zone")]);
  const isTrial = zone === TRIAL_ZONE;
  const fields = [
    select("zone", t("Zone"), zones),
    isTrial
      ? select("liveness", t("Liveness"), choices("liveness"))
      : select("direction", t("Direction"), orNone(choices("direction"))),
  ];
  const about = isTrial
    ? t("This tab becomes a gate in the zone “console”. It opens no door, and its decisions are recorded.")
    : t(
        "This tab becomes a gate with this zone's rules. It opens no door, but whoever it admits counts as having passed. Liveness may take a saved photo for a spoof.",
      );
  return html`${filters(fields, { zone, direction, liveness })}
    ${section(t("Try to pass"), html`<p class="quiet">${about}</p><${BrowserGate} zone=${zone} direction=${direction} liveness=${liveness} />`)}`;
}
