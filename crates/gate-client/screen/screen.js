import { WORDS } from "./words.js";

/**
 * @typedef {{ x: number, y: number, width: number, height: number }} Region
 * @typedef {{ has_camera: boolean, camera_has_failed: boolean, region: Region | null,
 *   face: [number, number, number, number] | null, flaw: string | null, needs_card: boolean,
 *   is_locked_down: boolean, alarm: string | null }} View
 * @typedef {{ decision: string, reason?: string | null, name?: string | null, seconds?: number }} Result
 */

const RESULT_SECONDS = 3;
const CHALLENGE_SECONDS = 5;
const MOVING_INTERVAL_MS = 70;
const STILL_INTERVAL_MS = 1000;
/** @type {Record<string, string>} */
const SYMBOLS = {
  allow: "✓",
  pending: "✓",
  deny: "✕",
  pin: "#",
  turn_left: "←",
  turn_right: "→",
  turn_left_right: "← →",
  turn_right_left: "→ ←",
};
/** The pitches that each state plays, in hertz. @type {Record<string, number[]>} */
const TONES = {
  allow: [660, 990],
  pending: [660, 990],
  deny: [220, 180],
  fallback: [330],
  challenge: [520],
  pin: [520],
};

const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const canvas = /** @type {HTMLCanvasElement} */ (element("picture"));
const audio = new AudioContext();
let language = "en";
/** Null while the gate is out of reach. @type {View | null} */
let view = null;
/** @type {Result | null} */
let result = null;
let resultTimer = 0;
/** Ends the wait for the next picture. */
let wake = () => {};

const word = (/** @type {string | null | undefined} */ key) => WORDS[key ?? ""]?.[language === "zh" ? 1 : 0] ?? "";
const isChallenge = (/** @type {Result} */ it) => it.reason?.startsWith("turn_") ?? false;

/** @returns {[state: string, title: string, detail?: string, symbol?: string]} */
function message() {
  if (!view) return ["fallback", word("starting")];
  if (result) {
    const { decision, reason, name } = result;
    if (isChallenge(result)) return ["challenge", word(reason), "", SYMBOLS[reason ?? ""] ?? ""];
    if (decision === "retry") return ["retry", word(reason) || word("retry")];
    const advice = { deny: word("ask"), fallback: word("ask") }[decision];
    return [decision, word(decision), name || word(reason) || advice || "", SYMBOLS[decision] ?? ""];
  }
  if (view.alarm) return ["alarm", word(view.alarm), "", "!"];
  if (view.is_locked_down) return ["alarm", word("lockdown")];
  if (view.camera_has_failed) return ["fallback", word("camera_failed"), word("use_card")];
  if (view.needs_card || !view.has_camera) return ["idle", word("idle_card")];
  return ["idle", word(view.flaw) || word("idle")];
}

function render() {
  const [state, ...texts] = message();
  document.body.dataset.state = state;
  for (const [index, id] of ["title", "detail", "symbol"].entries()) {
    // Writing the same text again would make a screen reader repeat it.
    if (element(id).textContent !== (texts[index] ?? "")) element(id).textContent = texts[index] ?? "";
  }
  element("clock").textContent = new Date().toLocaleTimeString(language, { timeStyle: "short", hourCycle: "h23" });
  return state;
}

function play(/** @type {string} */ state) {
  audio.resume();
  // A browser that waits for a touch would play all the tones then.
  if (audio.state !== "running") return;
  for (const [index, frequency] of (TONES[state] ?? []).entries()) {
    const [tone, start] = [
      new OscillatorNode(audio, { frequency, type: "triangle" }),
      audio.currentTime + index * 0.16,
    ];
    tone.connect(audio.destination);
    tone.start(start);
    tone.stop(start + 0.14);
  }
}

/** The camera's picture, with an outline of where to stand and a box around the face. */
function draw(/** @type {ImageBitmap} */ picture) {
  const { width, height } = Object.assign(canvas, { width: picture.width, height: picture.height });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.drawImage(picture, 0, 0);
  picture.close();
  const area = view?.region ?? { x: 0, y: 0, width: 1, height: 1 };
  const radius = Math.min(area.width * width * 0.45, area.height * height * 0.3);
  const [x, y] = [(area.x + area.width / 2) * width, (area.y + area.height * 0.45) * height];
  Object.assign(pen, { lineWidth: height / 120, strokeStyle: "#fffc", fillStyle: "#0008" });
  pen.rect(0, 0, width, height);
  pen.rect(area.x * width, area.y * height, area.width * width, area.height * height);
  pen.fill("evenodd");
  pen.beginPath();
  pen.setLineDash([height / 40, height / 60]);
  pen.ellipse(x, y, radius, radius * 1.3, 0, 0, 2 * Math.PI);
  pen.stroke();
  if (view?.face) {
    const [left, top, across, down] = view.face;
    pen.setLineDash([]);
    pen.strokeStyle = view.flaw ? "#ffb84d" : "#fff";
    pen.strokeRect(left * width, top * height, across * width, down * height);
  }
}

async function followPicture() {
  for (;;) {
    let isMoving = false;
    try {
      const response = view?.has_camera && !view.camera_has_failed ? await fetch("picture") : null;
      if (response?.status === 200) draw(await createImageBitmap(await response.blob()));
      canvas.hidden = response?.status !== 200;
      isMoving = response?.headers.get("is-moving") === "1";
    } catch {
      canvas.hidden = true;
    }
    await new Promise((resolve) => {
      wake = isMoving ? () => {} : () => resolve(null);
      setTimeout(resolve, isMoving ? MOVING_INTERVAL_MS : STILL_INTERVAL_MS);
    });
  }
}

const events = new EventSource("events");
events.addEventListener("settings", ({ data }) => {
  language = JSON.parse(data).language;
  document.documentElement.lang = language;
});
events.addEventListener("view", ({ data }) => {
  view = JSON.parse(data);
  wake();
  render();
});
events.addEventListener("result", ({ data }) => {
  const next = /** @type {Result} */ (JSON.parse(data));
  const isRepeat = next.decision === "deny" && JSON.stringify(result) === JSON.stringify(next);
  result = next;
  clearTimeout(resultTimer);
  const seconds = next.seconds ?? (isChallenge(next) ? CHALLENGE_SECONDS : RESULT_SECONDS);
  resultTimer = setTimeout(() => {
    result = null;
    render();
  }, seconds * 1000);
  const state = render();
  if (!isRepeat) play(state);
});
events.addEventListener("error", () => {
  [view, result] = [null, null];
  render();
});
setInterval(render, 1000);
render();
followPicture();
