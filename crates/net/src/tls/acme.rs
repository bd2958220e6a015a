//! Gets a certificate from an ACME CA (RFC 8555). Names are validated with TLS-ALPN-01, or with
//! DNS-01 if any of them is a wildcard.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, ExternalAccountKey, Identifier, NewAccount,
    NewOrder, Order, OrderStatus, RetryPolicy,
};
use menshen_runtime::files::write_atomic;
use proxy_config::Acme;
use rcgen::{CertificateParams, CustomExtension, DistinguishedName};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;

use super::authority::new_key;
use super::{pem, provider};

/// The key authorization digest for each name's TLS-ALPN-01 challenge.
pub type Challenges = BTreeMap<String, Vec<u8>>;

/// For the caller to apply.
pub const ORDER_TIMEOUT: Duration = Duration::from_secs(600);
/// The hook returns once the record is in DNS, which can take minutes.
const HOOK_TIMEOUT: Duration = Duration::from_secs(300);

const POLLING: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(90));

/// One folder per CA, so that certificates from a staging CA are never used in production.
fn folder(data_dir: &Path, acme: &Acme) -> PathBuf {
    data_dir.join("acme").join(short_hash(&acme.directory))
}

pub fn certificate_file(data_dir: &Path, acme: &Acme, names: &[String]) -> PathBuf {
    folder(data_dir, acme).join(file_name(names))
}

pub(super) fn file_name(names: &[String]) -> String {
    let mut names = names.to_vec();
    names.sort();
    let first = names
        .first()
        .into_iter()
        .flat_map(|name| name.chars())
        .take(100);
    let first =
        String::from_iter(first.filter(|it| it.is_ascii_alphanumeric() || ".-".contains(*it)));
    format!(
        "{}-{}.pem",
        first.trim_start_matches('.'),
        short_hash(&names.join(" "))
    )
}

fn short_hash(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..8])
}

/// Returns the key and certificate as PEM. `publish` must return only once the challenges are being
/// served. The caller must run one order at a time.
#[tracing::instrument(name = "acme", skip_all, fields(?names))]
pub async fn order(
    names: &[String],
    acme: &Acme,
    data_dir: &Path,
    publish: impl AsyncFn(&Challenges) -> Result<()>,
) -> Result<String> {
    let folder = folder(data_dir, acme);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)?;
    let account_file = folder.join("account.json");
    let account = account(acme, &account_file)
        .await
        .context("cannot reach the account")?;

    let identifiers = Vec::from_iter(names.iter().cloned().map(Identifier::Dns));
    let ordered = account.new_order(&NewOrder::new(&identifiers)).await;
    if let Err(instant_acme::Error::Api(problem)) = &ordered
        && (problem.r#type.as_deref()).is_some_and(|kind| kind.ends_with(":accountDoesNotExist"))
    {
        // The next attempt creates a new account.
        std::fs::remove_file(&account_file)?;
    }
    let mut order = ordered?;
    tracing::debug!("the order is placed; answering its challenges");
    if names.iter().any(|name| name.starts_with("*.")) {
        let (hook, mut records) = (
            acme.dns_hook
                .as_ref()
                .context("a wildcard needs acme.dns_hook")?,
            Vec::new(),
        );
        let validated = validate_dns(&mut order, hook, &mut records).await;
        for record in &records {
            if let Err(error) = run_hook(hook, "clear", record).await {
                tracing::warn!("{error:#}");
            }
        }
        validated?;
    } else {
        let validated = validate_tls_alpn(&mut order, &publish).await;
        publish(&Challenges::new()).await.and(validated)?;
    }

    tracing::debug!("the names are validated; requesting the certificate");
    let (key, mut request) = (new_key()?, CertificateParams::new(names)?);
    request.distinguished_name = DistinguishedName::new();
    order
        .finalize_csr(request.serialize_request(&key)?.der())
        .await?;
    Ok(key.serialize_pem() + &order.poll_certificate(&POLLING).await?)
}

async fn account(acme: &Acme, file: &Path) -> Result<Account> {
    let builder = match &acme.ca {
        Some(ca) => Account::builder_with_root(ca)?,
        None => Account::builder()?,
    };
    if file.exists() {
        let credentials = serde_json::from_str(&pem::read(file)?);
        let credentials =
            credentials.with_context(|| format!("{} is damaged; delete it", file.display()))?;
        return Ok(builder.from_credentials(credentials).await?);
    }
    let contact = acme.email.as_ref().map(|email| format!("mailto:{email}"));
    let new = NewAccount {
        contact: &Vec::from_iter(contact.as_deref()),
        terms_of_service_agreed: true,
        only_return_existing: false,
    };
    let external = acme.external_account.as_ref().map(|(id, key)| {
        let key = BASE64_URL_SAFE_NO_PAD.decode(key.trim_end_matches('='));
        anyhow::Ok(ExternalAccountKey::new(
            id.clone(),
            &key.context("acme.eab_key is not base64url")?,
        ))
    });
    let external = external.transpose()?;
    let (account, credentials) = builder
        .create(&new, acme.directory.clone(), external.as_ref())
        .await?;
    write_atomic(file, &serde_json::to_string(&credentials)?, 0o600)?;
    Ok(account)
}

async fn validate_tls_alpn(
    order: &mut Order,
    publish: &impl AsyncFn(&Challenges) -> Result<()>,
) -> Result<()> {
    let mut challenges = Challenges::new();
    for_each_pending_challenge(order, ChallengeType::TlsAlpn01, async |it| {
        challenges.insert(
            it.identifier().to_string(),
            it.key_authorization().digest().as_ref().to_vec(),
        );
        Ok(())
    })
    .await?;
    publish(&challenges).await?;
    await_validation(order, ChallengeType::TlsAlpn01, "this node on TCP port 443").await
}

/// `records` collects each name and value that may have been set, for cleanup.
async fn validate_dns(
    order: &mut Order,
    hook: &Path,
    records: &mut Vec<[String; 2]>,
) -> Result<()> {
    for_each_pending_challenge(order, ChallengeType::Dns01, async |it| {
        let name = format!(
            "_acme-challenge.{}",
            it.identifier().to_string().trim_start_matches("*.")
        );
        run_hook(
            hook,
            "set",
            records.push_mut([name, it.key_authorization().dns_value()]),
        )
        .await
    })
    .await?;
    await_validation(order, ChallengeType::Dns01, "the TXT record").await
}

async fn run_hook(hook: &Path, verb: &str, record: &[String; 2]) -> Result<()> {
    let mut command = tokio::process::Command::new(std::path::absolute(hook)?);
    let ran = command
        .arg(verb)
        .args(record)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .status();
    let what = || format!("{} {verb} {}", hook.display(), record[0]);
    let status = tokio::time::timeout(HOOK_TIMEOUT, ran)
        .await
        .with_context(what)?
        .with_context(what)?;
    ensure!(status.success(), "{} ended with {status}", what());
    Ok(())
}

async fn for_each_pending_challenge(
    order: &mut Order,
    kind: ChallengeType,
    mut act: impl AsyncFnMut(&mut instant_acme::ChallengeHandle<'_>) -> Result<()>,
) -> Result<()> {
    let mut authorizations = order.authorizations();
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        if authorization.status != AuthorizationStatus::Valid {
            let challenge = authorization.challenge(kind.clone());
            act(&mut challenge.with_context(|| format!("the authority does not offer {kind:?}"))?)
                .await?;
        }
    }
    Ok(())
}

async fn await_validation(order: &mut Order, kind: ChallengeType, sought: &str) -> Result<()> {
    for_each_pending_challenge(order, kind, async |it| Ok(it.set_ready().await?)).await?;
    let outcome = order.poll_ready(&POLLING).await;
    if matches!(outcome, Ok(OrderStatus::Ready)) {
        return Ok(());
    }
    let mut authorizations = order.authorizations();
    while let Some(Ok(mut authorization)) = authorizations.next().await {
        let state = authorization.refresh().await?;
        if let Some(problem) = state.challenges.iter().find_map(|it| it.error.as_ref()) {
            bail!(
                "the authority did not find {sought} of {}: {problem}",
                state.identifier()
            );
        }
    }
    bail!("the order ended as {:?}", outcome?)
}

/// RFC 8737 §3.
pub(super) fn challenge_certificate(name: &str, digest: &[u8]) -> Result<CertifiedKey> {
    ensure!(digest.len() == 32, "a challenge is a SHA-256 digest");
    let (key, mut params) = (new_key()?, CertificateParams::new([name.to_owned()])?);
    params.custom_extensions = vec![CustomExtension::new_acme_identifier(digest)];
    let chain = vec![params.self_signed(&key)?.der().clone()];
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    // rustls would refuse the critical extension if it were asked to check the pair.
    Ok(CertifiedKey::new(
        chain,
        provider().key_provider.load_private_key(key)?,
    ))
}
