//! `/v1/backup`: streams an encrypted backup.

mod folder;
pub mod kept;

use std::io;
use std::io::Write;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use menshen_diagnostics::HISTORY_FILE;
use menshen_exchange::Problem;
use menshen_exchange::problem::internal;
use menshen_net::tls::AUTHORITY_FILES;
use menshen_people::migration::EMBEDDERS_FOLDER;
use menshen_runtime::token::OWNER_TOKEN_FILE;
use menshen_store::{Backup, Store, StoreError};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

pub use self::folder::Backups;
use crate::{AdminState, CallerGrant};

struct ChannelWriter(mpsc::Sender<io::Result<Bytes>>);

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes)));
        sent.map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Make a backup, encrypted under the master key
#[utoipa::path(post, path = "/v1/backup", responses((status = 200, content_type = "application/octet-stream")))]
pub async fn download(
    State(admin): AdminState,
    Extension(by): CallerGrant,
) -> Result<impl IntoResponse, Problem> {
    let permit = admin.backups.permit()?;
    admin.write_audit(by, "backup", None, json!({})).await?;
    let copied = spawn_blocking(move || snapshot(&admin.store).map(|it| (it, permit)));
    let (backup, permit) = copied.await.map_err(internal)??;

    Ok(stream(move |out| {
        let _permit = permit;
        backup.write_to(out)
    }))
}

/// Sends what `write` writes, which may block.
fn stream(
    write: impl FnOnce(&mut ChannelWriter) -> io::Result<()> + Send + 'static,
) -> impl IntoResponse {
    let (send, mut chunks) = mpsc::channel(2);
    spawn_blocking(move || {
        let mut out = ChannelWriter(send);
        if let Err(error) = write(&mut out) {
            tracing::error!("a backup broke off: {error}");
            let _ = out.0.blocking_send(Err(error));
        }
    });
    let body = Body::from_stream(futures_util::stream::poll_fn(move |cx| {
        chunks.poll_recv(cx)
    }));
    ([(CONTENT_TYPE, "application/octet-stream")], body)
}

/// Blocks.
fn snapshot(store: &Store) -> Result<Backup, StoreError> {
    let others = [
        &AUTHORITY_FILES[..],
        &[
            OWNER_TOKEN_FILE,
            HISTORY_FILE,
            EMBEDDERS_FOLDER,
            menshen_admin::GUARDS_FILE,
            menshen_keys::KEYS_FILE,
        ],
    ]
    .concat();
    store.backup(&others)
}
