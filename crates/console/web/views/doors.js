// Every door by zone, and a zone's lockdown.

import { Fragment } from "preact";
import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { may, session } from "../lib/session.js";
import { confirmed } from "../parts/dialog.js";
import { doorList } from "../parts/doors.js";
import { Empty, linkButton, loaded, notice, section } from "../parts/states.js";

const EVERY = 2000;

/** @param {string} id @param {Api["Gate"][]} gates */
function zoneSection(id, gates) {
  const order = (/** @type {boolean} */ lockdown) => () =>
    call("POST /v1/zones/{id}/lockdown", { id, body: { lockdown } });
  const [locked, n] = [gates.filter((gate) => gate.lockdown).length, gates.length];
  const orders = [
    locked < n &&
      confirmed(
        t("Lock down the zone"),
        t("All gates of {id} ({n}) will refuse everyone who wants to enter. Any hold ends.", { id, n }),
        order(true),
      ),
    locked > 0 &&
      confirmed(t("End the lockdown"), t("The gates of {id} will follow its rules again.", { id }), order(false)),
  ];
  return html`<${Fragment} key=${id}>${section(id, doorList(gates, id, "grid"), may("POST /v1/zones/{id}/lockdown") && orders)}<//>`;
}

export const Doors = () =>
  loaded(
    useLoad(() => call("GET /v1/gates"), [], EVERY),
    ({ gates }) => {
      if (!gates.length)
        return html`<${Empty}>${t("There are no gates here yet.")} ${may("POST /v1/gates") && linkButton(t("Add a gate"), "rules")}<//>`;
      const zones = [...new Set(gates.map((gate) => gate.zone))].toSorted();
      return html`${session?.is_edge && notice("", t("This node is an edge. Give orders to doors at its centre."))}
      ${zones.map((id) =>
        zoneSection(
          id,
          gates.filter((gate) => gate.zone === id),
        ),
      )}`;
    },
  );
