//! What the tour shows. Each step plays both the client and the origin, and returns what it saw.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use flate2::{Compression, GzBuilder};
use futures_util::future::{LocalBoxFuture, try_join, try_join_all};
use http_body_util::BodyExt;
use menshen_exchange::Body;
use menshen_metrics::MIGRATIONS;
use tokio::sync::mpsc::Sender;
use tokio::time::{sleep, timeout};

use super::STEP_TIMEOUT;
use super::client::{FullResponse, TourClient, expect_text};
use super::node::{Node, READ_TIMEOUT};
use super::origin::{Headers, Origin};

const SILENCE: Duration = Duration::from_secs(3);
const CONCURRENT_REQUESTS: usize = 20;
const EVENTS: &str = "text/event-stream";
const TEXT: (&str, &str) = ("content-type", "text/plain");

pub struct Fixture {
    pub node: Node,
    pub origin: Origin,
}

pub struct Step {
    pub name: &'static str,
    pub title: &'static str,
    pub run: fn(&Fixture) -> LocalBoxFuture<'_, Result<[String; 2]>>,
}

pub const STEPS: [Step; 4] = [
    Step {
        name: "quiet_stream",
        title: "A quiet event stream outlives the read timeout",
        run: |fixture| Box::pin(fixture.quiet_stream()),
    },
    Step {
        name: "migration",
        title: "A client changes its address in the middle of a stream",
        run: |fixture| Box::pin(fixture.migration()),
    },
    Step {
        name: "stale_hit",
        title: "An expired page is served at once, while one request refreshes it",
        run: |fixture| Box::pin(fixture.stale_hit()),
    },
    Step {
        name: "gzip",
        title: "What the origin compressed is delivered byte for byte",
        run: |fixture| Box::pin(fixture.gzip()),
    },
];

/// Both ends of a response in progress.
struct Pipe {
    origin: Sender<Bytes>,
    client: Body,
}

impl Pipe {
    async fn pass(&mut self, text: &'static str) -> Result<()> {
        let sent = self.origin.send(text.into()).await;
        ensure!(sent.is_ok(), "the node hung up on the origin");
        expect_text(&mut self.client, text).await
    }
}

impl Fixture {
    async fn quiet_stream(&self) -> Result<[String; 2]> {
        let client = TourClient::connect(&self.node).await?;
        let mut events = self.pipe(&client, "/events", EVENTS).await?;
        let mut download = self.pipe(&client, "/download", "text/plain").await?;

        let start = Instant::now();
        let cut = async { (download.client.frame().await, start.elapsed()) };
        let ((end, lasted), ()) = tokio::join!(cut, sleep(SILENCE));
        ensure!(
            matches!(end, Some(Err(_))),
            "a stalled download was not cut"
        );
        events.pass("data: after the silence\n\n").await?;
        Ok([
            format!(
                "With read_timeout = \"{READ_TIMEOUT:?}\", a download that stalled was cut after {lasted:.1?}."
            ),
            format!(
                "An event stream beside it was silent for {:.1?}, and its next event arrived.",
                start.elapsed()
            ),
        ])
    }

    async fn migration(&self) -> Result<[String; 2]> {
        let client = TourClient::connect(&self.node).await?;
        let mut events = self.pipe(&client, "/events", EVENTS).await?;
        let before = self.node.metric(MIGRATIONS.name).await?;

        let port = client.change_port()?;
        // The node counts a migration when the next request arrives.
        self.miss(
            &client,
            "/hello",
            &[],
            &[("cache-control", "no-store")],
            "hello",
        )
        .await?;
        events.pass("data: after the move\n\n").await?;
        let after = self.node.metric(MIGRATIONS.name).await?;
        ensure!(
            after == before + 1,
            "{} went from {before} to {after}",
            MIGRATIONS.name
        );
        Ok([
            format!(
                "The client moved to UDP port {port}, and the same stream carried its next event."
            ),
            format!(
                "The node saw it: {} went from {before} to {after}.",
                MIGRATIONS.name
            ),
        ])
    }

    /// The origin holds the refresh until every client has its response, which proves without
    /// timing that none of them waited for it.
    async fn stale_hit(&self) -> Result<[String; 2]> {
        let client = TourClient::connect(&self.node).await?;
        let brief = [
            TEXT,
            ("cache-control", "max-age=1, stale-while-revalidate=60"),
        ];
        self.miss(&client, "/news", &[], &brief, "old").await?;
        sleep(Duration::from_millis(2100)).await;

        let start = Instant::now();
        let crowd = try_join_all((0..CONCURRENT_REQUESTS).map(|_| client.get("/news", &[])));
        let pages = timeout(STEP_TIMEOUT / 2, crowd)
            .await
            .context("requests waited for the origin")??;
        let took = start.elapsed();
        for page in &pages {
            let is_stale = page.body == "old" && page.ttl_of_hit().is_some_and(|ttl| ttl < 0);
            ensure!(
                is_stale,
                "not a stale hit: {:?}",
                page.header("cache-status")
            );
        }

        let refresh = self.origin.next().await;
        refresh.answer(&[TEXT, ("cache-control", "max-age=60")], "new");
        while self.hit(&client, "/news", &[]).await?.body != "new" {
            sleep(Duration::from_millis(10)).await;
        }
        let refreshes = 1 + self.origin.waiting();
        ensure!(refreshes == 1, "the origin got {refreshes} refreshes");
        Ok([
            format!(
                "{CONCURRENT_REQUESTS} requests got the old page in {took:.1?} (Cache-Status: {}).",
                pages[0].header("cache-status")
            ),
            format!(
                "The origin got {refreshes} refresh, and held it until all were served. Then the new page was a hit."
            ),
        ])
    }

    async fn gzip(&self) -> Result<[String; 2]> {
        let plain: String = (0..2000)
            .map(|line| format!("line {line} of a report\n"))
            .collect();
        // The gzip header has the file name, so a recompressed body would differ.
        let mut packer = GzBuilder::new()
            .filename("report.txt")
            .write(Vec::new(), Compression::best());
        packer.write_all(plain.as_bytes())?;
        let packed = Bytes::from(packer.finish()?);

        let client = TourClient::connect(&self.node).await?;
        let takes = [("accept-encoding", "gzip, br, zstd")];
        let headers = [
            TEXT,
            ("content-encoding", "gzip"),
            ("vary", "accept-encoding"),
            ("cache-control", "max-age=60"),
        ];
        let miss = self
            .miss(&client, "/report", &takes, &headers, packed.clone())
            .await?;
        let hit = self.hit(&client, "/report", &takes).await?;
        for (name, page) in [("miss", miss), ("hit", hit)] {
            let is_same = page.body == packed && page.header("content-encoding") == "gzip";
            ensure!(is_same, "the {name} was not the origin's gzip");
        }
        let decoded = self.hit(&client, "/report", &[]).await?;
        let is_plain = decoded.body == plain && decoded.header("content-encoding").is_empty();
        ensure!(is_plain, "a client without gzip did not get the plain text");
        Ok([
            format!(
                "The miss and the hit were both the origin's own {} bytes of gzip.",
                packed.len()
            ),
            format!(
                "A client without gzip got the {} plain bytes, from the same stored copy.",
                plain.len()
            ),
        ])
    }

    /// Opens a streaming response of this type, and passes a first chunk through it.
    async fn pipe(
        &self,
        client: &TourClient,
        path: &str,
        content_type: &'static str,
    ) -> Result<Pipe> {
        let answer = async { Ok(self.origin.next().await.stream(content_type)) };
        let (response, origin) = try_join(client.open(path, &[]), answer).await?;
        let mut pipe = Pipe {
            origin,
            client: response.into_body(),
        };
        pipe.pass("data: first\n\n").await?;
        Ok(pipe)
    }

    /// A request that must reach the origin, which responds with `headers` and `body`.
    async fn miss(
        &self,
        client: &TourClient,
        path: &str,
        request_headers: Headers<'_>,
        headers: Headers<'_>,
        body: impl Into<Bytes>,
    ) -> Result<FullResponse> {
        let answer = async {
            self.origin.next().await.answer(headers, body);
            Ok(())
        };
        Ok(try_join(client.get(path, request_headers), answer).await?.0)
    }

    /// A request that must not reach the origin.
    async fn hit(
        &self,
        client: &TourClient,
        path: &str,
        request_headers: Headers<'_>,
    ) -> Result<FullResponse> {
        tokio::select! {
            page = client.get(path, request_headers) => page,
            _ = self.origin.next() => bail!("the origin was asked for {path} again"),
        }
    }
}
