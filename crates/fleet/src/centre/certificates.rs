//! Certificates for edges: signed by the centre's own CA, or ordered once over ACME for all edges.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use menshen_net::tls::acme::Challenges;
use menshen_net::tls::{Validity, acme, read_kept};
use menshen_store::Db;
use menshen_store::fleet::Member;
use tokio::time::{sleep, timeout};

use super::{Centre, lock};
use crate::Running;
use crate::wire::{Answer, PING_EVERY};

/// Let's Encrypt's limit.
const MAX_NAMES: usize = 100;
const MAX_WAITING: usize = 1000;
/// Shared by all edges, to stay within Let's Encrypt's limit of five failures an hour.
const AFTER_FAILURE: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct Orders {
    /// The order at the front is in progress.
    waiting: VecDeque<Vec<String>>,
    failed: Vec<(Vec<String>, Instant, String)>,
    challenges: Challenges,
}

impl Orders {
    pub fn challenges_for(&self, member: &Member) -> Challenges {
        let own = self
            .challenges
            .iter()
            .filter(|(name, _)| may_be(member, name));
        own.map(|(name, digest)| (name.clone(), digest.clone()))
            .collect()
    }
}

fn may_be(member: &Member, name: &str) -> bool {
    let covers = |allowed: &String| {
        allowed == name
            || allowed
                .strip_prefix('*')
                .is_some_and(|end| end.starts_with('.') && name.ends_with(end))
    };
    member.names.is_empty() || member.names.iter().any(covers)
}

impl Centre {
    pub(super) fn certificate(
        &self,
        member: &Member,
        mut names: Vec<String>,
        is_public: bool,
        running: &Running,
    ) -> Result<Answer> {
        ensure!(
            !is_public || names.len() <= MAX_NAMES,
            "a public certificate has at most {MAX_NAMES} names"
        );
        let refused = Vec::from_iter(names.extract_if(.., |name| !may_be(member, name)));
        // A site that matches any host requests every address of its machine, so names that are not
        // allowed are dropped from a private certificate.
        if names.is_empty() || is_public && !refused.is_empty() {
            bail!("this edge may not have the names {refused:?}");
        } else if !is_public {
            return Ok(Answer::Text(self.parts.authority.issue_to_edge(names)?));
        }
        names.sort();
        let file = self.file_of(&names, running)?;
        if read_kept(&file).is_ok_and(|key| !Validity::of(&key).is_due()) {
            return Ok(Answer::Text(std::fs::read_to_string(file)?));
        }
        let mut orders = lock(&self.orders);
        orders
            .failed
            .retain(|(_, at, _)| at.elapsed() < AFTER_FAILURE);
        if let Some((.., why)) = orders.failed.iter().find(|(failed, ..)| *failed == names) {
            bail!("{why}");
        }
        if !orders.waiting.contains(&names)
            && orders.waiting.len() + orders.failed.len() < MAX_WAITING
        {
            orders.waiting.push_back(names);
            self.ordered.notify_one();
        }
        Ok(Answer::Later)
    }

    fn file_of(&self, names: &[String], running: &Running) -> Result<PathBuf> {
        let config = running.blueprint.borrow().config.clone();
        let settings = config
            .acme
            .as_ref()
            .context("the centre's config has no [acme]")?;
        Ok(acme::certificate_file(&config.data_dir, settings, names))
    }

    pub(super) async fn order_certificates(&self, running: &Running) {
        let mut reloads = running.blueprint.clone();
        loop {
            let Some(names) = lock(&self.orders).waiting.front().cloned() else {
                tokio::select! {
                    () = self.ordered.notified() => {}
                    Ok(()) = reloads.changed() => lock(&self.orders).failed.clear(),
                }
                continue;
            };
            let outcome = timeout(acme::ORDER_TIMEOUT, self.order(&names, running)).await;
            let mut orders = lock(&self.orders);
            orders.waiting.pop_front();
            orders.challenges.clear();
            match outcome.unwrap_or_else(|_| Err(anyhow!("the order took too long"))) {
                Ok(()) => tracing::info!("the edges have a new certificate for {names:?}"),
                Err(error) => {
                    tracing::error!("cannot get a certificate for {names:?}: {error:#}");
                    orders
                        .failed
                        .push((names, Instant::now(), format!("{error:#}")));
                }
            }
        }
    }

    async fn order(&self, names: &[String], running: &Running) -> Result<()> {
        let (config, file) = (
            running.blueprint.borrow().config.clone(),
            self.file_of(names, running)?,
        );
        let settings = config
            .acme
            .as_ref()
            .context("the centre's config has no [acme]")?;
        // The CA may validate against any edge, so wait until all of them serve the challenge.
        let show = async |challenges: &Challenges| {
            lock(&self.orders).challenges = challenges.clone();
            let (members, began) = (
                self.parts.store.read_bulk(Db::members).await?,
                Instant::now(),
            );
            let is_shown = |(member, seen): &(Member, super::Sighting)| {
                seen.ping.challenges == lock(&self.orders).challenges_for(member)
            };
            while began.elapsed() < 5 * PING_EVERY
                && !self.live(members.clone()).iter().all(is_shown)
            {
                sleep(PING_EVERY / 20).await;
            }
            Ok(())
        };
        let pem = acme::order(names, settings, &config.data_dir, show).await?;
        Ok(menshen_runtime::files::write_whole(&file, &pem, 0o600)?)
    }
}
