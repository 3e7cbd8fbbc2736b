//! Between rounds, another thread may poll a client's connection, so that one thread serves both ends of a stream.
//!
//! Each wake-up takes a core from a guest, and a packet and its answer would wait for the rounds of two threads. So a
//! thread that pauses parks its connection. If the thread at the other end borrows it, the owner sleeps until it is back.

use std::mem;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Where a thread leaves its connection while it pauses.
pub(crate) struct Parking<T> {
    place: Mutex<Place<T>>,
    returned: Condvar,
}

enum Place<T> {
    Empty,
    Parked(T),
    Returned(T),
}

/// It goes back to its owner when dropped, even by a panic.
pub(crate) struct Borrowed<'a, T> {
    parking: &'a Parking<T>,
    connection: Option<T>,
}

impl<T> Parking<T> {
    pub fn new() -> Self {
        Self { place: Mutex::new(Place::Empty), returned: Condvar::new() }
    }

    /// Waits for so long or, if someone borrows the connection, until they give it back.
    pub fn park(&self, connection: T, pause: Duration) -> T {
        let mut place = self.place.lock();
        *place = Place::Parked(connection);
        self.returned.wait_for(&mut place, pause);
        loop {
            match mem::replace(&mut *place, Place::Empty) {
                Place::Parked(connection) | Place::Returned(connection) => return connection,
                Place::Empty => self.returned.wait(&mut place),
            }
        }
    }

    pub fn borrow(&self) -> Option<Borrowed<'_, T>> {
        let mut place = self.place.lock();
        match mem::replace(&mut *place, Place::Empty) {
            Place::Parked(connection) => Some(Borrowed { parking: self, connection: Some(connection) }),
            other => {
                *place = other;
                None
            }
        }
    }
}

impl<T> Borrowed<'_, T> {
    pub fn get(&mut self) -> &mut T {
        self.connection.as_mut().expect("only `drop` takes it")
    }
}

impl<T> Drop for Borrowed<'_, T> {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            *self.parking.place.lock() = Place::Returned(connection);
            self.parking.returned.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Instant;

    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    fn borrow_soon<T>(parking: &Parking<T>) -> Borrowed<'_, T> {
        let deadline = Instant::now() + LONG;
        std::iter::repeat_with(|| parking.borrow()).take_while(|_| Instant::now() < deadline).flatten().next().unwrap()
    }

    #[test]
    fn what_nobody_borrows_comes_back_after_the_pause() {
        let parking = Parking::new();
        assert_eq!(parking.park(7, Duration::from_micros(10)), 7);
        assert!(parking.borrow().is_none());
    }

    #[test]
    fn the_owner_waits_past_its_pause_for_a_borrower_and_only_one_can_borrow() {
        let (parking, pause) = (Parking::new(), Duration::from_millis(1));
        thread::scope(|scope| {
            let owner = scope.spawn(|| std::iter::repeat_with(|| parking.park(0, pause)).find(|&count| count != 0));
            let mut borrowed = borrow_soon(&parking);
            thread::sleep(20 * pause);
            assert!(parking.borrow().is_none() && !owner.is_finished());
            *borrowed.get() += 1;
            drop(borrowed);
            assert_eq!(owner.join().unwrap(), Some(1));
        });
    }

    #[test]
    fn a_borrower_that_panics_gives_it_back_at_once() {
        let parking = Parking::new();
        thread::scope(|scope| {
            let borrower = scope.spawn(|| {
                let mut borrowed = borrow_soon(&parking);
                *borrowed.get() = "touched";
                panic!("on purpose");
            });
            assert_eq!(parking.park("new", Duration::MAX), "touched");
            assert!(borrower.join().is_err());
        });
    }
}
