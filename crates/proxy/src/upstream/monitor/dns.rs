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

use super::Way;

const SHORTEST_LIFE: Duration = Duration::from_secs(1);
const LONGEST_LIFE: Duration = Duration::from_secs(300);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// A resolver reads `resolv.conf` and `hosts` once, so it is rebuilt this often.
const RESOLVER_LIFE: Duration = Duration::from_secs(30);

/// The current resolver, which all names share.
#[derive(Clone, Default)]
pub struct Resolvers(Rc<RefCell<Option<Made>>>);

struct Made {
    resolver: Rc<TokioResolver>,
    servers: Vec<SocketAddr>,
    at: Instant,
}

impl Resolvers {
    fn asking(&self, servers: &[SocketAddr]) -> Result<Rc<TokioResolver>> {
        let mut latest = self.0.borrow_mut();
        latest.take_if(|made| made.servers != servers || made.at.elapsed() > RESOLVER_LIFE);
        if let Some(made) = &*latest {
            return Ok(made.resolver.clone());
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
        options.negative_max_ttl = Some(SHORTEST_LIFE);
        let resolver = Rc::new(builder.build()?);
        *latest = Some(Made {
            resolver: resolver.clone(),
            servers: servers.to_vec(),
            at: Instant::now(),
        });
        Ok(resolver)
    }

    /// Returns the addresses and their TTL.
    async fn resolve(&self, way: &Way) -> Result<(Vec<IpAddr>, Duration)> {
        let found = self.ask_dns(way).await;
        if found.is_err() && way.key.dns_servers.is_empty() {
            // NSS or mDNS may know it.
            let asking = tokio::net::lookup_host((way.key.origin.host.as_str(), 0));
            if let Ok(Ok(known)) = tokio::time::timeout(QUERY_TIMEOUT, asking).await {
                return Ok((known.map(|it| it.ip()).collect(), RESOLVER_LIFE));
            }
        }
        found
    }

    async fn ask_dns(&self, way: &Way) -> Result<(Vec<IpAddr>, Duration)> {
        // Parsed as ASCII, because IDNA rules would reject an underscore.
        let name = &Name::from_ascii(&way.key.origin.host)?;
        let listed = Hosts::from_system()
            .map(|hosts| listed(&hosts, name))
            .unwrap_or_default();
        if !listed.is_empty() {
            return Ok((listed, RESOLVER_LIFE));
        }
        let resolver = self.asking(&way.key.dns_servers)?;
        let found = resolver.lookup_ip(name.clone()).await?;
        let mut addresses = Vec::from_iter(found.iter());
        // `lookup_ip` hides one family's failure, which would drop the addresses in use.
        let had_ipv4 = way
            .heading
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
fn listed(hosts: &Hosts, name: &Name) -> Vec<IpAddr> {
    let look = |kind| hosts.lookup_static_host(&Query::query(name.clone(), kind));
    let found = [RecordType::A, RecordType::AAAA].map(look);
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

pub async fn keep_resolving(way: &Way, resolvers: &Resolvers) {
    let (name, mut retry) = (&way.key.origin.host, None);
    loop {
        let pause = match resolvers.resolve(way).await {
            Ok((addresses, life)) => {
                if retry.take().is_some() {
                    tracing::info!("{name} resolves again");
                }
                way.heading
                    .send_modify(|heading| heading.addresses = Some(addresses));
                life.clamp(SHORTEST_LIFE, LONGEST_LIFE)
            }
            Err(error) => {
                if retry.is_none() {
                    tracing::warn!("cannot resolve {name}, so any earlier answer stays: {error}");
                }
                way.heading.send_modify(|heading| {
                    heading.addresses.get_or_insert_default();
                });
                *retry.insert(
                    retry.map_or(SHORTEST_LIFE, |last: Duration| LONGEST_RETRY.min(2 * last)),
                )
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
            listed(&hosts, &Name::from_ascii("www.example.com").unwrap()),
            [IpAddr::from([10, 0, 0, 5])]
        );
        assert!(listed(&hosts, &Name::from_ascii("example.com").unwrap()).is_empty());
    }
}
