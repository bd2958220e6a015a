// The systems that get the gates' events, and how far each has got.

import { call } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { dateTime, NONE, span } from "../lib/format.js";
import { t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import { may } from "../lib/session.js";
import { formButton } from "../parts/dialog.js";
import { badge, loaded } from "../parts/states.js";
import { figure, table } from "../parts/table.js";

/** @param {Api["DeliveryStatus"]} delivery @returns {[tone: string, text: string]} */
function deliveryState({ failure, waiting }) {
  if (failure) return ["bad", t("Failing")];
  return waiting ? ["warn", t("Catching up")] : ["good", t("Up to date")];
}

/** @param {Api["DeliveryStatus"]} delivery */
const resend = ({ name, after }) =>
  formButton(t("Send from…"), {
    title: name,
    intro: t(
      "It will get every event after this one. A lower number sends events again; a higher one leaves some out for good.",
    ),
    fields: [{ name: "after", label: t("Event number"), type: "whole", required: true }],
    initial: { after },
    onSubmit: (values) => call("PUT /v1/deliveries/{id}", { id: name, body: { after: String(values.after) } }),
  });

export const Webhooks = () =>
  loaded(
    useLoad(() => call("GET /v1/deliveries"), [], 3000),
    ({ deliveries }) =>
      table(deliveries, {
        name: t("Webhooks"),
        look: "card",
        empty: t(
          "No system gets the events yet. Add a [[webhook]] or [mqtt] to the config of a single node or a centre.",
        ),
        keyOf: (delivery) => delivery.name,
        columns: [
          [t("Receiver"), (delivery) => delivery.name],
          [t("State"), (delivery) => badge(...deliveryState(delivery)), (delivery) => deliveryState(delivery)[1]],
          figure(t("Events waiting"), (delivery) => delivery.waiting),
          figure(t("Behind by"), (delivery) => delivery.lag_seconds, span),
          [t("Last delivery"), (delivery) => dateTime(delivery.delivered_at)],
          [t("Problem"), (delivery) => message(delivery.failure) || NONE],
          may("PUT /v1/deliveries/{id}") && [t("Actions"), resend],
        ],
      }),
  );
