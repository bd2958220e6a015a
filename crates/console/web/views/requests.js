// Requests as they end, and one request by its id.

import { useRef, useState } from "preact/hooks";
import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { ms } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import * as sources from "../lib/sources.js";
import { formButton } from "../parts/dialog.js";
import { filters } from "../parts/filters.js";
import { orAll, pick, select } from "../parts/input.js";
import { badge, loaded, section } from "../parts/states.js";
import { Traces } from "../parts/traces.js";
import { traceDetails } from "../parts/waterfall.js";

const KEPT = 200;

/** @param {{filter: Query}} props */
function Tail({ filter }) {
  const seen = useRef({
    after: /** @type {number | undefined} */ (undefined),
    traces: /** @type {Api["Trace"][]} */ ([]),
    missed: 0,
  });
  const [frozen, freeze] = useState(/** @type {Api["Trace"][] | undefined} */ (undefined));
  const read = async () => {
    const before = seen.current;
    const { requests, next, missed } = await call("GET /v1/tail", { query: { ...filter, after: before.after ?? 0 } });
    // Two reads may overlap after a change, and only one may count.
    if (seen.current === before) {
      seen.current = {
        after: next,
        traces: [...requests.toReversed(), ...before.traces].slice(0, KEPT),
        missed: before.after === undefined ? 0 : missed,
      };
    }
    return seen.current;
  };
  const tail = useLoad(read, [], 1000);
  return section(
    t("The latest requests"),
    loaded(
      tail,
      ({
        traces,
        missed,
      }) => html`${missed > 0 && !frozen && html`<p class="quiet">${t("Requests come faster than they can be listed, so these are a sample.")}</p>`}
      <${Traces} traces=${frozen ?? traces} name=${t("The latest requests")} empty=${t("Requests will appear here as they end.")} />`,
    ),
    html`${frozen && badge("warn", t("Paused"))}<button type="button" onClick=${() => freeze(frozen ? undefined : tail.data?.traces)}>${frozen ? t("Resume") : t("Pause")}</button>`,
  );
}

/** @param {ViewProps} props */
export function Requests({ query }) {
  const filter = { site: query.site, path: query.path, status: query.status, slower_than_ms: query.slower_than_ms };
  const fields = [
    pick("site", t("Site"), sources.sites),
    { name: "path", label: t("The path begins with"), type: "search" },
    select("status", t("HTTP status"), orAll(["2xx", "3xx", "4xx", "429", "5xx"].map((code) => [code, code]))),
    select("slower_than_ms", t("Slower than"), orAll([100, 1000, 10_000].map((time) => [String(time), ms(time)]))),
  ];
  const lookUp = formButton(t("Find by id"), {
    fields: [
      {
        name: "id",
        label: t("Request id"),
        required: true,
        hint: t("As in an error page, or the access log"),
      },
    ],
    submit: t("Find"),
    onSubmit: ({ id }) => call("GET /v1/traces/{id}", { id }),
    answer: traceDetails,
  });
  return html`${filters(fields, query, lookUp)}<${Tail} key=${JSON.stringify(filter)} filter=${filter} />`;
}
