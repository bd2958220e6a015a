// A pass: a QR code with its holder's name and dates, as a picture to print, copy or send.
import { useEffect, useState } from "preact/hooks";
import { call, save } from "../lib/api.js";
import { asWritten, dateTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { locale, t } from "../lib/language.js";
import { people } from "../lib/sources.js";
import { action } from "./dialog.js";
import { Failure, row, Waiting } from "./states.js";

const [WIDTH, HEIGHT, MARGIN] = [720, 1080, 48];

/** @typedef {{holder: Api["Person"], code: Api["Code"]}} PassProps */

/** @param {PassProps} pass */
async function linesOf({ holder: { visit, valid_from }, code }) {
  const host = visit?.host && (await people.describe?.(visit.host));
  const lines = [
    host && t("Visiting {name}", { name: host }),
    visit?.zones.join(", "),
    visit && t("From {time}", { time: asWritten(valid_from) }),
    t("Valid until {time}", { time: dateTime(code.expires_at).slice(0, 16) }),
  ];
  return lines.filter((line) => typeof line === "string");
}

/** The SVG is drawn as an image, so that no script in it can run. @param {PassProps} pass */
async function draw(pass) {
  const [canvas, picture, lines] = [new OffscreenCanvas(WIDTH, HEIGHT), new Image(), await linesOf(pass)];
  picture.src = `data:image/svg+xml,${encodeURIComponent(pass.code.svg)}`;
  await picture.decode();
  const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d"));
  /** @param {string} text @param {number} top @param {string} font @param {string} colour */
  const write = (text, top, font, colour) => {
    Object.assign(pen, {
      font: `${font} ${getComputedStyle(document.body).fontFamily}`,
      fillStyle: colour,
      textAlign: "center",
    });
    pen.fillText(text, WIDTH / 2, top, WIDTH - 2 * MARGIN);
  };
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, WIDTH, HEIGHT);
  pen.fillStyle = "#b3261e";
  pen.fillRect(0, 0, WIDTH, 96);
  write(pass.holder.visit ? t("Visitor's pass") : t("Pass"), 62, "600 38px", "#fff");
  write(pass.holder.name, 180, "700 56px", "#111");
  pen.imageSmoothingEnabled = false;
  pen.drawImage(picture, MARGIN, 210, WIDTH - 2 * MARGIN, WIDTH - 2 * MARGIN);
  for (const [index, line] of lines.entries()) write(line, 880 + 48 * index, "32px", "#333");
  const file = new File([await canvas.convertToBlob()], `${t("Pass")} ${pass.holder.name}.png`, { type: "image/png" });
  return { file, url: URL.createObjectURL(file), text: [pass.holder.name, ...lines].join(" · ") };
}

/** @param {PassProps} props */
function Pass(props) {
  const [drawn, setDrawn] = useState(/** @type {Partial<Awaited<ReturnType<typeof draw>>> & {error?: unknown}} */ ({}));
  const [isCopied, setCopied] = useState(false);
  useEffect(() => {
    const drawing = draw(props);
    drawing.then(setDrawn, (error) => setDrawn({ error }));
    return () => void drawing.then(({ url }) => URL.revokeObjectURL(url), Boolean);
  }, [props.code.code, locale()]);
  const { file, url, text, error } = drawn;
  if (!file) return error ? html`<${Failure} error=${error} />` : html`<${Waiting} />`;
  const copy = () => navigator.clipboard.write([new ClipboardItem({ [file.type]: file })]).then(() => setCopied(true));
  return html`<div class="pass"><img src=${url} alt=${text} />${row(
    action(t("Print"), () => print(), "primary"),
    action(t("Save as PNG"), () => save(file, file.name)),
    navigator.clipboard && action(isCopied ? t("Copied") : t("Copy"), copy),
    navigator.canShare?.({ files: [file] }) && action(t("Send"), () => navigator.share({ files: [file], text })),
  )}</div>`;
}

/** @param {Api["Person"]} holder @param {Api["CodeOrder"]} body @returns {Promise<PassProps>} */
export const issuePass = async (holder, body = {}) => ({
  holder,
  code: await call("POST /v1/people/{id}/codes", { id: holder.id, version: holder.version, body }),
});

/** @param {PassProps} props */
export const pass = (props) => html`<${Pass} ...${props} />`;
