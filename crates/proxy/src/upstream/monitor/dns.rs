//! Resolves an origin's name ahead of its requests, and again whenever the answer expires.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolverConfig};
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{Hosts, TokioResolver};
use tokio::time::sleep;

use super::NetworkPath;

const MIN_TTL: Duration = Duration::from_secs(1);
const MAX_TTL: Duration = Duration::from_secs(300);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(8);
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// A resolver reads `resolv.conf` and `hosts` once, so it is rebuilt this often.
const RESOLVER_TTL: Duration = Duration::from_secs(30);

/// The current resolver, which all names share.
#[derive(Clone, Default)]
pub struct Resolvers(Rc<RefCell<Option<CachedResolver>>>);

struct CachedResolver {
    resolver: Rc<TokioResolver>,
    servers: Vec<SocketAddr>,
    created_at: Instant,
}

impl Resolvers {
    fn get(&self, servers: &[SocketAddr]) -> Result<Rc<TokioResolver>> {
        let mut latest = self.0.borrow_mut();
        latest.take_if(|cached| {
            cached.servers != servers || cached.created_at.elapsed() > RESOLVER_TTL
        });
        if let Some(cached) = &*latest {
            return Ok(cached.resolver.clone());
        }
        let mut builder = match TokioResolver::builder_tokio() {
            Ok(of_system) if servers.is_empty() => of_system,
            // With no `resolv.conf`, the hosts file still answers.
            _ => {
                let config =
                    ResolverConfig::from_name_servers(servers.iter().map(server).collect());
                TokioResolver::builder_with_config(config, Default::default())
            }
        };
        let options = builder.options_mut();
        (options.ip_strategy, options.timeout) = (LookupIpStrategy::Ipv4AndIpv6, QUERY_TIMEOUT);
        options.negative_max_ttl = Some(MIN_TTL);
        let resolver = Rc::new(builder.build()?);
        *latest = Some(CachedResolver {
            resolver: resolver.clone(),
            servers: servers.to_vec(),
            created_at: Instant::now(),
        });
        Ok(resolver)
    }

    /// Returns the addresses and their TTL.
    async fn resolve(&self, network_path: &NetworkPath) -> Result<(Vec<IpAddr>, Duration)> {
        let found = self.lookup(network_path).await;
        if found.is_err() && network_path.key.dns_servers.is_empty() {
            // NSS or mDNS may know it.
            let asking = tokio::net::lookup_host((network_path.key.origin.host.as_str(), 0));
            if let Ok(Ok(known)) = tokio::time::timeout(QUERY_TIMEOUT, asking).await {
                return Ok((known.map(|it| it.ip()).collect(), RESOLVER_TTL));
            }
        }
        found
    }

    async fn lookup(&self, network_path: &NetworkPath) -> Result<(Vec<IpAddr>, Duration)> {
        // Parsed as ASCII, because IDNA rules would reject an underscore.
        let name = &Name::from_ascii(&network_path.key.origin.host)?;
        let hosts_entries = Hosts::from_system()
            .map(|hosts| hosts_entries(&hosts, name))
            .unwrap_or_default();
        if !hosts_entries.is_empty() {
            return Ok((hosts_entries, RESOLVER_TTL));
        }
        let resolver = self.get(&network_path.key.dns_servers)?;
        let found = resolver.lookup_ip(name.clone()).await?;
        let mut addresses = Vec::from_iter(found.iter());
        // `lookup_ip` hides one family's failure, which would drop the addresses in use.
        let had_ipv4 = network_path
            .path_state
            .borrow()
            .addresses
            .iter()
            .flatten()
            .any(IpAddr::is_ipv4);
        if had_ipv4 && !addresses.iter().any(IpAddr::is_ipv4) {
            match resolver.lookup(name.clone(), RecordType::A).await {
                Ok(again) => {
                    addresses.extend(again.answers().iter().filter_map(|it| it.data.ip_addr()))
                }
                Err(error) => ensure!(error.is_no_records_found(), error),
            }
        }
        ensure!(!addresses.is_empty(), "it has no address");
        Ok((
            addresses,
            found
                .valid_until()
                .saturating_duration_since(Instant::now()),
        ))
    }
}

/// Read directly, since the resolver would ask DNS for a family that the hosts file omits.
fn hosts_entries(hosts: &Hosts, name: &Name) -> Vec<IpAddr> {
    let lookup_kind = |kind| hosts.lookup_static_host(&Query::query(name.clone(), kind));
    let found = [RecordType::A, RecordType::AAAA].map(lookup_kind);
    found
        .iter()
        .flatten()
        .flat_map(|it| it.answers())
        .filter_map(|it| it.data.ip_addr())
        .collect()
}

fn server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    (server.connections.iter_mut()).for_each(|connection| connection.port = address.port());
    server
}

pub async fn run_resolver(network_path: &NetworkPath, resolvers: &Resolvers) {
    let (name, mut retry) = (&network_path.key.origin.host, None);
    loop {
        let pause = match resolvers.resolve(network_path).await {
            Ok((addresses, ttl)) => {
                if retry.take().is_some() {
                    tracing::info!("{name} resolves again");
                }
                network_path
                    .path_state
                    .send_modify(|path_state| path_state.addresses = Some(addresses));
                ttl.clamp(MIN_TTL, MAX_TTL)
            }
            Err(error) => {
                if retry.is_none() {
                    tracing::warn!("cannot resolve {name}, so any earlier answer stays: {error}");
                }
                network_path.path_state.send_modify(|path_state| {
                    path_state.addresses.get_or_insert_default();
                });
                *retry.insert(retry.map_or(MIN_TTL, |last: Duration| MAX_RETRY_DELAY.min(2 * last)))
            }
        };
        sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_one_family_in_the_hosts_file_is_the_whole_answer() {
        let mut hosts = Hosts::default();
        hosts
            .read_hosts_conf(&b"10.0.0.5 www.example.com"[..])
            .unwrap();

        assert_eq!(
            hosts_entries(&hosts, &Name::from_ascii("www.example.com").unwrap()),
            [IpAddr::from([10, 0, 0, 5])]
        );
        assert!(hosts_entries(&hosts, &Name::from_ascii("example.com").unwrap()).is_empty());
    }
}
