//! Certificates for edges: signed by the centre's own CA, or ordered once over ACME for all edges.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use menshen_net::tls::acme::Challenges;
use menshen_net::tls::{LOOPBACK_NAMES, Validity, acme, certificate_names, read_bundle};
use menshen_store::Db;
use menshen_store::fleet::EdgeNode;
use proxy_config::HostPattern;
use tokio::time::{sleep, timeout};

use super::{Centre, lock};
use crate::ProxyHandles;
use crate::wire::{PING_INTERVAL, RpcResponse};

/// Let's Encrypt's limit.
const MAX_NAMES: usize = 100;
const MAX_QUEUED_ORDERS: usize = 1000;
/// Shared by all edges, to stay within Let's Encrypt's limit of five failures an hour.
const RETRY_DELAY: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct AcmeOrders {
    /// The order at the front is in progress.
    queue: VecDeque<Vec<String>>,
    failed: Vec<(Vec<String>, Instant, String)>,
    challenges: Challenges,
}

impl AcmeOrders {
    pub fn challenges_for(&self, node: &EdgeNode) -> Challenges {
        let own = self
            .challenges
            .iter()
            .filter(|(name, _)| is_name_allowed(node, name));
        own.map(|(name, digest)| (name.clone(), digest.clone()))
            .collect()
    }
}

/// Another spelling of a name would pass for it at a client, and not be found among the claims.
fn is_canonical(name: &str) -> bool {
    match name.parse::<IpAddr>() {
        Ok(address) => address.to_string() == name,
        Err(_) => (name.strip_prefix("*.").unwrap_or(name).split('.')).all(|label| {
            let is_plain = |it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
            !label.is_empty() && label.bytes().all(is_plain)
        }),
    }
}

fn is_name_allowed(node: &EdgeNode, name: &str) -> bool {
    let covers = |allowed: &String| {
        allowed == name
            || allowed
                .strip_prefix('*')
                .is_some_and(|end| end.starts_with('.') && name.ends_with(end))
    };
    is_canonical(name) && (node.names.is_empty() || node.names.iter().any(covers))
}

impl Centre {
    /// Leaves out the names that another campus or the centre has.
    async fn claim_names(
        &self,
        node: &EdgeNode,
        names: &mut Vec<String>,
        handles: &ProxyHandles,
    ) -> Result<()> {
        let config = handles.builder.borrow().config.clone();
        let (edge, mut asked) = (node.clone(), names.clone());
        asked.retain(|it| !LOOPBACK_NAMES.contains(&it.as_str()));
        let hosts = config.sites.iter().flat_map(|site| site.hosts.clone());
        // The admin address has the machine's names.
        let of_centre = certificate_names(&Vec::from_iter(hosts.chain([HostPattern::Any])));
        let claim = move |db: &Db| db.claim_host_names(&edge, &asked, &of_centre);
        let taken = self.services.store.write(claim).await?;
        if taken.is_empty() {
            return Ok(());
        }
        let why = format!(
            "another campus or the centre has {taken:?}; to share, run `menshen nodes allow {} NAME…`",
            node.id.as_str()
        );
        // A site that matches any host asks for its machine's addresses too, and needs few of them.
        ensure!(names.iter().any(|it| it == "localhost"), why);
        tracing::warn!("edge {} gets fewer names than it asked for: {why}", node.id);
        names.retain(|it| !taken.contains(it));
        Ok(())
    }

    pub(super) async fn certificate(
        &self,
        node: &EdgeNode,
        mut names: Vec<String>,
        is_public: bool,
        handles: &ProxyHandles,
    ) -> Result<RpcResponse> {
        ensure!(
            !is_public || names.len() <= MAX_NAMES,
            "a public certificate has at most {MAX_NAMES} names"
        );
        let refused = Vec::from_iter(names.extract_if(.., |name| !is_name_allowed(node, name)));
        // A site that matches any host requests every address of its machine, so names that are not
        // allowed are dropped from a private certificate.
        if names.is_empty() || is_public && !refused.is_empty() {
            bail!("this edge may not have the names {refused:?}");
        }
        self.claim_names(node, &mut names, handles).await?;
        if !is_public {
            return Ok(RpcResponse::Text(
                self.services.authority.issue_to_edge(names)?,
            ));
        }
        names.sort();
        let file = self.certificate_file(&names, handles)?;
        if read_bundle(&file).is_ok_and(|key| !Validity::from_chain(&key).is_due_for_renewal()) {
            return Ok(RpcResponse::Text(std::fs::read_to_string(file)?));
        }
        let mut orders = lock(&self.acme_orders);
        orders
            .failed
            .retain(|(_, at, _)| at.elapsed() < RETRY_DELAY);
        if let Some((.., why)) = orders.failed.iter().find(|(failed, ..)| *failed == names) {
            bail!("{why}");
        }
        if !orders.queue.contains(&names)
            && orders.queue.len() + orders.failed.len() < MAX_QUEUED_ORDERS
        {
            orders.queue.push_back(names);
            self.order_queued.notify_one();
        }
        Ok(RpcResponse::Later)
    }

    fn certificate_file(&self, names: &[String], handles: &ProxyHandles) -> Result<PathBuf> {
        let config = handles.builder.borrow().config.clone();
        let settings = config
            .acme
            .as_ref()
            .context("the centre's config has no [acme]")?;
        Ok(acme::certificate_file(&config.data_dir, settings, names))
    }

    pub(super) async fn order_certificates(&self, handles: &ProxyHandles) {
        let mut reloads = handles.builder.clone();
        loop {
            let Some(names) = lock(&self.acme_orders).queue.front().cloned() else {
                tokio::select! {
                    () = self.order_queued.notified() => {}
                    Ok(()) = reloads.changed() => lock(&self.acme_orders).failed.clear(),
                }
                continue;
            };
            let outcome = timeout(acme::ORDER_TIMEOUT, self.order(&names, handles)).await;
            let mut orders = lock(&self.acme_orders);
            orders.queue.pop_front();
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

    async fn order(&self, names: &[String], handles: &ProxyHandles) -> Result<()> {
        let (config, file) = (
            handles.builder.borrow().config.clone(),
            self.certificate_file(names, handles)?,
        );
        let settings = config
            .acme
            .as_ref()
            .context("the centre's config has no [acme]")?;
        // The CA may validate against any edge, so wait until all of them serve the challenge.
        let publish_challenges = async |challenges: &Challenges| {
            lock(&self.acme_orders).challenges = challenges.clone();
            let nodes = self.services.store.read_bulk(Db::edge_nodes).await?;
            let began = Instant::now();
            let has_challenges = |(node, seen): &(EdgeNode, super::LastHeartbeat)| {
                seen.ping.challenges == lock(&self.acme_orders).challenges_for(node)
            };
            while began.elapsed() < 5 * PING_INTERVAL
                && !self.live_edges(nodes.clone()).iter().all(has_challenges)
            {
                sleep(PING_INTERVAL / 20).await;
            }
            Ok(())
        };
        let pem = acme::order(names, settings, &config.data_dir, publish_challenges).await?;
        Ok(menshen_runtime::files::write_atomic(&file, &pem, 0o600)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_one_spelling() {
        for name in ["a.test", "*.a-b.test", "pop_1", "10.0.0.1", "fe80::1"] {
            assert!(is_canonical(name), "{name}");
        }
        for name in ["A.test", "a.test.", "a*.test", "*.*.test", "*", "fe80:0::1"] {
            assert!(!is_canonical(name), "{name}");
        }
    }
}
