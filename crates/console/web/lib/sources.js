// What the pickers search.
import { call, orNull } from "./api.js";

const SHOWN = 20;

/** @param {() => Promise<string[]>} read @returns {Source} */
const names = (read) => ({
  search: async (text) => {
    const fold = (/** @type {string} */ name) => name.normalize("NFKC").toLowerCase();
    const found = (await read()).filter((name) => fold(name).includes(fold(text)));
    const closest = found.toSorted((a, b) => (text ? a.length - b.length : 0));
    return closest.slice(0, 5 * SHOWN).map((name) => ({ value: name, label: name }));
  },
});

/** @param {{id?: string}[]} records */
const ids = (records) => records.map(({ id }) => String(id));

export const groups = names(async () => ids((await call("GET /v1/groups", { query: { names_only: true } })).groups));
export const campuses = names(async () => ids((await call("GET /v1/campuses")).campuses));
export const zones = names(async () => ids((await call("GET /v1/zones")).zones));
export const gates = names(async () => ids((await call("GET /v1/gates")).gates));
export const schedules = names(async () => ids((await call("GET /v1/schedules")).schedules));
export const calendars = names(async () => ids((await call("GET /v1/calendars")).calendars));
export const shifts = names(async () => ids((await call("GET /v1/shifts")).shifts));
export const sites = names(async () => (await call("GET /v1/traffic")).sites.map(({ site }) => site));

/** @param {Query} filter @returns {Source} */
function peopleWhere(filter) {
  let latest = "";
  return {
    search: async (search) => {
      latest = search;
      const query = { ...filter, search, limit: SHOWN };
      let { people, next } = await call("GET /v1/people", { query });
      while (next && people.length < SHOWN && latest === search) {
        const page = await call("GET /v1/people", { query: { ...query, after: next } });
        [people, next] = [people.concat(page.people), page.next];
      }
      return people.map(({ id, name, groups }) => ({ value: id, label: name, note: [id, ...groups].join(" · ") }));
    },
    describe: async (id) => (await orNull(call("GET /v1/people/{id}", { id })))?.name ?? id,
  };
}

export const people = peopleWhere({});
export const staff = peopleWhere({ visitors: false });
