//! Implements a site's `client_ca`.

use std::sync::Arc;

use http::StatusCode;
use menshen_exchange::{Caller, Failure, Refusal};
use menshen_net::tls::ClientAuthorities;
use rustls::CertificateError;

/// A request extension: the subject of the certificate that the site has accepted.
#[derive(Clone)]
pub struct ClientSubject(pub Arc<str>);

/// Call it once the handshake has ended.
pub fn check_certificate(
    authorities: &ClientAuthorities,
    caller: &Caller,
) -> Result<ClientSubject, Failure> {
    let connection = caller.connection.as_deref();
    let verdict = connection.and_then(|it| {
        Some(authorities.verify(it.chain.borrow().as_ref()?, caller.context.started))
    });
    let (status, detail) = match verdict {
        Some(Ok(subject)) => return Ok(ClientSubject(subject)),
        // A browser reuses a connection for any host in its certificate, and on 421 makes a new one.
        _ if connection.is_some_and(|it| it.has_had_open_site.get()) => (
            StatusCode::MISDIRECTED_REQUEST,
            "this site needs a connection of its own, with a client certificate",
        ),
        None => (
            StatusCode::FORBIDDEN,
            "this site needs a client certificate",
        ),
        Some(Err(rustls::Error::InvalidCertificate(cause))) => (
            StatusCode::FORBIDDEN,
            match cause {
                CertificateError::Revoked => "the client certificate has been revoked",
                CertificateError::ExpiredContext { .. } => "the client certificate has expired",
                CertificateError::UnknownIssuer => {
                    "the client certificate is from an unknown authority"
                }
                CertificateError::UnknownRevocationStatus => {
                    "client_crl has no list from the certificate's authority"
                }
                _ => "the client certificate is not valid for a client, or is not X.509 version 3",
            },
        ),
        Some(Err(_)) => (StatusCode::FORBIDDEN, "the client certificate is not valid"),
    };
    Err(Refusal::new(status, "certificate_required", detail).into())
}
