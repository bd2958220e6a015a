// Backups: their schedule, and those that the node keeps.

import { call, download } from "../lib/api.js";
import { useLoad } from "../lib/data.js";
import { bytes, dateTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { message } from "../lib/messages.js";
import { action, confirmed, formButton } from "../parts/dialog.js";
import { badge, Empty, facts, loaded, notice, row, section } from "../parts/states.js";
import { figure, table } from "../parts/table.js";

/** @param {Api["BackupSchedule"] | null | undefined} schedule */
const planner = (schedule) =>
  formButton(schedule ? t("Change the schedule") : t("Set a schedule"), {
    look: schedule ? "" : "primary",
    fields: [
      { name: "at", label: t("Time of day"), type: "time", required: true },
      { name: "every_days", label: t("Days between backups"), type: "whole", min: 1, max: 31, required: true },
      { name: "keep", label: t("Backups to keep"), type: "whole", min: 1, max: 365, required: true },
    ],
    initial: { every_days: 1, keep: 7, ...schedule, at: schedule?.at.slice(0, 5) ?? "03:00" },
    below: ({ every_days, keep }) =>
      every_days * keep > 0 &&
      html`<p class="quiet">${t("Older backups are deleted. Someone who is erased stays in the kept ones for up to {n} days.", { n: every_days * keep })}</p>`,
    onSubmit: (body) => call("PUT /v1/backup/schedule", { body }),
  });

/** @param {Api["BackupFile"]} file */
const fileActions = ({ id }) =>
  row(
    action(t("Download"), () => download("GET /v1/backups/{id}", {}, id, id)),
    confirmed(t("Delete"), t("{id} will be deleted.", { id }), () => call("DELETE /v1/backups/{id}", { id })),
  );

export const Backups = () =>
  loaded(
    useLoad(() => call("GET /v1/backups"), [], 3000),
    ({ folder, schedule, next_at, failure, is_running, backups }) => {
      const plan = schedule
        ? facts([
            [t("Time of day"), schedule.at.slice(0, 5)],
            [t("Days between backups"), schedule.every_days],
            [t("Backups to keep"), schedule.keep],
            [t("The next"), dateTime(next_at)],
          ])
        : html`<${Empty}>${t("The node makes no backups by itself yet.")}<//>`;
      const stop =
        schedule &&
        confirmed(t("Stop"), t("No more backups will be made. Those that are kept stay until you delete them."), () =>
          call("DELETE /v1/backup/schedule"),
        );
      const files = table(backups, {
        name: t("Kept backups"),
        empty: t("There are none yet."),
        keyOf: (file) => file.id,
        columns: [
          [t("Time"), (file) => dateTime(file.made_at)],
          figure(t("Size"), (file) => file.bytes, bytes),
          [t("Actions"), fileActions],
        ],
      });
      const where = html`<p class="quiet">${t("They are in {folder}, and open only with the master key, which is not in them.", { folder })}</p>`;
      return html`${failure && notice("bad", message(failure))}${section(t("Scheduled backups"), plan, [planner(schedule), stop])}
      ${section(t("Kept backups"), [where, files], [is_running && badge("warn", t("Running")), action(t("Back up now"), () => call("POST /v1/backups"))])}`;
    },
  );
