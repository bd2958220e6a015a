// Runs a real gate in this tab, for faces, cards and codes. It opens no door.
import { useEffect, useRef, useState } from "preact/hooks";
import { call, orNull } from "../lib/api.js";
import { pause } from "../lib/data.js";
import { ms } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { session } from "../lib/session.js";
import { say } from "../lib/words.js";
import { Camera } from "./camera.js";
import { decisionBadge } from "./decisions.js";
import { form } from "./form.js";
import { Failure, toneOf, Waiting } from "./states.js";

/** Trying a gate here affects no door's anti-passback. */
export const TRIAL_ZONE = "console";
/** The number of frames sent for a head movement, and the milliseconds between them. */
const [MOVEMENT_FRAMES, APART] = [16, 250];
/** No card's number is longer, and every code is. */
const MAX_CARD = 64;

/** With a part that no real gate's id would have, since a closed tab leaves its gate to be removed by the next. */
const gateId = () => `console-${session?.id.slice(0, 100)} (browser)`;

const removeGate = () => orNull(call("DELETE /v1/gates/{id}", { id: gateId() }));

/** @typedef {{zone: string, direction?: string, liveness?: string}} Placement */

/** Fails if the trial zone has real gates, so that their liveness setting is not changed. @param {Placement} placement */
async function addGate({ zone, direction, liveness = "off" }) {
  const { gates } = await call("GET /v1/gates");
  if (zone === TRIAL_ZONE) {
    if (gates.some((gate) => gate.zone === zone && !gate.id.startsWith("console-"))) {
      throw new Error(t("The zone “console” has real gates. Move them to another zone first."));
    }
    await call("PUT /v1/zones/{id}", { id: zone, body: { liveness } });
  }
  if (gates.some(({ id }) => id === gateId())) await removeGate();
  return String((await call("POST /v1/gates", { body: { id: gateId(), zone, direction } })).token);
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

/** @param {Placement} placement */
export function BrowserGate(placement) {
  const key = JSON.stringify(placement);
  const gate = useRef({ key, token: "" });
  const attempt = useRef(new AbortController());
  const [outcome, setOutcome] = useState(/** @type {Markup} */ (null));
  const [shown, setShown] = useState(0);
  useEffect(() => setOutcome(null), [key]);
  useEffect(
    () => () => {
      attempt.current.abort();
      if (gate.current.token) removeGate().catch(() => {});
    },
    [],
  );
  /** A card or code waits for the face if the zone asks for both. */
  const held = useRef(/** @type {Query} */ ({}));
  /** @param {Blob} photo @param {import("./camera.js").Grab} [grab] @param {Query} credential */
  const present = async (photo, grab, credential = held.current) => {
    attempt.current.abort();
    attempt.current = new AbortController();
    const { signal } = attempt.current;
    setOutcome(html`<${Waiting} />`);
    try {
      if (!gate.current.token || gate.current.key !== key) gate.current = { key, token: await addGate(placement) };
      for (let body = /** @type {Blob | FormData | undefined} */ (photo); body && !signal.aborted; ) {
        const began = performance.now();
        const answer = await call("POST /v1/recognize", {
          body,
          token: gate.current.token,
          query: { ...credential, deadline_ms: 5000 },
        });
        held.current = answer.reason === "face_required" ? credential : {};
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
      gate.current.token = "";
      setOutcome(html`<${Failure} error=${error} />`);
    }
  };
  const reader = form(
    {
      fields: [
        {
          name: "shown",
          label: t("Card or QR code"),
          required: true,
          hint: t("Type it, or scan it with a USB reader"),
        },
      ],
      submit: t("Present it"),
      onSubmit: async ({ shown: text }) => {
        await present(new Blob(), undefined, { [text.length > MAX_CARD ? "qr" : "card"]: text });
        setShown(shown + 1);
      },
    },
    shown,
  );
  const box = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => void (shown && box.current?.querySelector("input")?.focus()), [shown]);
  return html`<div class="halves"><${Camera} take=${t("Try to pass")} onPhoto=${present} /><div ref=${box}>${reader}</div></div>
    <div role="status">${outcome}</div>`;
}
