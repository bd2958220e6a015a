import assert from "node:assert/strict";
import { test } from "node:test";
import { parse } from "../web/lib/fields.js";
import { instantOf, setTimeZone } from "../web/lib/format.js";
import { joinItems, splitItems } from "../web/lib/items.js";
import { peaks } from "../web/lib/peaks.js";
import { messageReader } from "../web/lib/sse.js";

test("a stream gives the same messages wherever it is cut", () => {
  const stream = ': heartbeat\n\nid: 7\n\nid: 8\nevent: decision\ndata: {"name":"a\u2028data: b"}\n\n';
  const expected = [{}, { id: "7" }, { id: "8", event: "decision", data: '{"name":"a\u2028data: b"}' }];
  for (let first = 0; first <= stream.length; first++) {
    for (let second = first; second <= stream.length; second++) {
      const pieces = [stream.slice(0, first), stream.slice(first, second), stream.slice(second)];
      assert.deepEqual(pieces.flatMap(messageReader()), expected);
    }
  }
});

test("two rushes are two peaks, and a steady load has none", () => {
  assert.deepEqual(peaks([0, 0, 90, 10, 80, 1, 1, 1, 0, 70, 0, 0]), [
    [2, 4],
    [9, 9],
  ]);
  assert.deepEqual(peaks([5, 6, 5, 7]), []);
  assert.deepEqual(peaks([0, 0]), []);
});

test("an item with a comma or a quote survives an edit of its list", () => {
  const items = ["Sales, EMEA", '27" screens', "研发、测试", "lab"];
  assert.deepEqual(splitItems(`${joinItems(items)}，guards,`), [...items, "guards"]);
});

test("a field takes what people really type, and says what is wrong with the rest", () => {
  const read = (type, text, more) => {
    try {
      return parse({ type, ...more }, text);
    } catch (error) {
      return `! ${error.message}`;
    }
  };
  for (const day of ["2027/06/30", "2027.6.30", "2027年6月30日", "２０２７-06-30 "])
    assert.equal(read("moment", day), "2027-06-30");
  assert.equal(read("moment", "2027-6-30 9:05"), "2027-06-30T09:05");
  for (const day of ["2027-02-30", "30/06/2027", "2027-06-30 25:00"])
    assert.match(read("moment", day), /^! Write it like/);
  assert.deepEqual(read("cards", "068,55881; 7, AB-1，9"), ["068,55881", "7", "AB-1", "9"]);
  assert.match(read("cards", "111 222"), /^! “111 222” is no card/);
  assert.deepEqual([read("whole", "1,000,000"), read("whole", "0"), read("whole", " ", { empty: 0 })], [1e6, 0, 0]);
  for (const text of ["1.5", "1,5", "-1", "11", "ten"]) assert.match(read("whole", text, { max: 10 }), /^! .*0 to 10/);
  assert.equal(read("text", " ", { required: true }), "! This is needed.");
});

test("a time on the node's clock is the right moment on both sides of a clock change", () => {
  setTimeZone("Europe/Berlin");
  assert.equal(instantOf("2027-03-28T01:30"), "2027-03-28T00:30:00.000Z");
  assert.equal(instantOf("2027-03-28T03:30"), "2027-03-28T01:30:00.000Z");
});
