//! Resolves ids and names to their stored spellings, for the API and all its clients.

use std::collections::BTreeSet;

use menshen_access::{
    CampusId, Collision, GateId, GroupId, Names, NodeId, PersonId, PersonKey, Profile, RuleId,
    ShiftRecord, TokenId, ZoneId,
};
use menshen_text::confusable_skeleton;

use crate::error::default_if_damaged;
use crate::{Db, Rule, StoreError};

/// The key-value entry that lists the groups, since membership is encrypted.
const GROUPS: &str = "groups";

pub trait StoredName: AsRef<str> + Clone + Ord + Send + 'static {
    /// The stored name that looks like this one, or else this one.
    fn as_stored(&self, db: &Db) -> Result<Self, StoreError>;
}

macro_rules! listed {
    ($($name:ident: $list:ident),+) => {$(
        impl StoredName for $name {
            fn as_stored(&self, db: &Db) -> Result<Self, StoreError> {
                Ok(db.$list()?.find(self).unwrap_or_else(|| self.clone()))
            }
        }
    )+};
}

listed!(ZoneId: zone_names, CampusId: campus_names, GroupId: group_names, TokenId: token_names, NodeId: node_names, RuleId: names_of_all_rules);

impl StoredName for GateId {
    fn as_stored(&self, db: &Db) -> Result<Self, StoreError> {
        match db.gate_by_id(self)? {
            Some(_) => Ok(self.clone()),
            None => Ok(db.gate_names()?.find(self).unwrap_or_else(|| self.clone())),
        }
    }
}

impl StoredName for PersonId {
    /// An unknown id is normalized, ready to be given to a new person.
    fn as_stored(&self, db: &Db) -> Result<Self, StoreError> {
        if db.person_key(self)?.is_some() {
            return Ok(self.clone());
        }
        let sql = "SELECT key FROM people WHERE appearance = ? ORDER BY number LIMIT 1";
        let alike = db.query_optional(sql, [db.appearance_lookup(self)], |row| row.get(0))?;
        Ok(db
            .identity(alike)?
            .map_or_else(|| self.normalized(), |it| it.id))
    }
}

impl Db {
    fn names<T>(&self, kind: &'static str, sql: &str) -> Result<Names<T>, StoreError>
    where
        T: AsRef<str> + Clone + Ord + rusqlite::types::FromSql,
    {
        Ok(Names::new(kind, self.query_all(sql, [], |row| row.get(0))?))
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
        Ok(Names::new(
            R::KIND,
            self.query_all(sql, [R::KIND], |row| row.get(0))?,
        ))
    }

    fn node_names(&self) -> Result<Names<NodeId>, StoreError> {
        Ok(Names::new(
            "node",
            self.edge_nodes()?.into_iter().map(|it| it.id),
        ))
    }

    /// The campuses that have a zone, an edge or a setting.
    pub fn campus_names(&self) -> Result<Names<CampusId>, StoreError> {
        let zoned = self.zones()?.into_iter().map(|it| it.campus);
        let served = self.campuses()?.into_iter().map(|it| it.id);
        let set = self.all_campus_settings()?.into_iter().map(|it| it.id);
        let all = zoned.chain(served).chain(set).chain([CampusId::default()]);
        Ok(Names::new("campus", all))
    }

    /// The groups that have had a member, or were added by name.
    pub fn group_names(&self) -> Result<Names<GroupId>, StoreError> {
        Ok(Names::new("group", self.groups()?))
    }

    fn groups(&self) -> Result<BTreeSet<GroupId>, StoreError> {
        Ok(self.kv_get(GROUPS)?.unwrap_or_default())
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
            true => self.kv_put(GROUPS, &known),
            false => Ok(()),
        }
    }

    pub fn delete_group(&self, group: &GroupId) -> Result<(), StoreError> {
        let mut known = self.groups()?;
        known.remove(group);
        self.kv_put(GROUPS, &known)
    }

    /// Also accepts a revoked gate, since events outlast their gate.
    pub fn resolve_gate_filter(&self, gate: &GateId) -> Result<GateId, StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM events WHERE gate = ?1) OR EXISTS (SELECT 1 FROM gates WHERE id = ?1)";
        match self.query_one(sql, [gate], |row| row.get(0))? {
            true => Ok(gate.clone()),
            false => Ok(self.gate_names()?.require(gate)?),
        }
    }

    /// Also accepts a deleted zone.
    pub fn resolve_zone_filter(&self, zone: &ZoneId) -> Result<ZoneId, StoreError> {
        let ever = self.names("zone", "SELECT subject FROM changes WHERE kind = 'zone'")?;
        Ok(ever.require(zone)?)
    }

    pub(super) fn appearance_lookup(&self, id: &PersonId) -> Vec<u8> {
        self.keys
            .lookup("appearance", confusable_skeleton(id.as_str()).as_bytes())
    }

    /// Backfills the name index for people stored in format 1.
    pub(super) fn index_names(&self) -> Result<(), StoreError> {
        let sql = "SELECT key FROM people WHERE appearance IS NULL";
        let mut groups = BTreeSet::new();
        for key in self.query_all::<PersonKey>(sql, [], |row| row.get(0))? {
            if let Some(Profile {
                id, groups: own, ..
            }) = default_if_damaged(self.person(key))?.map(|it| it.profile)
            {
                let sql = "UPDATE people SET appearance = ? WHERE key = ?";
                self.execute(sql, (self.appearance_lookup(&id), key))?;
                groups.extend(own);
            }
        }
        self.add_groups(groups.iter())
    }

    /// Names that look the same, which only format 1 allowed. Each keeps its exact spelling.
    pub fn collisions(&self) -> Result<Vec<Collision>, StoreError> {
        let sql = "
            SELECT key FROM people WHERE appearance IN (
                SELECT appearance FROM people GROUP BY appearance HAVING count(*) > 1 LIMIT 100
            )";
        let mut people = Vec::new();
        for key in self.query_all(sql, [], |row| row.get(0))? {
            people.extend(self.identity(key)?.map(|it| it.id));
        }
        let all = [
            Names::new("person", people).collisions(),
            self.group_names()?.collisions(),
            self.campus_names()?.collisions(),
            self.zone_names()?.collisions(),
            self.gate_names()?.collisions(),
            self.rule_names::<menshen_access::Schedule>()?.collisions(),
            self.rule_names::<menshen_access::Calendar>()?.collisions(),
            self.rule_names::<ShiftRecord>()?.collisions(),
            self.token_names()?.collisions(),
        ];
        Ok(all.concat())
    }
}
