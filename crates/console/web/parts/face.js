// The enrolled face of an event's person, where the zone shows it, and otherwise their initial.
import { useEffect, useState } from "preact/hooks";
import { send } from "../lib/api.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { icon } from "./icons.js";

/** @param {{event: Api["FoundEvent"], isShown: boolean}} props */
export function Face({ event: { id, person, ran, credential }, isShown }) {
  const [url, setUrl] = useState("");
  useEffect(() => {
    if (!isShown || !person) return;
    const leaving = new AbortController();
    const made = send("GET /v1/events/{id}/face", { id, signal: leaving.signal })
      .then(async (response) => URL.createObjectURL(await response.blob()))
      .catch(() => "");
    made.then((url) => leaving.signal.aborted || setUrl(url));
    return () => {
      leaving.abort();
      setUrl("");
      made.then(URL.revokeObjectURL);
    };
  }, [id, isShown]);
  if (url)
    return html`<img class="face" src=${url} alt=${t("The enrolled face of {name}", { name: person?.name ?? "" })} />`;
  return html`<span class="face" aria-hidden="true">${person ? [...person.name][0] : icon(ran || credential ? "people" : "doors")}</span>`;
}
