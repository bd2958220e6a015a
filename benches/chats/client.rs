//! One user of a chat API, on HTTP/1.1 as the official SDKs are. It treats every proxy alike: after a
//! break it asks again, with `Last-Event-ID` if it was given an id.

use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use memchr::memmem::Finder;
use quinn::rustls::ClientConfig;
use quinn::rustls::pki_types::ServerName;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};
use tokio_rustls::TlsConnector;

use crate::{Outage, PROVIDER_PORTS, Run};

/// As in OpenAI's SDK.
const RETRIES: usize = 2;
const RETRY_DELAY: Duration = Duration::from_millis(500);

type Sender = SendRequest<Full<Bytes>>;

pub struct Client {
    run: Rc<Run>,
    tls: TlsConnector,
    credential: String,
    connection: Option<Sender>,
    content: Finder<'static>,
}

/// How far one question has got.
#[derive(Default)]
struct Progress {
    number: usize,
    /// Set once there is a connection, so that the first token's time leaves out the handshake.
    asked: Option<Instant>,
    last_id: Option<Vec<u8>>,
    next_token: usize,
    outage: Option<Outage>,
}

enum End {
    Done,
    Lost(Outage, Incoming),
}

async fn handshake(io: impl AsyncRead + AsyncWrite + Unpin + 'static) -> Result<Sender> {
    let (sender, connection) = http1::handshake(TokioIo::new(io)).await?;
    spawn_local(connection);
    Ok(sender)
}

impl Client {
    pub fn new(run: &Rc<Run>, tls: &Arc<ClientConfig>, key: &str) -> Self {
        Self {
            run: run.clone(),
            tls: tls.clone().into(),
            credential: format!("Bearer {key}"),
            connection: None,
            content: Finder::new(r#""content":" "#),
        }
    }

    pub async fn ask(&mut self, number: usize) {
        let outage = self.run.ledger.borrow().questions[number].outage;
        let mut progress = Progress {
            number,
            outage,
            ..Progress::default()
        };
        let (mut retries, mut _unread) = (0..RETRIES, None);
        loop {
            match self.attempt(&mut progress).await {
                Ok(End::Done) => {
                    break self.run.ledger.borrow_mut().questions[number].is_answered = true;
                }
                Ok(End::Lost(outage, body)) => {
                    let lost = (self.connection.take(), body);
                    _unread = Some(lost).filter(|_| outage.is_silent);
                    sleep(outage.length).await;
                }
                Err(error) => {
                    self.connection = None;
                    self.run
                        .ledger
                        .borrow_mut()
                        .errors
                        .push(format!("{error:#}"));
                    if retries.next().is_none() {
                        break;
                    }
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    async fn connect(&mut self) -> Result<&mut Sender> {
        if let Some(mut sender) = self.connection.take()
            && sender.ready().await.is_ok()
        {
            return Ok(self.connection.insert(sender));
        }
        let plain = TcpStream::connect((Ipv4Addr::LOCALHOST, self.run.args.port)).await?;
        plain.set_nodelay(true)?;
        let sender = match PROVIDER_PORTS.contains(&self.run.args.port) {
            true => handshake(plain).await?,
            false => {
                handshake(
                    self.tls
                        .connect(ServerName::try_from("localhost")?, plain)
                        .await?,
                )
                .await?
            }
        };
        Ok(self.connection.insert(sender))
    }

    async fn attempt(&mut self, progress: &mut Progress) -> Result<End> {
        let messages = json!([
            { "role": "system", "content": "Answer briefly, and say when you do not know. ".repeat(40) },
            { "role": "user", "content": progress.number.to_string() },
        ]);
        let prompt =
            json!({ "model": "gpt-4o", "stream": true, "max_tokens": 1000, "messages": messages });
        let mut request = Request::post("/v1/chat/completions")
            .header(HOST, "localhost")
            .header(AUTHORIZATION, &self.credential)
            .header(CONTENT_TYPE, "application/json")
            .header("idempotency-key", progress.number);
        if let Some(id) = &progress.last_id {
            request = request.header("last-event-id", &id[..]);
        }
        let request = request.body(prompt.to_string().into())?;
        let sender = self.connect().await?;
        progress.asked.get_or_insert_with(Instant::now);
        let response = sender.send_request(request).await?;
        ensure!(response.status() == StatusCode::OK, "{}", response.status());

        let (mut body, mut unread, mut is_done) = (response.into_body(), Vec::new(), false);
        let mut lines_read = 0;
        while let Some(frame) = body.frame().await {
            unread.extend_from_slice(&frame?.into_data().unwrap_or_default());
            while let Some(length) = memchr::memchr(b'\n', &unread[lines_read..]) {
                lines_read += length + 1;
                if length > 0 {
                    continue;
                }
                is_done |= self.read_event(&unread[..lines_read], progress)?;
                unread.drain(..std::mem::take(&mut lines_read));
                if let Some(outage) = progress
                    .outage
                    .take_if(|it| it.after_tokens == progress.next_token)
                {
                    return Ok(End::Lost(outage, body));
                }
            }
        }
        if !is_done {
            bail!("the stream ended early");
        }
        Ok(End::Done)
    }

    /// Returns whether it was the last.
    fn read_event(&self, event: &[u8], progress: &mut Progress) -> Result<bool> {
        let last_line = event.trim_ascii_end().rsplit(|it| *it == b'\n').next();
        if let Some(id) = last_line.and_then(|it| it.strip_prefix(b"id: ")) {
            id.clone_into(progress.last_id.get_or_insert_default());
        }
        let ledger = &mut *self.run.ledger.borrow_mut();
        let (question, is_done) = (
            &mut ledger.questions[progress.number],
            event.starts_with(b"data: [DONE]"),
        );
        ledger.events += 1;
        if let Some(at) = self.content.find(event) {
            let digits = event[at + self.content.needle().len()..]
                .split(|it| *it == b'"')
                .next();
            let token: usize = str::from_utf8(digits.context("no token")?)?.parse()?;
            question.has_repeat_or_gap |= token != progress.next_token;
            question.first_token = question
                .first_token
                .or_else(|| Some(progress.asked?.elapsed()));
            progress.next_token = token + 1;
        }
        question.has_repeat_or_gap |= is_done && progress.next_token != self.run.args.tokens;
        Ok(is_done)
    }
}
