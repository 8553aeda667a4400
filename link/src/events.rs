//! Lifecycle events, kept for any number of readers.

use alloc::collections::VecDeque;
use alloc::string::String;
use core::fmt::Display;

use crate::parts::Ready;
use crate::{Step, Token};

/// Enough for a long recovery, and small enough to keep for an application that never looks.
const KEPT: usize = 1024;

/// A reader's place among a client's events. A new one starts at the oldest event still kept.
#[derive(Clone, Copy, Debug, Default)]
pub struct EventCursor(u64);

/// This many events were overwritten before they were read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Missed(pub u64);

/// An event that a driver can log.
pub trait Loggable: Display {
    /// Whether it is logged as a warning rather than as information.
    fn is_trouble(&self) -> bool;
}

/// A bare line is information.
impl Loggable for String {
    fn is_trouble(&self) -> bool {
        false
    }
}

/// The latest events.
#[derive(Debug)]
pub struct EventLog<E> {
    events: VecDeque<E>,
    overwritten: u64,
    driver: EventCursor,
    ended: bool,
}

impl<E> Default for EventLog<E> {
    fn default() -> Self {
        Self {
            events: VecDeque::new(),
            overwritten: 0,
            driver: EventCursor::default(),
            ended: false,
        }
    }
}

impl<E: Clone + From<Missed>> EventLog<E> {
    /// Adds an event.
    pub fn push(&mut self, event: E, ready: &mut Ready) {
        if self.events.len() == KEPT {
            self.events.pop_front();
            self.overwritten += 1;
        }
        self.events.push_back(event);
        ready.signal(Token::EVENTS);
    }

    /// Notes that no event will follow.
    pub fn end(&mut self, ready: &mut Ready) {
        self.ended = true;
        ready.signal(Token::EVENTS);
    }

    /// The next event for [`Machine::poll_event`](crate::Machine::poll_event).
    pub fn pop(&mut self) -> Option<E> {
        let mut cursor = self.driver;
        let event = self.next(&mut cursor).done().flatten();
        self.driver = cursor;
        event
    }

    /// The next event for [`Lifecycle::next_event`](crate::Lifecycle::next_event).
    pub fn next(&self, cursor: &mut EventCursor) -> Step<Option<E>> {
        let Some(index) = cursor.0.checked_sub(self.overwritten) else {
            let missed = Missed(self.overwritten - cursor.0);
            cursor.0 = self.overwritten;
            return Step::Done(Some(missed.into()));
        };
        match self.events.get(index as usize) {
            Some(event) => {
                cursor.0 += 1;
                Step::Done(Some(event.clone()))
            }
            None if self.ended => Step::Done(None),
            None => Step::Wait(Token::EVENTS),
        }
    }
}
