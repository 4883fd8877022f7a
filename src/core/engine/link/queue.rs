//! The jobs that have yet to be sent.

use std::collections::VecDeque;

use super::batch::{Packer, are_grouped};
use crate::engine::event::{Event, Output};
use crate::engine::job::{CheckId, Job, NEVER_SENT};
use crate::time::Responsive;

/// The most checks that may wait on one worker. Past that, a request is `overloaded`.
const MAX_DECISIONS: usize = 32_768;
const MAX_BACKGROUND: usize = 16_384;

#[derive(Default)]
pub(super) struct Queue {
    /// Those that a request waits for, and when each came.
    decisions: VecDeque<(Responsive, Job)>,
    background: VecDeque<Job>,
    /// When Redis last answered in time while these were held back. Waiting until then was Weir's
    /// own doing, so deadlines count from it.
    held_back_until: Option<Responsive>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.decisions.len() + self.background.len()
    }

    pub fn has_room_for(&self, checks: usize) -> bool {
        self.decisions.len() + checks <= MAX_DECISIONS
    }

    /// Gives the job back if there is no room for it.
    pub fn push(&mut self, job: Job, clock: Responsive) -> Option<Job> {
        match job.awaited_by() {
            Some(_) => self.decisions.push_back((clock, job)),
            None if self.background.len() < MAX_BACKGROUND => self.background.push_back(job),
            None => return Some(job),
        }
        None
    }

    pub fn excuse_waiting(&mut self, clock: Responsive) {
        self.held_back_until = Some(clock);
    }

    /// When the timeout of the oldest decision began.
    pub fn waiting_since(&self) -> Option<Responsive> {
        self.decisions
            .front()
            .map(|(since, _)| self.held_back_until.map_or(*since, |until| until.max(*since)))
    }

    pub fn pop_decision(&mut self) -> Option<Job> {
        self.decisions.pop_front().map(|(_, job)| job)
    }

    pub fn take_background(&mut self, is_wanted: impl Fn(&Job) -> bool) -> Vec<Job> {
        let (taken, left): (Vec<Job>, Vec<Job>) = self.background.drain(..).partition(is_wanted);
        self.background = left.into();
        taken
    }

    /// Moves about `room` jobs, never splitting a request's. Refunds and debts go first, so that
    /// the requests behind them see their effect. Gives when the decisions' timeout began.
    pub fn fill(
        &mut self,
        packer: &mut Packer,
        room: usize,
        is_awaited: impl Fn(CheckId) -> bool,
        out: &mut Output,
    ) -> Option<Responsive> {
        while let Some(job) = self.background.pop_front_if(|_| packer.count < room) {
            packer.add(job);
        }
        let (mut since, mut is_in_group) = (None, false);
        while (is_in_group || packer.count < room)
            && let (began, Some(job)) = (self.waiting_since(), self.pop_decision())
        {
            is_in_group = self.decisions.front().is_some_and(|(_, next)| are_grouped(&job, next));
            if job.awaited_by().is_some_and(&is_awaited) {
                since = since.or(began);
                packer.add(job);
            } else {
                out.emit(Event::Failed(job, NEVER_SENT));
            }
        }
        since
    }

    pub fn shrink(&mut self) {
        self.decisions.shrink_to_fit();
        self.background.shrink_to_fit();
    }
}
