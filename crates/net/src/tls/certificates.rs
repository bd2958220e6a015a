//! Each site's certificate, selected by SNI.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use jiff::Timestamp;
use menshen_runtime::files::write_atomic;
use proxy_config::{CertificateSource, Config, FleetRole, HostMap, HostPattern, Site};
use rustls::pki_types::DnsName;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;

use super::client_auth::SITE_WANTS_CERTIFICATE;
use super::{ACME, Authority, Identity, Validity, acme, pem};

/// The folder, in an edge's data folder, for what it receives from its centre.
pub const FLEET_FOLDER: &str = "fleet";

/// The listeners' certificate resolver. It outlives reloads.
#[derive(Debug)]
pub struct Certificates {
    pub sites: ArcSwap<SiteCertificates>,
    /// Certificates for pending TLS-ALPN-01 challenges, by name (RFC 8737).
    challenges: ArcSwap<HashMap<String, Arc<CertifiedKey>>>,
}

/// The certificates of one config.
#[derive(Debug)]
pub struct SiteCertificates {
    hosts: HostMap,
    pub all: Vec<Arc<SiteCertificate>>,
    /// For each of `all`, whether its site has `client_ca`.
    asks_clients: Vec<bool>,
    /// Stored certificates issued for other host lists, served while a site waits for its own. The
    /// key is whether the certificate is public, and one of its names.
    fallbacks: HashMap<(bool, String), (Arc<CertifiedKey>, Timestamp)>,
}

#[derive(Debug)]
pub struct SiteCertificate {
    pub hosts: Vec<HostPattern>,
    source: CertificateSource,
    /// Where a certificate from ACME or from a centre is stored, with its key.
    pub stored_file: Option<PathBuf>,
    pub identity: Arc<Identity>,
    /// Signed by this node's CA, perhaps only until ACME or the centre issues one.
    pub is_self_issued: AtomicBool,
}

impl SiteCertificate {
    pub fn names(&self) -> Vec<String> {
        certificate_names(&self.hosts)
    }

    pub fn is_public(&self) -> bool {
        self.source == CertificateSource::Acme
    }

    /// Starts serving this certificate and key, and stores them for the next start.
    pub fn install(&self, text: &str) -> Result<()> {
        let file = self
            .stored_file
            .as_ref()
            .context("the site keeps no certificate")?;
        let issued = pem::parse_bundle(file, text)?;
        ensure!(
            Validity::from_chain(&issued).until > Timestamp::now(),
            "it came expired; is the clock right?"
        );
        self.identity.replace(issued);
        self.is_self_issued.store(false, Ordering::Relaxed);
        if let Err(error) = write_atomic(file, text, 0o600) {
            tracing::error!(
                "cannot save {}, so a restart will ask for it again: {error}",
                file.display()
            );
        }
        Ok(())
    }
}

impl SiteCertificates {
    pub fn new(
        config: &Config,
        authority: &Authority,
        previous: Option<&Self>,
    ) -> Result<Arc<Self>> {
        let file_of = |site: &Site| {
            let hosts = Vec::from_iter(site.hosts.iter().map(ToString::to_string));
            let edge_file = |kind| {
                Some(
                    config
                        .data_dir
                        .join(FLEET_FOLDER)
                        .join(format!("{kind}-{}", acme::file_name(&hosts))),
                )
            };
            match (&site.tls, config.has_role(FleetRole::Edge)) {
                (CertificateSource::Acme, false) => Some(acme::certificate_file(
                    &config.data_dir,
                    config.acme.as_ref()?,
                    &hosts,
                )),
                (CertificateSource::Acme, true) => edge_file("public"),
                (CertificateSource::NodeCa, true) => edge_file("own"),
                _ => None,
            }
        };
        Self::from_sites(&config.sites, file_of, authority, previous)
    }

    fn from_sites(
        sites: &[Site],
        file_of: impl Fn(&Site) -> Option<PathBuf>,
        authority: &Authority,
        previous: Option<&Self>,
    ) -> Result<Arc<Self>> {
        let earlier = previous.iter().flat_map(|previous| &previous.all);
        let earlier: HashMap<_, _> = earlier.map(|it| ((&it.hosts, &it.source), it)).collect();
        let certificate = |site: &Site| -> Result<_> {
            let stored_file = file_of(site);
            let existing = earlier
                .get(&(&site.hosts, &site.tls))
                .filter(|it| it.stored_file == stored_file);
            let stored = || pem::read_bundle(stored_file.as_ref()?).ok();
            let (identity, is_self_issued) = match (&site.tls, existing) {
                (CertificateSource::Files(files), _) => (
                    Identity::from_files(files, existing.map(|it| &it.identity))?,
                    false,
                ),
                (_, Some(existing)) => return Ok(Arc::clone(existing)),
                _ => match stored() {
                    Some(key) => (Identity::new(key).into(), false),
                    None => (
                        Identity::new(authority.issue(certificate_names(&site.hosts))?).into(),
                        true,
                    ),
                },
            };
            Ok(Arc::new(SiteCertificate {
                hosts: site.hosts.clone(),
                source: site.tls.clone(),
                is_self_issued: is_self_issued.into(),
                stored_file,
                identity,
            }))
        };
        let all: Vec<_> = sites.iter().map(certificate).collect::<Result<_>>()?;
        let waiting = all
            .iter()
            .filter(|it| it.is_self_issued.load(Ordering::Relaxed));
        let folders =
            BTreeSet::from_iter(waiting.filter_map(|it| it.stored_file.as_ref()?.parent()));
        Ok(Arc::new(Self {
            hosts: HostMap::new(sites),
            asks_clients: sites.iter().map(|it| it.client_ca.is_some()).collect(),
            fallbacks: load_stored(folders),
            all,
        }))
    }

    fn fallback_for(&self, site: &SiteCertificate, name: &str) -> Option<Arc<CertifiedKey>> {
        let wildcard = format!("*.{}", name.split_once('.').unwrap_or_default().1);
        let existing = [name.to_ascii_lowercase(), wildcard]
            .map(|name| self.fallbacks.get(&(site.is_public(), name)));
        let valid = existing
            .into_iter()
            .flatten()
            .find(|(_, until)| *until > Timestamp::now());
        valid.map(|(key, _)| key.clone())
    }
}

impl Certificates {
    pub fn new(sites: Arc<SiteCertificates>) -> Arc<Self> {
        Arc::new(Self {
            sites: sites.into(),
            challenges: ArcSwap::default(),
        })
    }

    /// One certificate for this machine's own names.
    pub fn for_this_machine(authority: &Authority) -> Result<Arc<Self>> {
        let site = Site::for_any_host(Vec::new());
        SiteCertificates::from_sites(&[site], |_| None, authority, None).map(Self::new)
    }

    /// Replaces any earlier challenges.
    pub fn set_challenges(&self, challenges: &acme::Challenges) -> Result<()> {
        let answer = |(name, digest): (&String, &Vec<u8>)| {
            Ok((
                name.clone(),
                acme::challenge_certificate(name, digest)?.into(),
            ))
        };
        let answers = challenges.iter().map(answer).collect::<Result<_>>()?;
        self.challenges.store(Arc::new(answers));
        Ok(())
    }

    /// Whether any site is still self-issued while it waits for a certificate from the centre.
    pub fn awaits_centre(&self) -> bool {
        let sites = self.sites.load();
        sites.all.iter().any(|it| {
            it.stored_file.is_some() && !it.is_public() && it.is_self_issued.load(Ordering::Relaxed)
        })
    }

    /// Reissues the self-issued certificates, for the machine's current addresses.
    pub fn renew_self_issued(&self, authority: &Authority) -> Result<()> {
        for site in &self.sites.load_full().all {
            if site.is_self_issued.load(Ordering::Relaxed) {
                site.identity
                    .replace(authority.issue(certificate_names(&site.hosts))?);
            }
        }
        Ok(())
    }
}

impl ResolvesServerCert for Certificates {
    /// A client that connects by IP address sends no name. It gets the `*` site, or the first.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        SITE_WANTS_CERTIFICATE.set(false);
        if hello.alpn().is_some_and(|offered| offered.eq([ACME])) {
            return self.challenges.load().get(name).cloned();
        }
        let sites = self.sites.load();
        let index = sites.hosts.find_site(name).unwrap_or(0);
        let site = sites.all.get(index)?;
        SITE_WANTS_CERTIFICATE.set(sites.asks_clients[index]);
        let is_waiting = site.stored_file.is_some() && site.is_self_issued.load(Ordering::Relaxed);
        let earlier = is_waiting.then(|| sites.fallback_for(site, name));
        earlier.flatten().or_else(|| Some(site.identity.key()))
    }
}

/// For each name, the stored certificate that expires last.
fn load_stored(
    folders: BTreeSet<&Path>,
) -> HashMap<(bool, String), (Arc<CertifiedKey>, Timestamp)> {
    let files = folders
        .into_iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten();
    let mut existing = Vec::from_iter(files.filter_map(|file| {
        let is_from_centre = file.path().parent()?.ends_with(FLEET_FOLDER)
            && file.file_name().as_encoded_bytes().starts_with(b"own-");
        let key = pem::read_bundle(&file.path()).ok()?;
        Some((
            Validity::from_chain(&key).until,
            !is_from_centre,
            Arc::new(key),
        ))
    }));
    existing.sort_by_key(|(until, ..)| *until);
    let mut by_name = HashMap::new();
    for (until, is_public, key) in &existing {
        let leaf = key
            .cert
            .first()
            .and_then(|der| x509_parser::parse_x509_certificate(der).ok());
        let listed = leaf
            .iter()
            .filter_map(|(_, leaf)| leaf.subject_alternative_name().ok()?);
        for name in listed.flat_map(|it| &it.value.general_names) {
            if let GeneralName::DNSName(name) = name {
                by_name.insert(
                    (*is_public, name.to_ascii_lowercase()),
                    (key.clone(), *until),
                );
            }
        }
    }
    by_name
}

pub const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// `"*"` stands for this machine's name and addresses.
pub fn certificate_names(hosts: &[HostPattern]) -> Vec<String> {
    let mut names = BTreeSet::new();
    for host in hosts {
        if *host != HostPattern::Any {
            names.insert(host.to_string());
            continue;
        }
        names.extend(LOOPBACK_NAMES.map(String::from));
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
