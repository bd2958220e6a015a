// The list of views, and who sees each.

import { t } from "../lib/language.js";
import { may, session } from "../lib/session.js";
import { Alarms } from "./alarms.js";
import { Attendance } from "./attendance.js";
import { Audit } from "./audit.js";
import { Backups } from "./backups.js";
import { Cache } from "./cache.js";
import { Config } from "./config.js";
import { Doors } from "./doors.js";
import { Fleet } from "./fleet.js";
import { Import } from "./import.js";
import { Keys } from "./keys.js";
import { Leave } from "./leave.js";
import { Live } from "./live.js";
import { Models } from "./models.js";
import { Muster } from "./muster.js";
import { Overview } from "./overview.js";
import { NewPerson, People } from "./people.js";
import { Person } from "./person.js";
import { Recognition } from "./recognition.js";
import { Records } from "./records.js";
import { Requests } from "./requests.js";
import { Rota } from "./rota.js";
import { Rules } from "./rules.js";
import { Slow } from "./slow.js";
import { Start } from "./start.js";
import { Tokens } from "./tokens.js";
import { Traffic } from "./traffic.js";
import { TryGate } from "./try-gate.js";
import { Visitors } from "./visitors.js";
import { Webhooks } from "./webhooks.js";

/** A node that only proxies shows nothing about doors, unless the role has nothing else. */
const showsDoors = () =>
  !!session && (session.has_doors || (session.can_serve_gates && !session.has_sites) || !may("GET /v1/traffic"));

/**
 * A view with `under` is reached from that view, and is not in the menu.
 * @typedef {[id: string, title: string, View: (props: ViewProps) => Markup, isAllowed: unknown, under?: string]} Entry
 */

export function views() {
  const [doors, sites] = [showsDoors(), session?.has_sites && may("GET /v1/traffic")];
  const mayTry = may("POST /v1/gates") && session?.can_serve_gates;
  const isGuard = session?.role === "guard";
  /** @type {[group: string, isShown: unknown, entries: Entry[]][]} */
  const groups = [
    ["", doors, [["overview", t("Overview"), Overview, may("GET /v1/doctor")]]],
    [
      t("Doors"),
      doors,
      [
        ["live", t("Live"), Live, may("GET /v1/events")],
        ["alarms", t("Alarms"), Alarms, may("GET /v1/alarms")],
        ["muster", t("Muster"), Muster, may("GET /v1/muster")],
        ["visitors", t("Visitors"), Visitors, may("GET /v1/visits") || may("POST /v1/visitors")],
        ["doors", t("Doors"), Doors, may("GET /v1/gates")],
        ["records", t("Records"), Records, may("GET /v1/events/search")],
        ["rules", t("Gates and rules"), Rules, may("GET /v1/schedules")],
        ["try", t("Browser gate"), TryGate, mayTry],
      ],
    ],
    [
      t("People"),
      doors,
      [
        ["people", t("People"), People, may("GET /v1/people")],
        ["person", t("Person"), Person, may("GET /v1/people/{id}"), "people"],
        ["add", t("Add a person"), NewPerson, may("PUT /v1/people/{id}"), "people"],
        ["import", t("Import a roster"), Import, may("POST /v1/imports")],
        ["recognition", t("Faces"), Recognition, may("GET /v1/people") && !isGuard],
        ["attendance", t("Attendance"), Attendance, may("GET /v1/attendance")],
        ["rota", t("Shifts and rota"), Rota, may("GET /v1/rota")],
        ["leave", t("Leave"), Leave, may("GET /v1/leave")],
      ],
    ],
    [
      t("Edge"),
      sites || !doors,
      [
        ["edge", t("Traffic"), Traffic, may("GET /v1/traffic")],
        ["requests", t("Requests"), Requests, may("GET /v1/tail")],
        ["cache", t("Cache"), Cache, may("GET /v1/traffic")],
        ["models", t("AI models"), Models, may("GET /v1/usage")],
        ["keys", t("API keys"), Keys, may("GET /v1/keys")],
      ],
    ],
    [
      t("Node"),
      true,
      [
        ["slow", t("Why was it slow?"), Slow, may("GET /v1/timeline")],
        ["config", t("Config"), Config, may("GET /v1/config")],
        ["fleet", t("Fleet"), Fleet, session?.is_centre && may("GET /v1/nodes")],
        ["tokens", t("Tokens"), Tokens, may("GET /v1/tokens")],
        ["audit", t("Audit log"), Audit, may("GET /v1/audit")],
        ["backups", t("Backups"), Backups, may("GET /v1/backups")],
        ["webhooks", t("Webhooks"), Webhooks, doors && may("GET /v1/deliveries")],
        ["start", t("Welcome"), Start, mayTry && !session?.zones.length, "overview"],
      ],
    ],
  ];
  return groups.flatMap(([group, isShown, entries]) =>
    entries
      .filter((entry) => isShown && entry[3])
      .map(([id, title, View, , under]) => ({ id, title, View, under, group })),
  );
}

/** Where each kind of user starts. */
export function home() {
  const open = views().map(({ id }) => id);
  if (showsDoors() && !session?.has_doors && open.includes("start")) return "start";
  return String(session?.role === "enroller" ? "people" : open[0]);
}
