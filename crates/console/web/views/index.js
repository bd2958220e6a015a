// The list of views, and the API permission that each requires.
import { call } from "../lib/api.js";
import { useLoad } from "../lib/hooks.js";
import { t } from "../lib/language.js";
import { link } from "../lib/place.js";
import { may, session } from "../lib/session.js";
import { BrowserGate } from "../parts/browser-gate.js";
import { loaded } from "../parts/states.js";
import { Attendance } from "./attendance.js";
import { Edge } from "./edge.js";
import { Fleet } from "./fleet.js";
import { Import } from "./import.js";
import { Live } from "./live.js";
import { NewPerson, People } from "./people.js";
import { Person } from "./person.js";
import { Recognition } from "./recognition.js";
import { Records } from "./records.js";
import { Rules } from "./rules.js";
import { Slow } from "./slow.js";
import { Start } from "./start.js";
import { Visitor } from "./visitor.js";

/** A view with `under` is reached from that parent view, and is not in the menu. */
export function views() {
  const mayTry = may("POST /v1/gates") && !session?.zones.length;
  /** @type {[id: string, title: string, View: (props: ViewProps) => Markup, isAllowed: unknown, under?: string][]} */
  const all = [
    ["live", t("Live"), Live, may("GET /v1/events")],
    ["records", t("Records"), Records, may("GET /v1/events/search")],
    ["slow", t("Why was it slow?"), Slow, may("GET /v1/timeline")],
    ["people", t("People"), People, may("GET /v1/people")],
    ["person", t("Person"), Person, may("GET /v1/people/{id}"), "people"],
    ["add", t("Add a person"), NewPerson, may("PUT /v1/people/{id}"), "people"],
    ["import", t("Import a roster"), Import, may("POST /v1/roster"), "people"],
    ["visitor", t("Invite a visitor"), Visitor, may("POST /v1/visitors"), "people"],
    ["attendance", t("Attendance"), Attendance, may("GET /v1/attendance")],
    ["rules", t("Gates and rules"), Rules, may("GET /v1/zones")],
    ["recognition", t("Recognition"), Recognition, may("GET /v1/recognition")],
    ["try", t("Browser gate"), BrowserGate, mayTry],
    ["start", t("Welcome"), Start, mayTry, "try"],
    ["edge", t("Edge"), Edge, may("GET /v1/usage")],
    ["fleet", t("Fleet"), Fleet, session?.is_centre && may("GET /v1/nodes")],
  ];
  return all.filter((view) => view[3]).map(([id, title, View, , under]) => ({ id, title, View, under }));
}

async function goHome() {
  const open = views().map(({ id }) => id);
  const isEmpty = open.includes("start") && !(await call("GET /v1/people", { query: { limit: 1 } })).people.length;
  // The user may have navigated during the request.
  if (location.hash.length <= 2) location.replace(link(isEmpty ? "start" : String(open[0])));
  return null;
}

/** Redirects to the first view, or to the first-run guide if the node has no people. */
export const Home = () => loaded(useLoad(goHome, []), () => null);
