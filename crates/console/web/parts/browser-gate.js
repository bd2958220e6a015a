// Runs a real gate in this tab. It has its own zone, so that trying it affects no door's rules or anti-passback.
import { useEffect, useRef, useState } from "preact/hooks";
import { call, orNull } from "../lib/api.js";
import { ms } from "../lib/format.js";
import { pause } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { session } from "../lib/session.js";
import { say } from "../lib/words.js";
import { Camera } from "./camera.js";
import { decisionBadge } from "./decisions.js";
import { Input } from "./form.js";
import { Failure, toneOf } from "./states.js";

const ZONE = "console";
/** The number of frames sent for a head movement, and the milliseconds between them. */
const [MOVEMENT_FRAMES, APART] = [16, 250];

const gateId = () => `console-${session?.id}`.slice(0, 128);

/** Also removes a gate left by a closed tab, whose token was lost with the tab. */
async function removeGate() {
  const id = gateId();
  const { gates } = await call("GET /v1/gates");
  if (gates.some((gate) => gate.id === id && gate.zone === ZONE)) await orNull(call("DELETE /v1/gates/{id}", { id }));
}

/**
 * Fails if the zone has real gates, so that their liveness setting is not changed.
 * @param {Api["Liveness"]} liveness
 */
async function setUpZone(liveness) {
  const { gates } = await call("GET /v1/gates");
  if (gates.some(({ id, zone }) => zone === ZONE && !id.startsWith("console-"))) {
    throw new Error(t("The zone “console” has real gates. Move them to another zone first."));
  }
  await call("PUT /v1/zones/{id}", { id: ZONE, body: { liveness } });
}

async function addGate() {
  await removeGate();
  return String((await call("POST /v1/gates", { body: { id: gateId(), zone: ZONE } })).token);
}

/** @param {import("./camera.js").Grab} grab @param {AbortSignal} signal */
async function record(grab, signal) {
  const frames = new FormData();
  for (let count = 0; count < MOVEMENT_FRAMES && !signal.aborted; count++) {
    const [frame] = await Promise.all([grab(), pause(APART, signal)]);
    if (frame) frames.append("image", frame);
  }
  return frames.has("image") ? frames : undefined;
}

export function BrowserGate() {
  const token = useRef("");
  const attempt = useRef(new AbortController());
  const [checksLiveness, setLiveness] = useState(false);
  const [challenges, setChallenges] = useState(false);
  const [outcome, setOutcome] = useState(/** @type {Markup} */ (null));
  useEffect(
    () => () => {
      attempt.current.abort();
      if (token.current) removeGate().catch(() => {});
    },
    [],
  );
  /** @param {Blob} photo @param {import("./camera.js").Grab} [grab] */
  const present = async (photo, grab) => {
    attempt.current.abort();
    attempt.current = new AbortController();
    const { signal } = attempt.current;
    setOutcome(html`<p aria-busy="true">${t("Loading…")}</p>`);
    try {
      await setUpZone(checksLiveness ? (challenges ? "challenge" : "balanced") : "off");
      token.current ||= await addGate();
      for (let body = /** @type {Blob | FormData | undefined} */ (photo); body && !signal.aborted; ) {
        const began = performance.now();
        const answer = await call("POST /v1/recognize", { body, token: token.current, query: { deadline_ms: 5000 } });
        const isChallenge = answer.reason.startsWith("turn_");
        const verdict = html`${decisionBadge(answer.decision)} <bdi>${answer.person?.name}</bdi>`;
        setOutcome(html`<div class="notice ${toneOf(answer.decision)}">
          <p class="verdict">${isChallenge ? say("reason", answer.reason) : verdict}</p>
          <p>${isChallenge ? !grab && t("That needs the camera.") : `${say("reason", answer.reason)} · ${ms(performance.now() - began)}`}</p>
        </div>`);
        if (isChallenge && body instanceof Blob) body = grab && (await record(grab, signal));
        else body = answer.reason === "more_frames" ? await grab?.() : undefined;
      }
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
  const challenge = { name: "challenge", type: "checkbox", label: t("Ask for a head movement too") };
  return html`<p>${t("This tab becomes a gate in the zone “console”. It opens no door, and its decisions are recorded.")}</p>
    <${Input} field=${liveness} value=${checksLiveness} set=${setLiveness} />
    ${checksLiveness && html`<${Input} field=${challenge} value=${challenges} set=${setChallenges} />`}
    <${Camera} take=${t("Try to pass")} onPhoto=${present} />
    <div role="status">${outcome}</div>`;
}
