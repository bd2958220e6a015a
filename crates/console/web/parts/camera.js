// Takes photos from a webcam or a file.
import { useEffect, useRef, useState } from "preact/hooks";
import { pause } from "../lib/data.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { Failure } from "./states.js";

const WATCH_EVERY = 500;

/** @param {HTMLVideoElement | null} video @returns {Promise<Blob | undefined>} */
async function frameOf(video) {
  if (!video?.videoWidth) return undefined;
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d")?.drawImage(video, 0, 0);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

/**
 * `watch` is given a frame twice a second, and what it returns is shown under the picture.
 * `onPhoto` also gets a function that captures more frames, unless the photo is from a file.
 * @typedef {() => Promise<Blob | undefined>} Grab
 * @typedef {{take: string, onPhoto: (photo: Blob, grab?: Grab) => unknown, onChoose?: () => void, watch?: (frame: Blob) => Promise<Markup>}} CameraProps
 * @param {CameraProps & {stream: MediaStream}} props
 */
function Viewfinder({ stream, take, onPhoto, watch }) {
  const video = useRef(/** @type {HTMLVideoElement | null} */ (null));
  const [hint, setHint] = useState(/** @type {Markup} */ (null));
  const [isReady, setReady] = useState(false);
  useEffect(() => {
    const leaving = new AbortController();
    (async () => {
      while (watch && !leaving.signal.aborted) {
        const frame = !document.hidden && (await frameOf(video.current));
        if (frame) setHint(await watch(frame).catch((error) => html`<${Failure} error=${error} />`));
        await pause(WATCH_EVERY, leaving.signal);
      }
    })();
    return () => {
      leaving.abort();
      for (const track of stream.getTracks()) track.stop();
    };
  }, [stream]);
  const shoot = async () => {
    const frame = await frameOf(video.current);
    if (frame) onPhoto(frame, () => frameOf(video.current));
  };
  return html`<video ref=${video} srcObject=${stream} autoplay muted playsinline aria-label=${t("Camera")} onPlaying=${() => setReady(true)} />
    <div class="hint" role="status">${hint}</div>
    <div class="row"><button type="button" class="primary" disabled=${!isReady} onClick=${shoot}>${take}</button></div>`;
}

/** @param {CameraProps} props */
export function Camera(props) {
  const [stream, setStream] = useState(/** @type {MediaStream | undefined} */ (undefined));
  const [error, setError] = useState(/** @type {unknown} */ (undefined));
  const toggle = async () => {
    setError(undefined);
    if (stream) return setStream(undefined);
    try {
      setStream(await navigator.mediaDevices.getUserMedia({ video: { width: 1280, height: 720, facingMode: "user" } }));
    } catch {
      setError(new Error(t("No camera could be opened. Allow it in the browser, or choose a photo.")));
    }
  };
  /** @param {{currentTarget: HTMLInputElement}} event */
  const choose = async ({ currentTarget: input }) => {
    const files = [...(input.files ?? [])];
    input.value = "";
    props.onChoose?.();
    for (const file of files) await props.onPhoto(file);
  };
  return html`<div class="camera">
    <div class="row">
      <button type="button" onClick=${toggle}>${stream ? t("Turn the camera off") : t("Use the camera")}</button>
      <label class="button">${t("Choose a photo")}<input class="unseen" type="file" accept="image/*,.heic" multiple onChange=${choose} /></label>
    </div>
    <${Failure} error=${error} />
    ${stream && html`<${Viewfinder} stream=${stream} ...${props} />`}
  </div>`;
}
