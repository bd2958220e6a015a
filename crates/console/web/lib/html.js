// Templates become elements directly. Nothing in the console parses text as HTML.
import htm from "htm";
import { h } from "preact";

/** @type {(strings: TemplateStringsArray, ...values: unknown[]) => Markup} */
export const html = htm.bind(h);
