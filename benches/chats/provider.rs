//! A provider of chat completions, with OpenAI's chunks.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::rc::Rc;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpSocket;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{Run, THINKING};

const CHUNK: &str = r#"data: {"id":"chatcmpl-C4nT0qLw8Zr2VbXy7KdM1sHe9Ajf","object":"chat.completion.chunk","created":1790000000,"model":"gpt-4o-2024-08-06","service_tier":"default","system_fingerprint":"fp_07871e2ad8","choices":"#;
const REFUSAL: &str =
    r#"{"error":{"message":"Rate limit reached","type":"tokens","code":"rate_limit_exceeded"}}"#;

pub fn start(port: u16, run: Rc<Run>) -> Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    let listener = socket.listen(4096)?;
    spawn_local(async move {
        while let Ok((connection, _)) = listener.accept().await {
            let run = run.clone();
            let service = service_fn(move |request| answer(port, run.clone(), request));
            spawn_local(http1::Builder::new().serve_connection(TokioIo::new(connection), service));
        }
    });
    Ok(())
}

async fn answer(
    port: u16,
    run: Rc<Run>,
    request: Request<Incoming>,
) -> Result<Response<impl Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>>>>
{
    let prompt: Value = serde_json::from_slice(&request.collect().await?.to_bytes())?;
    let text = prompt["messages"][1]["content"].as_str();
    let number: usize = text.context("no question")?.parse()?;
    let (input, cached) = (400 + number as u64 % 97, number as u64 % 3 * 128);
    let is_first = {
        let ledger = &mut *run.ledger.borrow_mut();
        let question = &mut ledger.questions[number];
        if question.is_refused && *question.refused_by.get_or_insert(port) == port {
            let refusal = Response::builder().status(StatusCode::TOO_MANY_REQUESTS);
            let refusal = refusal.header(CONTENT_TYPE, "application/json");
            return Ok(refusal.body(Either::Left(Full::from(REFUSAL)))?);
        }
        question.generations += 1;
        ledger.input_tokens += input;
        ledger.cached_tokens += cached;
        question.generations == 1
    };
    let asked = Instant::now();
    sleep(THINKING).await;
    let began = Instant::now();
    if is_first {
        run.ledger.borrow_mut().questions[number].thinking = began - asked;
    }

    let (tokens, has_usage) = (
        run.args.tokens,
        prompt["stream_options"]["include_usage"] == true,
    );
    let chunk = move |delta: &str, finish: &str| {
        let usage = if has_usage { r#","usage":null"# } else { "" };
        format!(
            r#"{CHUNK}[{{"index":0,"delta":{{{delta}}},"logprobs":null,"finish_reason":{finish}}}]{usage}}}"#
        ) + "\n\n"
    };
    let events = stream::iter(0..=tokens).then(move |index| {
        let run = run.clone();
        async move {
            if index > 0 {
                sleep_until(began + run.token_gap() * index as u32).await;
            }
            let mut text = match index < tokens {
                true => chunk(&format!(r#""content":" {index}""#), "null"),
                false => chunk("", r#""stop""#),
            };
            if index == tokens && has_usage {
                let usage = json!({
                    "prompt_tokens": input,
                    "completion_tokens": tokens,
                    "total_tokens": input + tokens as u64,
                    "prompt_tokens_details": { "cached_tokens": cached },
                });
                text += &format!("{CHUNK}[],\"usage\":{usage}}}\n\n");
            }
            match index < tokens {
                true => run.ledger.borrow_mut().output_tokens += 1,
                false => text += "data: [DONE]\n\n",
            }
            Ok::<_, Infallible>(Frame::data(Bytes::from(text)))
        }
    });
    let response = Response::builder().header(CONTENT_TYPE, "text/event-stream");
    Ok(response.body(Either::Right(StreamBody::new(events)))?)
}
