import assert from "node:assert/strict";
import { test } from "node:test";
import { photosByRow } from "../web/lib/album.js";
import { joinItems, splitItems } from "../web/lib/items.js";
import { Metrics } from "../web/lib/metrics.js";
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

test("metrics keep their labels' text, and a histogram gives a bound", () => {
  const metrics = new Metrics(
    [
      "# HELP menshen_a_total 9",
      String.raw`menshen_a_total{gate="x\"} 5,y=\\",reason="late"} 2`,
      'menshen_a_total{gate="门",reason="late"} 3',
      ...[
        ["0.1", 90],
        ["0.2", 96],
        ["+Inf", 100],
      ].map(([le, n]) => `menshen_t_bucket{site="s",le="${le}"} ${n}`),
      'menshen_t_count{site="s"} 100',
    ].join("\n"),
  );
  assert.equal(metrics.sum("a_total", { reason: "late" }), 5);
  assert.equal(metrics.sum("a_total", { gate: 'x"} 5,y=\\' }), 2);
  assert.equal(metrics.within("t", 0.95, { site: "s" }), 200);
  assert.ok(Number.isNaN(metrics.within("t", 0.95, { site: "other" })));
});

test("two rushes are two peaks, and a steady load has none", () => {
  assert.deepEqual(peaks([0, 0, 90, 10, 80, 1, 1, 1, 0, 70, 0, 0]), [
    [2, 4],
    [9, 9],
  ]);
  assert.deepEqual(peaks([5, 6, 5, 7]), []);
  assert.deepEqual(peaks([0, 0]), []);
});

test("a photo goes to the row that it plainly belongs to, or to none", () => {
  const owned = (paths, named = {}) => {
    const files = paths.map((path) => ({ name: path.split("/").at(-1), webkitRelativePath: `all/${path}` }));
    const rows = ["1", "7", "8", "7_b"].map((id) => ({ id, photo_files: named[id] ?? [] }));
    return photosByRow(files, rows).map((album) => album.map((file) => file.webkitRelativePath.slice(4)).join());
  };
  assert.deepEqual(owned(["1.JPG", "7_a.png", "7_b.jpg", "8/x.jpg", "._1.jpg", "1.txt"]), [
    "1.JPG",
    "7_a.png",
    "8/x.jpg",
    "7_b.jpg",
  ]);
  assert.deepEqual(owned(["7/1.jpg", "8/1.jpg"]), ["", "7/1.jpg", "8/1.jpg", ""]);
  assert.deepEqual(owned(["7/8.jpg"]), ["", "", "", ""]);
  assert.deepEqual(owned(["a/x.jpg", "b/x.jpg"], { 1: ["x.jpg"], 7: ["B\\x"] }), ["", "b/x.jpg", "", ""]);
});

test("an item with a comma or a quote survives an edit of its list", () => {
  const items = ["Sales, EMEA", '27" screens', "研发、测试", "lab"];
  assert.deepEqual(splitItems(`${joinItems(items)}，guards,`), [...items, "guards"]);
});
