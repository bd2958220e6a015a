//! Every name refers to something. The API, and through it the commands, imports and the console,
//! all ask here.

use std::collections::{BTreeMap, BTreeSet};

use super::error::unless_damaged;
use super::spelling::{appearance, is_slip, letters, nearest};
use super::{
    CampusId, Db, GateId, GroupId, NodeId, PersonId, PersonKey, Profile, Rule, RuleId, ShiftRecord,
    StoreError, TokenId, ZoneId,
};

/// Groups, or campuses.
const MOST: usize = 5000;
/// The note that lists the groups, since who is in each is sealed.
const GROUPS: &str = "groups";

#[derive(Debug, thiserror::Error)]
pub enum NameError {
    #[error("there is no {kind} {name:?}; {}", nearest.as_ref().map_or_else(|| how_to_add(kind), |it| format!("did you mean {it:?}?")))]
    Unknown {
        kind: &'static str,
        name: String,
        nearest: Option<String>,
    },
    #[error(
        "the {kind} {name:?} would be new, and is nearly {nearest:?}; if it is meant, {}",
        if *kind == "zone" { "give it an id that differs more".to_owned() } else { how_to_add(kind) }
    )]
    Nearly {
        kind: &'static str,
        name: String,
        nearest: String,
    },
    #[error("that {0} would be one more than the {MOST} that a node may have")]
    TooMany(&'static str),
}

fn how_to_add(kind: &str) -> String {
    match kind {
        "group" => "add it with `menshen people groups --add NAME`".to_owned(),
        "campus" => "add it with `menshen campuses set ID`".to_owned(),
        _ => "create it first".to_owned(),
    }
}

/// The names of one kind.
pub struct Names<T> {
    kind: &'static str,
    known: BTreeMap<T, Forms>,
}

/// What a name is compared by.
struct Forms {
    appearance: String,
    in_lower_case: String,
    letters: String,
}

impl Forms {
    fn of(name: &str) -> Self {
        Self {
            appearance: appearance(name),
            in_lower_case: appearance(&name.to_lowercase()),
            letters: letters(name),
        }
    }
}

impl<T: AsRef<str> + Clone + Ord> Names<T> {
    fn of(kind: &'static str, known: impl IntoIterator<Item = T>) -> Self {
        let known = known.into_iter().map(|it| (Forms::of(it.as_ref()), it));
        let known = known.map(|(forms, name)| (name, forms)).collect();
        Self { kind, known }
    }

    fn find_by(&self, name: &T, form: fn(&Forms) -> &str) -> Option<T> {
        if self.known.contains_key(name) {
            return Some(name.clone());
        }
        let wanted = Forms::of(name.as_ref());
        let alike = self.known.iter().find(|(_, it)| form(it) == form(&wanted));
        alike.map(|(name, _)| name.clone())
    }

    /// As it is stored, if it is.
    pub fn find(&self, name: &T) -> Option<T> {
        self.find_by(name, |it| &it.appearance)
    }

    /// The same for a file, in which people type names in any case.
    pub fn find_in_any_case(&self, name: &T) -> Option<T> {
        self.find_by(name, |it| &it.in_lower_case)
    }

    pub fn existing(&self, name: &T) -> Result<T, NameError> {
        self.find(name).ok_or_else(|| NameError::Unknown {
            kind: self.kind,
            name: name.as_ref().to_owned(),
            nearest: nearest(name.as_ref(), self.iter().map(T::as_ref)).map(str::to_owned),
        })
    }

    /// Those of `names` that are not in `kept` must exist.
    pub fn all_existing(
        &self,
        names: &BTreeSet<T>,
        kept: &BTreeSet<T>,
    ) -> Result<BTreeSet<T>, NameError> {
        let one = |name| {
            kept.get(name)
                .cloned()
                .map_or_else(|| self.existing(name), Ok)
        };
        names.iter().map(one).collect()
    }

    /// As it is stored, or as it will be, with a notice that it is new.
    pub fn begin(&mut self, name: &T) -> Result<(T, Option<String>), NameError> {
        if let Some(known) = self.find(name) {
            return Ok((known, None));
        }
        let (kind, text) = (self.kind, name.as_ref());
        let forms = Forms::of(text);
        let mut close = self
            .known
            .iter()
            .filter(|(_, it)| strsim::osa_distance(&it.letters, &forms.letters) < 2);
        self.check_room()?;
        if let Some((near, _)) = close.find(|(it, _)| is_slip(text, it.as_ref())) {
            let [name, nearest] = [text, near.as_ref()].map(str::to_owned);
            return Err(NameError::Nearly {
                kind,
                name,
                nearest,
            });
        }
        self.known.insert(name.clone(), forms);
        Ok((name.clone(), Some(format!("the {kind} {text:?} is new"))))
    }

    /// For a new name of a kind that has no other way in. Only one that is another's but for case or
    /// punctuation is refused; one that is near gets a notice.
    pub fn resemblance(&self, name: &T) -> Result<Option<String>, NameError> {
        let (kind, text) = (self.kind, name.as_ref());
        let forms = Forms::of(text);
        let distance = |it: &Forms| strsim::osa_distance(&it.letters, &forms.letters);
        let Some((near, known)) = self.known.iter().min_by_key(|(_, it)| distance(it)) else {
            return Ok(None);
        };
        let [name, nearest] = [text, near.as_ref()].map(str::to_owned);
        match distance(known) {
            0 if !forms.letters.is_empty() => Err(NameError::Nearly {
                kind,
                name,
                nearest,
            }),
            1 => Ok(Some(format!(
                "the {kind} {name:?} is new, and is not {nearest:?}"
            ))),
            _ => Ok(None),
        }
    }

    /// For one more.
    pub fn check_room(&self) -> Result<(), NameError> {
        (self.known.len() < MOST)
            .then_some(())
            .ok_or(NameError::TooMany(self.kind))
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.known.keys()
    }

    fn collisions(&self) -> Vec<Collision> {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for name in self.iter().map(T::as_ref) {
            alike
                .entry(appearance(name))
                .or_default()
                .push(name.to_owned());
        }
        let several = alike.into_values().filter(|names| names.len() > 1);
        several.map(|names| (self.kind, names)).collect()
    }
}

/// A kind, and its stored names that look the same.
pub type Collision = (&'static str, Vec<String>);

pub trait Name: AsRef<str> + Clone + Ord + Send + 'static {
    /// The stored name that looks like this one, or else this one.
    fn as_stored(&self, db: &Db) -> Result<Self, StoreError>;
}

macro_rules! listed {
    ($($name:ident: $list:ident),+) => {$(
        impl Name for $name {
            fn as_stored(&self, db: &Db) -> Result<Self, StoreError> {
                Ok(db.$list()?.find(self).unwrap_or_else(|| self.clone()))
            }
        }
    )+};
}

listed!(ZoneId: zone_names, CampusId: campus_names, GroupId: group_names, TokenId: token_names, NodeId: node_names, RuleId: names_of_all_rules);

impl Name for GateId {
    fn as_stored(&self, db: &Db) -> Result<Self, StoreError> {
        match db.gate_by_id(self)? {
            Some(_) => Ok(self.clone()),
            None => Ok(db.gate_names()?.find(self).unwrap_or_else(|| self.clone())),
        }
    }
}

impl Name for PersonId {
    /// One that is nobody's is tidied, for whoever is about to get it.
    fn as_stored(&self, db: &Db) -> Result<Self, StoreError> {
        if db.person_key(self)?.is_some() {
            return Ok(self.clone());
        }
        let sql = "SELECT key FROM people WHERE appearance = ? ORDER BY number LIMIT 1";
        let alike = db.find(sql, [db.appearance_lookup(self)], |row| row.get(0))?;
        Ok(db
            .identity(alike)?
            .map_or_else(|| self.tidied(), |it| it.id))
    }
}

impl Db {
    fn names<T>(&self, kind: &'static str, sql: &str) -> Result<Names<T>, StoreError>
    where
        T: AsRef<str> + Clone + Ord + rusqlite::types::FromSql,
    {
        Ok(Names::of(kind, self.all(sql, [], |row| row.get(0))?))
    }

    pub fn zone_names(&self) -> Result<Names<ZoneId>, StoreError> {
        self.names("zone", "SELECT id FROM zones")
    }

    pub fn gate_names(&self) -> Result<Names<GateId>, StoreError> {
        self.names("gate", "SELECT id FROM gates WHERE phone = 'null'")
    }

    fn token_names(&self) -> Result<Names<TokenId>, StoreError> {
        self.names("token", "SELECT id FROM tokens")
    }

    fn names_of_all_rules(&self) -> Result<Names<RuleId>, StoreError> {
        self.names("rule", "SELECT id FROM rules")
    }

    pub fn rule_names<R: Rule>(&self) -> Result<Names<RuleId>, StoreError> {
        let sql = "SELECT id FROM rules WHERE kind = ? AND NOT coalesce(settings ->> 'retired', 0)";
        Ok(Names::of(
            R::KIND,
            self.all(sql, [R::KIND], |row| row.get(0))?,
        ))
    }

    fn node_names(&self) -> Result<Names<NodeId>, StoreError> {
        Ok(Names::of(
            "node",
            self.members()?.into_iter().map(|it| it.id),
        ))
    }

    /// Those that have a zone, an edge or a setting.
    pub fn campus_names(&self) -> Result<Names<CampusId>, StoreError> {
        let zoned = self.zones()?.into_iter().map(|it| it.campus);
        let served = self.campuses()?.into_iter().map(|it| it.id);
        let set = self.all_campus_settings()?.into_iter().map(|it| it.id);
        let all = zoned.chain(served).chain(set).chain([CampusId::default()]);
        Ok(Names::of("campus", all))
    }

    /// Those that someone has been put in, or that were added by name.
    pub fn group_names(&self) -> Result<Names<GroupId>, StoreError> {
        Ok(Names::of("group", self.groups()?))
    }

    fn groups(&self) -> Result<BTreeSet<GroupId>, StoreError> {
        Ok(self.note(GROUPS)?.unwrap_or_default())
    }

    pub fn add_groups<'a>(
        &self,
        groups: impl Iterator<Item = &'a GroupId>,
    ) -> Result<(), StoreError> {
        let mut groups = groups.peekable();
        if groups.peek().is_none() {
            return Ok(());
        }
        let mut known = self.groups()?;
        let before = known.len();
        known.extend(groups.cloned());
        match known.len() > before {
            true => self.put_note(GROUPS, &known),
            false => Ok(()),
        }
    }

    pub fn delete_group(&self, group: &GroupId) -> Result<(), StoreError> {
        let mut known = self.groups()?;
        known.remove(group);
        self.put_note(GROUPS, &known)
    }

    /// For a filter of events, which outlast their gate.
    pub fn gate_of_events(&self, gate: &GateId) -> Result<GateId, StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM events WHERE gate = ?1) OR EXISTS (SELECT 1 FROM gates WHERE id = ?1)";
        match self.one(sql, [gate], |row| row.get(0))? {
            true => Ok(gate.clone()),
            false => Ok(self.gate_names()?.existing(gate)?),
        }
    }

    /// The same of a zone.
    pub fn zone_of_events(&self, zone: &ZoneId) -> Result<ZoneId, StoreError> {
        let ever = self.names("zone", "SELECT subject FROM changes WHERE kind = 'zone'")?;
        Ok(ever.existing(zone)?)
    }

    pub(super) fn appearance_lookup(&self, id: &PersonId) -> Vec<u8> {
        self.keys
            .lookup("appearance", appearance(id.as_str()).as_bytes())
    }

    /// For the people whom format 1 stored.
    pub(super) fn index_names(&self) -> Result<(), StoreError> {
        let sql = "SELECT key FROM people WHERE appearance IS NULL";
        let mut groups = BTreeSet::new();
        for key in self.all::<PersonKey>(sql, [], |row| row.get(0))? {
            if let Some(Profile {
                id, groups: own, ..
            }) = unless_damaged(self.person(key))?.map(|it| it.profile)
            {
                let sql = "UPDATE people SET appearance = ? WHERE key = ?";
                self.run(sql, (self.appearance_lookup(&id), key))?;
                groups.extend(own);
            }
        }
        self.add_groups(groups.iter())
    }

    /// Only format 1 let them in. They stay apart, each under its exact spelling.
    pub fn collisions(&self) -> Result<Vec<Collision>, StoreError> {
        let sql = "
            SELECT key FROM people WHERE appearance IN (
                SELECT appearance FROM people GROUP BY appearance HAVING count(*) > 1 LIMIT 100
            )";
        let mut people = Vec::new();
        for key in self.all(sql, [], |row| row.get(0))? {
            people.extend(self.identity(key)?.map(|it| it.id));
        }
        let all = [
            Names::of("person", people).collisions(),
            self.group_names()?.collisions(),
            self.campus_names()?.collisions(),
            self.zone_names()?.collisions(),
            self.gate_names()?.collisions(),
            self.rule_names::<super::Schedule>()?.collisions(),
            self.rule_names::<super::Calendar>()?.collisions(),
            self.rule_names::<ShiftRecord>()?.collisions(),
            self.token_names()?.collisions(),
        ];
        Ok(all.concat())
    }
}
