//! Each site's certificate, chosen by the name that the client asks for.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwap;
use proxy_config::{HostMap, HostPattern, Site};
use rustls::pki_types::DnsName;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::{Authority, read_identity};

#[derive(Debug)]
pub struct Certificates {
    hosts: HostMap,
    sites: Vec<SiteCertificate>,
}

#[derive(Debug)]
struct SiteCertificate {
    current: ArcSwap<CertifiedKey>,
    /// Set if the node's own authority signs for this site.
    signed_for: Option<Vec<HostPattern>>,
}

impl Certificates {
    pub fn new(sites: &[Site], authority: &Authority) -> Result<Arc<Self>> {
        let certificate = |site: &Site| -> Result<_> {
            let (key, signed_for) = match &site.tls {
                Some(files) => (read_identity(files)?, None),
                None => (
                    authority.issue(names(&site.hosts))?,
                    Some(site.hosts.clone()),
                ),
            };
            Ok(SiteCertificate {
                current: ArcSwap::from_pointee(key),
                signed_for,
            })
        };
        Ok(Arc::new(Self {
            hosts: HostMap::new(sites),
            sites: sites.iter().map(certificate).collect::<Result<_>>()?,
        }))
    }

    /// One certificate for this machine's own names.
    pub fn of_this_machine(authority: &Authority) -> Result<Arc<Self>> {
        let site = Site {
            hosts: vec![HostPattern::Any],
            tls: None,
            routes: Vec::new(),
        };
        Self::new(&[site], authority)
    }

    /// Signs the node's own certificates afresh, for the addresses that the machine has now.
    pub fn renew(&self, authority: &Authority) -> Result<()> {
        for site in &self.sites {
            if let Some(hosts) = &site.signed_for {
                site.current.store(Arc::new(authority.issue(names(hosts))?));
            }
        }
        Ok(())
    }
}

impl ResolvesServerCert for Certificates {
    /// A client that connects by IP address sends no name. It gets the `*` site, or the first.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let index = self.hosts.site_of(hello.server_name().unwrap_or_default());
        Some(self.sites.get(index.unwrap_or(0))?.current.load_full())
    }
}

fn names(hosts: &[HostPattern]) -> Vec<String> {
    let mut names = BTreeSet::new();
    for host in hosts {
        if *host != HostPattern::Any {
            names.insert(host.to_string());
            continue;
        }
        names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
        let machine = gethostname::gethostname()
            .to_string_lossy()
            .to_ascii_lowercase();
        if DnsName::try_from(machine.as_str()).is_ok() {
            names.insert(machine);
        }
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let addresses = interfaces.iter().map(|interface| interface.ip());
        names.extend(addresses.map(|address| address.to_string()));
    }
    names.into_iter().collect()
}
