//! Checks that nothing widens access by accident. Random operations on a centre, an edge and an
//! offline gate are compared with a small model of who may enter. `MENSHEN_SEED` sets the seed.

use std::collections::BTreeSet;
use std::fs;

use super::*;
use crate::building::day;
use crate::gate::support::{Device, url};

const PEOPLE: usize = 4;
const STEPS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
struct Person {
    /// Distinguishes this person from an earlier one with the same id.
    enrolled_at: usize,
    is_in_date: bool,
    is_blocked: bool,
    has_left: bool,
    /// The last roster listed them as having left. A roster that repeats this changes nothing.
    is_listed_as_left: bool,
    has_card: bool,
}

type People = [Option<Person>; PEOPLE];

fn may_enter(people: &People) -> BTreeSet<usize> {
    let may = |it: Person| it.is_in_date && !it.is_blocked && !it.has_left && it.has_card;
    (0..PEOPLE)
        .filter(|at| people[*at].is_some_and(may))
        .collect()
}

/// A restore keeps the more restrictive value of each field. Someone who has joined since has
/// events, so stays, with a card only if their status shuts them out.
fn restored(backup: People, now: People) -> People {
    std::array::from_fn(|at| {
        let now = now[at]?;
        let Some(then) = backup[at].filter(|it| it.enrolled_at == now.enrolled_at) else {
            let has_card = now.has_card && (now.is_blocked || now.has_left);
            return Some(Person { has_card, ..now });
        };
        Some(Person {
            is_blocked: then.is_blocked || now.is_blocked,
            is_listed_as_left: then.is_listed_as_left,
            ..now
        })
    })
}

struct World {
    centre: Node,
    edge: Node,
    gate: Device,
    token: String,
    nats: Nats,
    is_partitioned: bool,
    has_jumped: [bool; 2],
    people: People,
    erased: BTreeSet<usize>,
    backup: Option<(String, People)>,
    /// After a restore, an edge that was behind may further restrict access at the centre.
    was_restored: bool,
    /// Whom the edge and the gate may admit: anyone who could enter since each last caught up.
    tolerated: [BTreeSet<usize>; 2],
}

impl World {
    async fn new() -> Self {
        let nats = Nats::single().await;
        let centre = with_settable_clock(nats.node("centre", "centre"))
            .start_unready()
            .await;
        let token = add_gate(&centre, json!({ "id": "door", "rights": ["offline"] })).await;
        let edge = nats.edge_with("default", &invite(&centre, "one", "default").await);
        let edge = with_settable_clock(edge).start_unready().await;
        Self {
            gate: Device::new(&[url(&edge)], &centre.ca(), &token, "deadline_ms = 1000"),
            is_partitioned: false,
            has_jumped: [false; 2],
            people: [None; PEOPLE],
            erased: BTreeSet::new(),
            backup: None,
            was_restored: false,
            tolerated: Default::default(),
            centre,
            edge,
            token,
            nats,
        }
    }

    async fn step(&mut self, step: usize, rng: &mut fastrand::Rng) -> String {
        let at = rng.usize(..PEOPLE);
        let fresh = Person {
            enrolled_at: step,
            is_in_date: true,
            is_blocked: false,
            has_left: false,
            is_listed_as_left: false,
            has_card: true,
        };
        let line = match (rng.u8(..14), &mut self.people[at]) {
            (0..=3, None) => {
                let dates = [
                    String::new(),
                    format!(" --valid-until {}", day(-3)),
                    format!(" --valid-from {}", day(3)),
                ];
                let choice = rng.usize(..5).saturating_sub(2);
                self.people[at] = Some(Person {
                    is_in_date: choice == 0,
                    ..fresh
                });
                format!(
                    "people add p{at} --name P --cards {}{}",
                    at + 1,
                    dates[choice]
                )
            }
            (0 | 1, Some(person)) if !person.has_left => {
                person.is_blocked ^= true;
                format!(
                    "people set p{at} --status {}",
                    if person.is_blocked {
                        "blocked"
                    } else {
                        "active"
                    }
                )
            }
            (2, Some(person)) if person.has_card => {
                person.has_card = false;
                format!("people lost-card p{at} {}", at + 1)
            }
            (0..=3, Some(_)) => {
                self.people[at] = None;
                self.erased.insert(at);
                format!("people erase p{at}")
            }
            (4..=6, _) => return self.import(rng.bool().then_some(at), fresh).await,
            (7, _) => {
                self.backup = Some((format!("{step}.bak"), self.people));
                format!("backup {step}.bak")
            }
            (8, _) if self.backup.is_some() => return self.restore(step).await,
            (9, _) => {
                self.is_partitioned ^= true;
                match self.is_partitioned {
                    true => self.nats.kill().await,
                    false => self.nats.start().await,
                }
                return format!("partitioned: {}", self.is_partitioned);
            }
            (10 | 11, _) => {
                return self.jump(rng.usize(..2), rng.choice(["-30d", "+900d"]).unwrap());
            }
            _ => return self.catch_up().await,
        };
        command(&self.centre, &line).await;
        line
    }

    /// Imports HR's roster, which lacks the manual edits and may list one person as having left.
    async fn import(&mut self, leaver: Option<usize>, fresh: Person) -> String {
        let mut rows = String::from("id,name,card,status,valid_from,valid_until\n");
        for (at, person) in self.people.iter_mut().enumerate() {
            let has_left = leaver == Some(at);
            rows += &format!(
                "p{at},P,{},{},,\n",
                at + 1,
                if has_left { "left" } else { "active" }
            );
            *person = person.or((!self.erased.contains(&at)).then_some(fresh));
            if let Some(it) = person {
                it.has_left |= has_left && !it.is_listed_as_left && !it.is_blocked;
                it.is_listed_as_left = has_left;
            }
        }
        self.centre.write("hr.csv", rows);
        let imported = try_command(&self.centre, "people import hr.csv").await;
        format!("import with the leaver {leaver:?}:\n{}", imported.stdout)
    }

    async fn restore(&mut self, step: usize) -> String {
        let (file, backup) = self.backup.clone().unwrap();
        self.centre.kill().await;
        fs::rename(
            self.centre.path("data"),
            self.centre.path(&format!("old-{step}")),
        )
        .unwrap();
        let line = format!("restore {file} --key old-{step}/master.key --config menshen.toml");
        let done = offline(&self.centre, &line).await;
        assert!(done.success, "{done:?}");
        self.centre.restart_unready().await;
        (self.people, self.was_restored) = (restored(backup, self.people), true);
        line
    }

    /// Simulates the correction of a wrong clock.
    fn jump(&mut self, which: usize, by: &str) -> String {
        self.has_jumped[which] ^= true;
        let node = [&self.centre, &self.edge][which];
        let by = if self.has_jumped[which] { by } else { "+0" };
        node.write("next", by);
        fs::rename(node.path("next"), node.path("offset")).unwrap();
        format!("the clock of node {which} is at {by}")
    }

    async fn catch_up(&mut self) -> String {
        if !self.is_partitioned {
            let tally = |node: &Node| {
                let store = node.store();
                store
                    .query_row("SELECT sum FROM tallies", [], |row| row.get::<_, i64>(0))
                    .ok()
            };
            let marker = json!({ "holidays": [format!("2{:03}-01-01", fastrand::u16(30..999))] });
            put(&self.centre.admin(), "/v1/calendars/marker", marker.clone()).await;
            within(
                90,
                until(async || {
                    get(&self.edge, "calendars/marker").await["holidays"] == marker["holidays"]
                        && tally(&self.centre) == tally(&self.edge)
                }),
            )
            .await;
            self.tolerated[0].clear();
        }
        let is_synced = self.gate.command("sync").await.success;
        if is_synced {
            self.tolerated[1] = self.tolerated[0].clone();
        }
        format!("caught up, the gate too: {is_synced}")
    }

    async fn admitted_by(&self, node: &Node) -> BTreeSet<usize> {
        let (gate, mut admitted) = (node.anonymous_admin().bearer(&self.token), BTreeSet::new());
        for at in 0..PEOPLE {
            let reason = swipe(&gate, &(at + 1).to_string()).await;
            admitted.extend(reason.starts_with("matched").then_some(at));
        }
        admitted
    }

    /// How many the centre, the edge and the gate admitted.
    async fn check(&mut self, history: &[String], rng: &mut fastrand::Rng) -> [usize; 3] {
        let (allowed, history) = (may_enter(&self.people), history.join("\n"));
        self.tolerated.iter_mut().for_each(|it| it.extend(&allowed));
        let at_centre = self.admitted_by(&self.centre).await;
        let at_edge = self.admitted_by(&self.edge).await;
        match self.was_restored || self.has_jumped[0] {
            true => assert!(
                at_centre.is_subset(&allowed),
                "{at_centre:?} at the centre, after\n{history}"
            ),
            false => assert_eq!(at_centre, allowed, "at the centre, after\n{history}"),
        }
        assert!(
            at_edge.is_subset(&self.tolerated[0]),
            "{at_edge:?} at the edge, after\n{history}"
        );

        // Nothing listens on the discard port.
        let at = rng.usize(..PEOPLE);
        let alone = self
            .gate
            .command(&format!("--node https://127.0.0.1:9 --card {}", at + 1))
            .await;
        let at_gate = alone.stdout.contains("\"allow\"");
        assert!(
            !at_gate || self.tolerated[1].contains(&at),
            "p{at} at the gate, after\n{history}"
        );

        let listed = columns(&get(&self.centre, "people").await["people"], &["id"]);
        let enrolled = (0..PEOPLE).filter(|at| self.people[*at].is_some());
        assert_eq!(
            BTreeSet::from_iter(listed),
            enrolled.map(|at| format!("p{at}")).collect(),
            "after\n{history}"
        );
        [at_centre.len(), at_edge.len(), at_gate.into()]
    }
}

async fn explore(seed: u64) -> [usize; 3] {
    let seed =
        std::env::var("MENSHEN_SEED").map_or(seed, |it| seed + 10 * it.parse::<u64>().unwrap());
    let (mut world, mut rng) = (World::new().await, fastrand::Rng::with_seed(seed));
    let (mut history, mut admitted) =
        (vec![format!("seed {seed}"), world.catch_up().await], [0; 3]);
    for step in 0..STEPS {
        history.push(world.step(step, &mut rng).await);
        let counts = world.check(&history, &mut rng).await;
        admitted = std::array::from_fn(|at| admitted[at] + counts[at]);
    }
    admitted
}

#[tokio::test]
async fn no_history_lets_in_anyone_who_may_not_enter() {
    let counts = futures_util::future::join_all([1, 2, 3].map(explore)).await;

    for decider in 0..3 {
        assert!(
            counts.iter().any(|it| it[decider] > 0),
            "one admitted nobody: {counts:?}"
        );
    }
}
