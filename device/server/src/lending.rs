//! Lets one socket thread do the rounds of both ends of a stream.
//!
//! Each wake-up takes a core from a guest, and a packet and its answer would wait for the rounds of two threads. So a
//! thread that pauses lays down its line. If the thread at the other end picks it up, the owner sleeps until it is back.

use std::mem;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Where a thread lays something down while it pauses.
pub(crate) struct Shelf<T> {
    place: Mutex<Place<T>>,
    returned: Condvar,
}

enum Place<T> {
    Empty,
    Offered(T),
    Returned(T),
}

/// It goes back to its owner when dropped, even by a panic.
pub(crate) struct Loan<'a, T> {
    shelf: &'a Shelf<T>,
    thing: Option<T>,
}

impl<T> Shelf<T> {
    pub fn new() -> Self {
        Self { place: Mutex::new(Place::Empty), returned: Condvar::new() }
    }

    /// Waits for so long or, if someone borrows the thing, until they give it back.
    pub fn offer(&self, thing: T, pause: Duration) -> T {
        let mut place = self.place.lock();
        *place = Place::Offered(thing);
        self.returned.wait_for(&mut place, pause);
        loop {
            match mem::replace(&mut *place, Place::Empty) {
                Place::Offered(thing) | Place::Returned(thing) => return thing,
                Place::Empty => self.returned.wait(&mut place),
            }
        }
    }

    pub fn borrow(&self) -> Option<Loan<'_, T>> {
        let mut place = self.place.lock();
        match mem::replace(&mut *place, Place::Empty) {
            Place::Offered(thing) => Some(Loan { shelf: self, thing: Some(thing) }),
            other => {
                *place = other;
                None
            }
        }
    }
}

impl<T> Loan<'_, T> {
    pub fn get(&mut self) -> &mut T {
        self.thing.as_mut().expect("only `drop` takes it")
    }
}

impl<T> Drop for Loan<'_, T> {
    fn drop(&mut self) {
        if let Some(thing) = self.thing.take() {
            *self.shelf.place.lock() = Place::Returned(thing);
            self.shelf.returned.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Instant;

    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    fn borrow_soon<T>(shelf: &Shelf<T>) -> Loan<'_, T> {
        let deadline = Instant::now() + LONG;
        std::iter::repeat_with(|| shelf.borrow()).take_while(|_| Instant::now() < deadline).flatten().next().unwrap()
    }

    #[test]
    fn what_nobody_borrows_comes_back_after_the_pause() {
        let shelf = Shelf::new();
        assert_eq!(shelf.offer(7, Duration::from_micros(10)), 7);
        assert!(shelf.borrow().is_none());
    }

    #[test]
    fn the_owner_waits_past_its_pause_for_a_loan_and_only_one_can_borrow() {
        let (shelf, pause) = (Shelf::new(), Duration::from_millis(1));
        thread::scope(|scope| {
            let owner = scope.spawn(|| std::iter::repeat_with(|| shelf.offer(0, pause)).find(|&count| count != 0));
            let mut loan = borrow_soon(&shelf);
            thread::sleep(20 * pause);
            assert!(shelf.borrow().is_none() && !owner.is_finished());
            *loan.get() += 1;
            drop(loan);
            assert_eq!(owner.join().unwrap(), Some(1));
        });
    }

    #[test]
    fn a_borrower_that_panics_gives_it_back_at_once() {
        let shelf = Shelf::new();
        thread::scope(|scope| {
            let borrower = scope.spawn(|| {
                let mut loan = borrow_soon(&shelf);
                *loan.get() = "touched";
                panic!("on purpose");
            });
            assert_eq!(shelf.offer("new", Duration::MAX), "touched");
            assert!(borrower.join().is_err());
        });
    }
}
