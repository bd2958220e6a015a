import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { chinese } from "../web/lib/chinese.js";
import { WORDS } from "../web/lib/words.js";

const web = new URL("../web/", import.meta.url);
const sources = readdirSync(web, { recursive: true }).filter((name) => name.endsWith(".js"));
const calls = sources.flatMap((name) => [...readFileSync(new URL(name, web), "utf8").matchAll(/\bt\(\s*"([^"]+)"/g)]);
const english = new Set([...calls.map((call) => call[1]), ...Object.values(WORDS).flatMap(Object.values)]);

test("every text has its Chinese, and none is left over", () => {
  assert.deepEqual(Object.keys(chinese).sort(), [...english].sort());
});

test("a translation keeps its blanks", () => {
  const blanks = (text) => text.match(/\{\w+\}/g)?.sort();
  for (const [text, translation] of Object.entries(chinese)) assert.deepEqual(blanks(translation), blanks(text), text);
});
