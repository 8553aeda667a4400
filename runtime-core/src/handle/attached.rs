//! Giving each delivery the client to be settled on.

use exuvia_link::{Lifecycle, Source, Step};

use super::{Handle, Items};

/// An item of a bare client that has a counterpart with a handle.
pub(crate) trait Attach<C: Lifecycle> {
    type Attached;

    fn attach(self, handle: &Handle<C>) -> Self::Attached;
}

/// A source that yields those counterparts.
pub(crate) struct Attached<C: Lifecycle, S> {
    pub(crate) bare: S,
    handle: Handle<C>,
}

impl<C: Lifecycle, S: Source<C, Item: Attach<C>>> Attached<C, S> {
    pub(crate) fn items(handle: Handle<C>, bare: S) -> Items<C, Self> {
        Items::new(handle.clone(), Self { bare, handle })
    }
}

impl<C: Lifecycle, S: Source<C, Item: Attach<C>>> Source<C> for Attached<C, S> {
    type Item = <S::Item as Attach<C>>::Attached;

    #[inline]
    fn next(&mut self, client: &mut C) -> Step<Option<Self::Item>> {
        (self.bare.next(client)).map(|item| Some(item?.attach(&self.handle)))
    }

    fn close(&mut self, client: &mut C) {
        self.bare.close(client);
    }

    #[inline(always)]
    fn next_buffered(&mut self) -> Option<Self::Item> {
        Some(self.bare.next_buffered()?.attach(&self.handle))
    }
}
