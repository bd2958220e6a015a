// Sends a draft import's photos and starts it. This belongs to the tab, so it goes on when the user leaves the view.
import { call, isRefusal, refresh } from "./api.js";

const AT_ONCE = 3;

/** @typedef {{sent: number, total: number, error?: unknown}} Upload */

/** The upload that is under way, or has failed. @type {Upload | undefined} */
export let upload;

/** Emits `progress`. */
export const uploadEvents = new EventTarget();

/** @param {Upload | undefined} state */
function show(state) {
  upload = state;
  uploadEvents.dispatchEvent(new Event("progress"));
}

export const forgetUpload = () => upload?.error && show(undefined);

/** @param {Event} event */
const askBeforeLeaving = (event) => event.preventDefault();

/** @param {string} id @param {File[]} files @param {Api["ImportPhoto"][]} photos */
export async function uploadAndStart(id, files, photos) {
  const due = [...new Set(photos.flatMap((photo) => photo.file ?? []))];
  const progress = { sent: 0, total: due.length };
  const sendSome = async () => {
    for (let file = due.pop(); file !== undefined; file = due.pop()) {
      await call("PUT /v1/imports/{id}/photos", { id, query: { file }, body: files[file] }).catch((error) => {
        // The import's report names a photo that is too large.
        if (isRefusal(error, "too_large")) return;
        due.length = 0;
        throw error;
      });
      progress.sent++;
      show({ ...progress });
    }
  };
  show({ ...progress });
  addEventListener("beforeunload", askBeforeLeaving);
  try {
    const outcomes = await Promise.allSettled(Array.from({ length: AT_ONCE }, sendSome));
    for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
    await call("POST /v1/imports/{id}/start", { id });
    show(undefined);
  } catch (error) {
    show({ ...progress, error });
    refresh();
  }
  removeEventListener("beforeunload", askBeforeLeaving);
}
