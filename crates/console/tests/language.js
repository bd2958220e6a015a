import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { chinese } from "../web/lib/chinese.js";
import { chineseMessages } from "../web/lib/chinese-messages.js";
import { translate } from "../web/lib/messages.js";
import { WORDS } from "../web/lib/words.js";
import { nodeMessages } from "./node_messages.js";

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

test("every message in the node's source has its Chinese, and none is left over", () => {
  assert.deepEqual(Object.keys(chineseMessages).sort(), nodeMessages().sort());
});

test("a message is translated with each of its arguments, and not by another's pattern", () => {
  for (const [english, translation] of Object.entries(chineseMessages)) {
    const fill = (text, count = 0) => text.replace(/\{(\d?)\}/g, (_, place) => `<${place || ++count}>`);
    assert.equal(translate(fill(english), "zh-CN"), fill(translation));
    assert.deepEqual(fill(translation).match(/<\d>/g)?.sort(), fill(english).match(/<\d>/g)?.sort(), english);
  }
  assert.equal(translate('there is no group "x"; did you mean "y"?', "zh-CN"), '没有分组 "x"；您是指 "y" 吗？');
});
