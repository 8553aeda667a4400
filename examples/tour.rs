//! `tour [URL...]` moves messages over both protocols, and cuts the link in the middle of two.
//!
//! With no URL it starts in-memory brokers on loopback. With URLs it uses those brokers, where it
//! makes one queue or subject whose name starts with `exuvia-tour`. It exits with 0 only if the
//! counts are what the protocol promises.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::process::{self, ExitCode};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use exuvia_examples::{Log, Protocol, Result, arguments, print};
use exuvia_testkit::{Direction, Server};
use exuvia_tokio::{Transport, amqp, nats};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;

const MESSAGES: u32 = 1000;
/// The messages that are cut in half, on their way to the broker and on their way back.
const CUTS: [(u32, Direction); 2] = [(300, Direction::ToBroker), (700, Direction::ToClient)];
/// So large that protocol overhead cannot move a cut out of the payload.
const LARGE: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(120);

#[tokio::main]
async fn main() -> ExitCode {
    Log::default().finish(async { tour(arguments()?).await }.await)
}

async fn tour(mut urls: Vec<String>) -> Result {
    let mut brokers = None;
    if urls.is_empty() {
        let (amqp, nats) = brokers.insert((
            Server::loopback(exuvia_testkit::amqp::Broker::new())?,
            Server::loopback(exuvia_testkit::nats::Broker::new())?,
        ));
        urls = vec![amqp.url(), nats.url()];
        say(format!("In-memory brokers: {}", urls.join(" and ")))?;
    }
    for url in &urls {
        let finished = match Protocol::of(url)? {
            Protocol::Amqp => timeout(PATIENCE, tour_amqp(url)).await,
            Protocol::Nats => timeout(PATIENCE, tour_nats(url)).await,
        };
        finished.map_err(|_| format!("the tour did not finish within {PATIENCE:?}"))??;
    }
    Ok(())
}

async fn tour_amqp(url: &str) -> Result {
    say("\nAMQP delivers at least once.")?;
    let (scissors, mut counts) = (Scissors::default(), Counts::default());
    let sender = amqp::connect_over(url, scissors.transport()).await?;
    let receiver = sender.sibling().await?;
    let queue = format!("exuvia-tour-{}", process::id());
    sender.declare(amqp::Queue::durable(&queue)).await?;
    let (publisher, mut deliveries) = (sender.publisher(), receiver.consume(&queue).await?);

    let mut unannounced = 0;
    for number in 0..MESSAGES {
        let cut = scissors.prepare(number);
        let message = amqp::Message::to_queue(&queue, body(number));
        let resent = publisher.publish(message).await?.may_be_duplicate;
        counts.sent += 1;
        let mut redelivered = false;
        while !counts.received.contains(&number) && counts.corrupt == 0 {
            let delivery = deliveries.next().await.ok_or("the consumer ended")??;
            redelivered = delivery.is_redelivered();
            let is_new = counts.receive(delivery.body());
            unannounced += u32::from(!is_new && !redelivered && !resent);
            // A stale ack means a redelivery, which is counted when it comes.
            let _ = delivery.ack();
        }
        match cut {
            Some(Direction::ToBroker) if resent => {
                scissors.report(number, "sent again and confirmed, as a possible duplicate")?;
            }
            Some(Direction::ToClient) if redelivered => {
                scissors.report(number, "the half was discarded, and it was redelivered")?;
            }
            Some(_) => return Err(format!("the cut in message {number} went unnoticed").into()),
            None => {}
        }
    }
    drop(deliveries);
    receiver.close().await?;
    sender
        .delete_queue(&queue, amqp::DeleteIf::default())
        .await?;
    sender.close().await?;
    counts.conclude(counts.received.len() as u32 == MESSAGES && unannounced == 0)
}

async fn tour_nats(url: &str) -> Result {
    say("\nCore NATS delivers at most once, and says what is in doubt.")?;
    let (scissors, mut counts) = (Scissors::default(), Counts::default());
    let client = nats::connect_over(url, scissors.transport()).await?;
    let subject = format!("exuvia-tour.{}", client.new_inbox());
    let mut messages = client.subscribe(&subject).await?;

    for number in 0..MESSAGES {
        let cut = scissors.prepare(number);
        client.publish(&subject, body(number)).await?;
        counts.sent += 1;
        match (client.flush().await, cut) {
            (Err(nats::Error::Lost { losses, .. }), Some(_)) => {
                let outcome = format!("the half was discarded, and flush reported {losses}");
                scissors.report(number, &outcome)?;
            }
            (flushed, _) => flushed?,
        }
    }
    client.close().await?;
    while let Some(message) = messages.next().await {
        counts.receive(message?.body());
    }
    let missing = MESSAGES as usize - counts.received.len();
    let in_doubt = client.tally().losses.in_doubt as usize;
    counts.conclude(missing == CUTS.len() && in_doubt == missing && counts.duplicated == 0)
}

fn say(line: impl AsRef<str>) -> Result {
    print(&[line.as_ref().as_bytes()])
}

fn cut_in(number: u32) -> Option<Direction> {
    CUTS.iter().find(|cut| cut.0 == number).map(|cut| cut.1)
}

/// The message's number, over and over.
fn body(number: u32) -> Vec<u8> {
    let size = if cut_in(number).is_some() { LARGE } else { 100 };
    number.to_be_bytes().repeat(size / size_of::<u32>())
}

#[derive(Default)]
struct Counts {
    sent: u32,
    received: BTreeSet<u32>,
    duplicated: u32,
    corrupt: u32,
}

impl Counts {
    /// Returns whether the message is intact and new.
    fn receive(&mut self, bytes: &[u8]) -> bool {
        let number = bytes.first_chunk().map(|it| u32::from_be_bytes(*it));
        match number.filter(|&number| number < MESSAGES && body(number) == bytes) {
            Some(number) if self.received.insert(number) => return true,
            Some(_) => self.duplicated += 1,
            None => self.corrupt += 1,
        }
        false
    }

    fn conclude(&self, as_promised: bool) -> Result {
        let (sent, received) = (self.sent, self.received.len());
        say(format!(
            "  sent {sent}, received {received}, duplicated {}, corrupt {}",
            self.duplicated, self.corrupt
        ))?;
        let right = (as_promised && self.corrupt == 0).then_some(());
        Ok(right.ok_or("the counts are wrong")?)
    }
}

/// Cuts a TCP connection after so many bytes in one direction, whichever broker it leads to.
#[derive(Clone, Default)]
struct Scissors(Arc<Mutex<Option<(Direction, usize)>>>);

impl Scissors {
    fn transport(&self) -> Transport {
        let scissors = self.clone();
        Transport::custom(move |endpoint| {
            let scissors = scissors.clone();
            async move {
                let socket = TcpStream::connect((endpoint.host, endpoint.port)).await?;
                socket.set_nodelay(true)?;
                let socket = Some(socket);
                Ok(Cuttable { socket, scissors })
            }
        })
    }

    /// Call it on a quiet link, just before this message is sent.
    fn prepare(&self, number: u32) -> Option<Direction> {
        let direction = cut_in(number)?;
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((direction, LARGE / 2));
        Some(direction)
    }

    fn report(&self, number: u32, outcome: &str) -> Result {
        let way = match cut_in(number) {
            Some(Direction::ToBroker) => "to",
            _ => "from",
        };
        say(format!(
            "  message {number} was cut in half on its way {way} the broker: {outcome}"
        ))
    }

    /// How many of `count` bytes pass, if the cut falls among them.
    fn cut(&self, direction: Direction, count: usize) -> Option<usize> {
        let mut pending = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, left) = pending.as_mut().filter(|it| it.0 == direction)?;
        if count < *left {
            *left -= count;
            return None;
        }
        pending.take().map(|(_, left)| left)
    }

    fn allowance(&self, direction: Direction) -> usize {
        let pending = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let here = pending.filter(|it| it.0 == direction);
        here.map_or(usize::MAX, |(_, left)| left)
    }
}

struct Cuttable {
    socket: Option<TcpStream>,
    scissors: Scissors,
}

impl Cuttable {
    fn socket(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        let socket = self.socket.as_mut().map(Pin::new);
        Ok(socket.ok_or(ErrorKind::ConnectionReset)?)
    }
}

impl AsyncRead for Cuttable {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        space: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = space.filled().len();
        ready!(self.socket()?.poll_read(cx, space))?;
        let count = space.filled().len() - before;
        if let Some(passed) = self.scissors.cut(Direction::ToClient, count) {
            space.set_filled(before + passed);
            self.socket = None;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Cuttable {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let most = bytes
            .len()
            .min(self.scissors.allowance(Direction::ToBroker));
        let count = ready!(self.socket()?.poll_write(cx, &bytes[..most]))?;
        if self.scissors.cut(Direction::ToBroker, count).is_some() {
            self.socket = None;
        }
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket()?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket()?.poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_tour_gets_the_right_counts_with_nothing_installed() {
        tour(Vec::new()).await.unwrap();
    }

    #[test]
    fn a_damaged_message_fails_the_tour() {
        let mut counts = Counts::default();
        assert!(counts.receive(&body(1)));
        assert!(!counts.receive(&body(2)[..50]));
        assert!(counts.conclude(true).is_err());
    }
}
