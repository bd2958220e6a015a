// AI models: tokens, first-token latency and completion, by model, origin or key.

import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { count, ms, NONE, percent } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { filters, periodField } from "../parts/filters.js";
import { select } from "../parts/input.js";
import { facts, loaded, meter } from "../parts/states.js";
import { figure, table } from "../parts/table.js";

/** @typedef {Api["UsageRow"]} Row */

/** @param {Row} row */
const tokensOf = (row) => (row.input_tokens ?? 0) + (row.output_tokens ?? 0);

/** @param {Row} row @param {"completed" | "failed" | "resumed" | "failed_over"} how */
const shareOf = (row, how) => (row[how] ?? 0) / (row.generations ?? 0);

/** @param {ViewProps} props */
export function Models({ query: { since = "24h", by = "model" } }) {
  const usage = useLoad(() => call("GET /v1/usage", { query: { since, by } }), [since, by], 10_000);
  /** @type {[string, string][]} */
  const groupings = [
    ["model", t("Model")],
    ["origin", t("Origin")],
    ["key", t("Key")],
    ["site", t("Site")],
  ];
  return html`${filters([periodField(), select("by", t("One row for each"), groupings)], { since, by })}
    ${loaded(usage, ({ total, usage: all }) => {
      const rows = all
        .filter((row) => row.generations || row.failed_over)
        .toSorted((a, b) => tokensOf(b) - tokensOf(a));
      return html`${facts(
        [
          [t("Input tokens"), count(total.input_tokens ?? 0)],
          [t("Output tokens"), count(total.output_tokens ?? 0)],
          [t("Generations"), count(total.generations ?? 0)],
          [t("Completed"), percent(shareOf(total, "completed"))],
          [t("First token, mean"), ms(total.first_token_ms)],
        ],
        "tiles",
      )}
      ${table(rows, {
        name: t("AI models"),
        look: "card",
        empty: t("No tokens were counted in this period. Set llm = true on a route that fronts a model."),
        columns: [
          [String(groupings.find(([code]) => code === by)?.[1]), (row) => row.name || NONE],
          [
            t("Share of tokens"),
            (row) => meter(tokensOf(row) / tokensOf(total), percent(tokensOf(row) / tokensOf(total))),
            tokensOf,
          ],
          figure(t("Input"), (row) => row.input_tokens ?? 0),
          figure(t("Of that, cached"), (row) => row.cached_tokens ?? 0),
          figure(t("Output"), (row) => row.output_tokens ?? 0),
          figure(t("Estimated"), (row) => (row.estimated_tokens ?? 0) / tokensOf(row), percent),
          figure(t("First token, mean"), (row) => row.first_token_ms, ms),
          figure(t("Tokens a second"), (row) => row.tokens_per_second),
          figure(t("Completed"), (row) => shareOf(row, "completed"), percent),
          figure(t("Resumed"), (row) => row.resumed ?? 0),
          figure(t("Failed over"), (row) => row.failed_over ?? 0),
        ],
      })}`;
    })}`;
}
