// Who is inside: a roll call for a phone or for paper.

import { useState } from "preact/hooks";
import { call, download } from "../lib/api.js";
import { useEvent, useLoad } from "../lib/data.js";
import { count, dateTime, NONE, recentTime, today } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/language.js";
import { session } from "../lib/session.js";
import * as sources from "../lib/sources.js";
import { action, confirmed } from "../parts/dialog.js";
import { filters } from "../parts/filters.js";
import { checkbox, pick } from "../parts/input.js";
import { Empty, facts, loaded, notice, notices, section } from "../parts/states.js";

/** More than this are shown only by searching, or on paper. */
const SHOWN = 300;
/** With more inside, these are shown while the whole list is read. */
const AT_ONCE = 5000;
/** A longer list is slow to read. */
const [REFRESH, REFRESH_LONG] = [5000, 60_000];
const TICKS = "menshen.muster";

/** Someone who has gone in again is no longer accounted for. @param {Api["PersonInside"]} person */
const tickOf = ({ id, since }) => `${id} ${since}`;

/** The ticks last until the tab closes or a new roll call begins. @returns {[Set<string>, (ticked: Set<string>) => void]} */
function useTicks() {
  const [stored] = useState(() => JSON.parse(sessionStorage.getItem(TICKS) ?? "{}"));
  const [ticked, setTicked] = useState(new Set(stored.day === today() ? stored.ids : []));
  /** @param {Set<string>} next */
  const set = (next) => {
    sessionStorage.setItem(TICKS, JSON.stringify({ day: today(), ids: [...next] }));
    setTicked(next);
  };
  return [ticked, set];
}

/** @param {{muster: Api["Muster"], query: Record<string, string>}} props */
function RollCall({ muster: { at, inside, people, zones, notices: warnings }, query: { search = "", missing } }) {
  const [ticked, setTicked] = useTicks();
  const [isPrinting, setPrinting] = useState(false);
  useEvent(window, "beforeprint", () => setPrinting(true));
  useEvent(window, "afterprint", () => setPrinting(false));
  const isWanted = (/** @type {Api["PersonInside"]} */ person) =>
    `${person.name} ${person.id}`.toLowerCase().includes(search.toLowerCase()) &&
    !(missing && ticked.has(tickOf(person)));
  const matching = isPrinting ? people : people.filter(isWanted);
  const shown = isPrinting ? people : matching.slice(0, SHOWN);
  const item = (/** @type {Api["PersonInside"]} */ person) => {
    const [{ id, name, groups, is_visitor, host, since }, tick] = [person, tickOf(person)];
    const toggle = () =>
      setTicked(new Set(ticked.has(tick) ? [...ticked].filter((other) => other !== tick) : [...ticked, tick]));
    const about = is_visitor ? t("Visiting {name}", { name: host?.name ?? NONE }) : groups.join(", ");
    return html`<li key=${id}><label class="check">
      <input type="checkbox" checked=${ticked.has(tick)} onChange=${toggle} />
      <span class="what"><strong><bdi>${name}</bdi></strong><small>${[about, t("since {time}", { time: recentTime(since) })].filter(Boolean).join(" · ")}</small></span>
    </label></li>`;
  };
  const zoneList = (/** @type {Api["ZoneCount"]} */ { zone, campus, has_exit }) => {
    const own = shown.filter((person) => person.zone === zone);
    const doubt =
      !has_exit && html`<p class="quiet">${t("No gate here records who leaves, so some of these may have gone.")}</p>`;
    return (
      own.length > 0 &&
      section(
        campus === "default" ? zone : `${campus} · ${zone}`,
        html`${doubt}<ul class="roll" aria-label=${zone}>${own.map(item)}</ul>`,
      )
    );
  };
  const found = people.filter((person) => ticked.has(tickOf(person))).length;
  return html`${notices(warnings)}
    ${people.length < inside && notice("warn", t("This is only a part of the list. The rest is loading."))}
    ${facts(
      [
        [t("Inside"), count(inside)],
        [t("Accounted for"), count(found)],
        [t("Not yet"), count(inside - found), found < inside ? "warn" : ""],
      ],
      "tiles",
    )}
    <div class="heading"><p class="quiet">${t("As of {time}. Ticks stay in this tab.", { time: dateTime(at) })}</p>
      ${ticked.size > 0 && confirmed(t("Start again"), t("Every tick will be removed."), () => setTicked(new Set()))}</div>
    ${people.length ? zones.map(zoneList) : html`<${Empty}>${t("Nobody has entered in the last day without leaving.")}<//>`}
    ${people.length === inside && matching.length > shown.length && notice("", t("{n} more are inside. Search, choose a zone, or print the whole list.", { n: count(matching.length - shown.length) }))}`;
}

/** @param {ViewProps} props */
export function Muster({ query }) {
  const scope = { zone: query.zone, campus: query.campus };
  const [isLong, setLong] = useState(false);
  /** @param {(part: Api["Muster"]) => boolean} progress */
  const read = async (progress) => {
    const first = await call("GET /v1/muster", { query: { ...scope, limit: AT_ONCE } });
    setLong(first.people.length < first.inside);
    return first.people.length < first.inside && progress(first) ? call("GET /v1/muster", { query: scope }) : first;
  };
  const muster = useLoad(read, scope, isLong ? REFRESH_LONG : REFRESH);
  const fields = [
    { name: "search", label: t("Name or id"), type: "search" },
    pick("zone", t("Zone"), sources.zones),
    ...(session?.is_centre ? [pick("campus", t("Campus"), sources.campuses)] : []),
    checkbox("missing", t("Only those not yet found")),
  ];
  const actions = [
    action(t("Print"), () => print(), "primary"),
    action(t("Export to Excel"), () => download("GET /v1/muster", { ...scope, format: "xlsx" }, "muster.xlsx")),
  ];
  return html`${filters(fields, query, actions)}${loaded(muster, (list) => html`<${RollCall} muster=${list} query=${query} />`)}`;
}
