//! A NATS server that counts and discards publishes, or floods a subscriber as far as its credit goes.

use std::thread;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use workload::{Credit, Job, QUEUE, ROUND_TRIP, Transport, Turns};

use crate::wire::Socket;
use crate::wire::nats::{Verb, delivery, delivery_with_headers, parse, write};

pub fn serve(mut socket: Socket, job: &Job, finished: &mut u64) -> Result<()> {
    greet(&mut socket, job)?;
    let credit = Credit::open(job)?;
    let mut messages = job.messages(|subject, body| (subject, body));
    let mut sids = Vec::new();
    let mut flood: Option<Turns<&[u8]>> = None;
    let mut inbox_sid = Vec::new();
    loop {
        match &mut flood {
            Some(deliveries) if *finished < job.count => {
                let allowed = credit.get().min(job.count);
                let is_held = *finished == allowed;
                while *finished < allowed && !socket.is_full() {
                    socket.put(deliveries.turn());
                    *finished += 1;
                }
                if is_held {
                    thread::yield_now();
                }
                socket.exchange_without_waiting()?;
            }
            _ => socket.exchange()?,
        }
        while let Some(operation) = socket.input.take(parse) {
            let mut arguments = operation.arguments();
            let subject = arguments.next().unwrap_or_default();
            match operation.verb {
                Verb::Message | Verb::MessageWithHeaders if subject == ROUND_TRIP.as_bytes() => {
                    let reply = arguments
                        .next()
                        .context("a request with no reply subject")?;
                    write(&mut socket.output, &[b"MSG", reply, &inbox_sid], b"{}");
                }
                Verb::Message | Verb::MessageWithHeaders => {
                    let (address, body) = messages.turn();
                    ensure!(
                        subject == address.as_bytes()
                            && operation.body.len() == body.len()
                            && operation.headers.is_empty() != job.has_headers(),
                        "publish {finished} is not the one that was due"
                    );
                    *finished += 1;
                }
                Verb::Sub => {
                    let sid = arguments.next_back().context("a subscription with no id")?;
                    if !subject.starts_with(QUEUE.as_bytes()) {
                        inbox_sid = sid.to_vec();
                        continue;
                    }
                    sids.push(sid.to_vec());
                    if sids.len() == job.readers() {
                        flood = Some(deliveries(job, std::mem::take(&mut sids).into()));
                    }
                }
                Verb::Ping => socket.output.extend(b"PONG\r\n"),
                Verb::Pong | Verb::Other => {}
            }
        }
    }
}

fn deliveries(job: &Job, mut sids: Turns<Vec<u8>>) -> Turns<&'static [u8]> {
    let encode = if job.has_headers() {
        delivery_with_headers
    } else {
        delivery
    };
    job.messages(|subject, body| &*encode(subject, sids.turn(), body).leak())
}

fn greet(socket: &mut Socket, job: &Job) -> Result<()> {
    if job.transport == Transport::WebSocket {
        socket.accept_websocket()?;
    }
    // From 2.12 on a server sends a second INFO inside TLS, and clients wait for it.
    let info = json!({
        "server_id": "scripted", "server_name": "scripted", "version": "2.10.0", "go": "none", "proto": 1,
        "host": "127.0.0.1", "port": job.port, "headers": true, "max_payload": 16 << 20,
        "tls_required": job.ca.is_some(),
    });
    socket.output.extend(format!("INFO {info}\r\n").bytes());
    socket.flush()?;
    if job.ca.is_some() {
        socket.start_server_tls()?;
    }
    Ok(())
}
