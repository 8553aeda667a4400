//! The event log.

use exuvia_link::parts::{EventLog, Ready};
use exuvia_link::{EventCursor, Missed, Step, Token};

use crate::{any_size, for_seeds};

#[derive(Clone, Debug)]
enum Event {
    Number(u64),
    Missed(u64),
}

impl From<Missed> for Event {
    fn from(missed: Missed) -> Self {
        Self::Missed(missed.0)
    }
}

#[test]
fn each_reader_gets_every_event_or_the_exact_count_that_it_missed() {
    for_seeds(20, |rng| {
        let (mut log, mut ready) = (EventLog::default(), Ready::default());
        let (mut pushed, mut cursors, mut seen) = (0, [EventCursor::default(); 2], [0; 3]);
        for _ in 0..30 {
            for _ in 0..=any_size(rng, 11) {
                log.push(Event::Number(pushed), &mut ready);
                pushed += 1;
            }
            assert_eq!((ready.pop(), ready.pop()), (Some(Token::EVENTS), None));
            let reader = rng.usize(..3);
            while let Some(event) = match cursors.get_mut(reader) {
                Some(cursor) => log.next(cursor).done().flatten(),
                None => log.pop(),
            } {
                match event {
                    Event::Number(number) => {
                        assert_eq!(number, seen[reader]);
                        seen[reader] += 1;
                    }
                    Event::Missed(count) => {
                        seen[reader] += count;
                        assert_eq!(pushed - seen[reader], 1024);
                    }
                }
            }
            assert_eq!(seen[reader], pushed);
        }
    });
}

#[test]
fn the_end_wakes_a_waiting_reader() {
    let (mut log, mut ready) = (EventLog::<Event>::default(), Ready::default());
    let mut cursor = EventCursor::default();
    assert!(matches!(log.next(&mut cursor), Step::Wait(Token::EVENTS)));
    log.end(&mut ready);
    assert_eq!(ready.pop(), Some(Token::EVENTS));
    assert!(matches!(log.next(&mut cursor), Step::Done(None)));
}
