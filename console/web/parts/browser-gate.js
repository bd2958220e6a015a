// A real gate in this tab. It has a zone of its own, so that trying it changes no door's rules or anti-passback.
import { useEffect, useRef, useState } from "preact/hooks";
import { call, orNull } from "../lib/api.js";
import { ms } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { session } from "../lib/session.js";
import { say } from "../lib/words.js";
import { Camera } from "./camera.js";
import { decisionBadge } from "./decisions.js";
import { Input } from "./form.js";
import { Failure, toneOf } from "./states.js";

const ZONE = "console";

const gateId = () => `console-${session?.id}`.slice(0, 128);

/** One that a closed tab left behind goes too. Its token went with the tab. */
async function removeGate() {
  const id = gateId();
  const { gates } = await call("GET /v1/gates");
  if (gates.some((gate) => gate.id === id && gate.zone === ZONE)) await orNull(call("DELETE /v1/gates/{id}", { id }));
}

/** Someone may have real doors in a zone of that name, whose liveness is not ours to change. @param {boolean} checksLiveness */
async function setUpZone(checksLiveness) {
  const { gates } = await call("GET /v1/gates");
  if (gates.some(({ id, zone }) => zone === ZONE && !id.startsWith("console-"))) {
    throw new Error(t("The zone “console” has real gates. Move them to another zone first."));
  }
  await call("PUT /v1/zones/{id}", { id: ZONE, body: { liveness: checksLiveness ? "balanced" : "off" } });
}

async function addGate() {
  await removeGate();
  return String((await call("POST /v1/gates", { body: { id: gateId(), zone: ZONE } })).token);
}

export function BrowserGate() {
  const token = useRef("");
  const [checksLiveness, setLiveness] = useState(false);
  const [outcome, setOutcome] = useState(/** @type {Markup} */ (null));
  useEffect(() => () => void (token.current && removeGate().catch(() => {})), []);
  /** @param {Blob} body */
  const present = async (body) => {
    setOutcome(html`<p aria-busy="true">${t("Loading…")}</p>`);
    try {
      await setUpZone(checksLiveness);
      token.current ||= await addGate();
      const began = performance.now();
      const answer = await call("POST /v1/recognize", { body, token: token.current, query: { deadline_ms: 5000 } });
      setOutcome(html`<div class="notice ${toneOf(answer.decision)}">
        <p class="verdict">${decisionBadge(answer.decision)} <bdi>${answer.person?.name}</bdi></p>
        <p>${say("reason", answer.reason)} · ${ms(performance.now() - began)}</p>
      </div>`);
    } catch (error) {
      token.current = "";
      setOutcome(html`<${Failure} error=${error} />`);
    }
  };
  /** @type {Field} */
  const liveness = {
    name: "liveness",
    type: "checkbox",
    label: t("Check liveness, as a real gate does"),
    hint: t("It may take a saved photo for a spoof."),
  };
  return html`<p>${t("This tab becomes a gate in the zone “console”. It opens no door, and its decisions are recorded.")}</p>
    <${Input} field=${liveness} value=${checksLiveness} set=${setLiveness} />
    <${Camera} take=${t("Try to pass")} onPhoto=${present} />
    <div role="status">${outcome}</div>`;
}
