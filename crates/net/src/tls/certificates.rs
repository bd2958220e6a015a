//! Each site's certificate, selected by SNI.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use jiff::Timestamp;
use menshen_runtime::files::write_whole;
use proxy_config::{CertificateSource, Config, FleetRole, HostMap, HostPattern, Site};
use rustls::pki_types::DnsName;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;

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
    /// Stored certificates issued for other host lists, served while a site waits for its own. The
    /// key is whether the certificate is public, and one of its names.
    earlier: HashMap<(bool, String), (Arc<CertifiedKey>, Timestamp)>,
}

#[derive(Debug)]
pub struct SiteCertificate {
    pub hosts: Vec<HostPattern>,
    source: CertificateSource,
    /// Where a certificate from ACME or from a centre is stored, with its key.
    pub kept_file: Option<PathBuf>,
    pub identity: Arc<Identity>,
    /// Signed by this node's CA, perhaps only until ACME or the centre issues one.
    pub is_own: AtomicBool,
}

impl SiteCertificate {
    pub fn names(&self) -> Vec<String> {
        names(&self.hosts)
    }

    pub fn is_public(&self) -> bool {
        self.source == CertificateSource::Acme
    }

    /// Starts serving this certificate and key, and stores them for the next start.
    pub fn take(&self, text: &str) -> Result<()> {
        let file = self
            .kept_file
            .as_ref()
            .context("the site keeps no certificate")?;
        let issued = pem::parse_kept(file, text)?;
        ensure!(
            Validity::of(&issued).until > Timestamp::now(),
            "it came expired; is the clock right?"
        );
        self.identity.replace(issued);
        self.is_own.store(false, Ordering::Relaxed);
        if let Err(error) = write_whole(file, text, 0o600) {
            tracing::error!(
                "cannot save {}, so a restart will ask for it again: {error}",
                file.display()
            );
        }
        Ok(())
    }
}

impl SiteCertificates {
    pub fn new(config: &Config, authority: &Authority, before: Option<&Self>) -> Result<Arc<Self>> {
        let file_of = |site: &Site| {
            let hosts = Vec::from_iter(site.hosts.iter().map(ToString::to_string));
            let of_edge = |kind| {
                Some(
                    config
                        .data_dir
                        .join(FLEET_FOLDER)
                        .join(format!("{kind}-{}", acme::file_name(&hosts))),
                )
            };
            match (&site.tls, config.is(FleetRole::Edge)) {
                (CertificateSource::Acme, false) => Some(acme::certificate_file(
                    &config.data_dir,
                    config.acme.as_ref()?,
                    &hosts,
                )),
                (CertificateSource::Acme, true) => of_edge("public"),
                (CertificateSource::NodeAuthority, true) => of_edge("own"),
                _ => None,
            }
        };
        Self::of_sites(&config.sites, file_of, authority, before)
    }

    fn of_sites(
        sites: &[Site],
        file_of: impl Fn(&Site) -> Option<PathBuf>,
        authority: &Authority,
        before: Option<&Self>,
    ) -> Result<Arc<Self>> {
        let earlier = before.iter().flat_map(|before| &before.all);
        let earlier: HashMap<_, _> = earlier.map(|it| ((&it.hosts, &it.source), it)).collect();
        let certificate = |site: &Site| -> Result<_> {
            let kept_file = file_of(site);
            let kept = earlier
                .get(&(&site.hosts, &site.tls))
                .filter(|it| it.kept_file == kept_file);
            let stored = || pem::read_kept(kept_file.as_ref()?).ok();
            let (identity, is_own) = match (&site.tls, kept) {
                (CertificateSource::Files(files), _) => (
                    Identity::from_files(files, kept.map(|it| &it.identity))?,
                    false,
                ),
                (_, Some(kept)) => return Ok(Arc::clone(kept)),
                _ => match stored() {
                    Some(key) => (Identity::new(key).into(), false),
                    None => (
                        Identity::new(authority.issue(names(&site.hosts))?).into(),
                        true,
                    ),
                },
            };
            Ok(Arc::new(SiteCertificate {
                hosts: site.hosts.clone(),
                source: site.tls.clone(),
                is_own: is_own.into(),
                kept_file,
                identity,
            }))
        };
        let all: Vec<_> = sites.iter().map(certificate).collect::<Result<_>>()?;
        let waiting = all.iter().filter(|it| it.is_own.load(Ordering::Relaxed));
        let folders = BTreeSet::from_iter(waiting.filter_map(|it| it.kept_file.as_ref()?.parent()));
        Ok(Arc::new(Self {
            hosts: HostMap::new(sites),
            earlier: kept_in(folders),
            all,
        }))
    }

    fn earlier_for(&self, site: &SiteCertificate, name: &str) -> Option<Arc<CertifiedKey>> {
        let wildcard = format!("*.{}", name.split_once('.').unwrap_or_default().1);
        let kept = [name.to_ascii_lowercase(), wildcard]
            .map(|name| self.earlier.get(&(site.is_public(), name)));
        let valid = kept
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
    pub fn of_this_machine(authority: &Authority) -> Result<Arc<Self>> {
        let site = Site::for_any_host(Vec::new());
        SiteCertificates::of_sites(&[site], |_| None, authority, None).map(Self::new)
    }

    /// Replaces any earlier challenges.
    pub fn show(&self, challenges: &acme::Challenges) -> Result<()> {
        let answer = |(name, digest): (&String, &Vec<u8>)| {
            Ok((name.clone(), acme::answer(name, digest)?.into()))
        };
        let answers = challenges.iter().map(answer).collect::<Result<_>>()?;
        self.challenges.store(Arc::new(answers));
        Ok(())
    }

    /// Whether any site is still self-issued while it waits for a certificate from the centre.
    pub fn awaits_centre(&self) -> bool {
        let sites = self.sites.load();
        sites.all.iter().any(|it| {
            it.kept_file.is_some() && !it.is_public() && it.is_own.load(Ordering::Relaxed)
        })
    }

    /// Reissues the self-issued certificates, for the machine's current addresses.
    pub fn renew_own(&self, authority: &Authority) -> Result<()> {
        for site in &self.sites.load_full().all {
            if site.is_own.load(Ordering::Relaxed) {
                site.identity.replace(authority.issue(names(&site.hosts))?);
            }
        }
        Ok(())
    }
}

impl ResolvesServerCert for Certificates {
    /// A client that connects by IP address sends no name. It gets the `*` site, or the first.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        if hello.alpn().is_some_and(|offered| offered.eq([ACME])) {
            return self.challenges.load().get(name).cloned();
        }
        let sites = self.sites.load();
        let site = sites.all.get(sites.hosts.site_of(name).unwrap_or(0))?;
        let is_waiting = site.kept_file.is_some() && site.is_own.load(Ordering::Relaxed);
        let earlier = is_waiting.then(|| sites.earlier_for(site, name));
        earlier.flatten().or_else(|| Some(site.identity.key()))
    }
}

/// For each name, the stored certificate that expires last.
fn kept_in(folders: BTreeSet<&Path>) -> HashMap<(bool, String), (Arc<CertifiedKey>, Timestamp)> {
    let files = folders
        .into_iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten();
    let mut kept = Vec::from_iter(files.filter_map(|file| {
        let is_of_centre = file.path().parent()?.ends_with(FLEET_FOLDER)
            && file.file_name().as_encoded_bytes().starts_with(b"own-");
        let key = pem::read_kept(&file.path()).ok()?;
        Some((Validity::of(&key).until, !is_of_centre, Arc::new(key)))
    }));
    kept.sort_by_key(|(until, ..)| *until);
    let mut by_name = HashMap::new();
    for (until, is_public, key) in &kept {
        let own = key
            .cert
            .first()
            .and_then(|der| x509_parser::parse_x509_certificate(der).ok());
        let listed = own
            .iter()
            .filter_map(|(_, own)| own.subject_alternative_name().ok()?);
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
