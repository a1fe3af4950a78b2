//! How many connections one download uses: more, for as long as more of them bring more.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// With these a download begins.
pub const FIRST: usize = 8;
/// A part that comes at less than this share of the best speed shows that the connections are
/// taking from each other.
const STILL_FAST: f64 = 0.75;

pub struct ConnectionCount {
    may_grow: bool,
    state: Mutex<State>,
}

struct State {
    wanted: usize,
    in_use: usize,
    best_speed: f64,
}

impl ConnectionCount {
    /// One connection is in use from the start.
    pub fn new(may_grow: bool) -> Self {
        Self { may_grow, state: Mutex::new(State { wanted: FIRST, in_use: 1, best_speed: 0.0 }) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts one more as in use, if one more is wanted.
    pub fn add(&self) -> bool {
        let mut state = self.state();
        let is_wanted = state.in_use < state.wanted;
        state.in_use += usize::from(is_wanted);
        is_wanted
    }

    /// Hears at what speed a part has come.
    pub fn note_speed(&self, speed: f64) {
        let mut state = self.state();
        state.best_speed = state.best_speed.max(speed);
        if self.may_grow && speed >= STILL_FAST * state.best_speed {
            state.wanted += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The connections in use after five rounds, in each of which every one brings a part.
    fn settled(may_grow: bool, each: f64, all_together: f64) -> usize {
        let (count, mut in_use) = (ConnectionCount::new(may_grow), 1);
        for _ in 0..5 {
            while count.add() {
                in_use += 1;
            }
            for _ in 0..in_use {
                count.note_speed(each.min(all_together / in_use as f64));
            }
        }
        in_use
    }

    #[test]
    fn it_stops_growing_once_the_link_is_full() {
        assert_eq!(settled(true, 60.0, 100.0), 16);
        assert_eq!(settled(true, 60.0, 1000.0), 32);
        assert_eq!(settled(false, 60.0, 1000.0), FIRST);
    }
}
