//! Where a check's units are charged, and how that changes.

use crate::cache::{DebtKind, Hold};
use crate::limit::Receipt;

#[derive(Default)]
pub(super) struct Charge {
    pub place: Place,
    /// What the cache has counted. Its terms say whether Redis is owed the units.
    pub hold: Option<Hold>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Place {
    #[default]
    Nowhere,
    /// A call is out. If the request stopped waiting for it, the cache may have been charged too.
    Asking,
    InRedis(Receipt),
    InCache {
        maybe_in_redis: bool,
    },
    /// The cost is final and the cache knows it, but the call is still out. Redis is corrected only
    /// once it has answered, since a resend can overtake.
    Closing,
    Settled,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Asked,
    Granted(Receipt),
    NotGranted {
        maybe_ran: bool,
    },
    CountedLocally {
        hold: Hold,
        maybe_in_redis: bool,
    },
    /// The call for a request that went ahead has failed, and the cache has the deposit instead.
    LeftBehind {
        hold: Hold,
        maybe_in_redis: bool,
    },
    /// The final cost is known.
    Closed,
}

/// What must be brought from the deposit to the final cost.
#[derive(Default, PartialEq)]
pub(super) struct Corrections {
    pub cache: bool,
    pub redis: Option<Receipt>,
    /// For a deposit that Redis never confirmed, whose final cost becomes a debt.
    pub debt: Option<DebtKind>,
}

impl Charge {
    pub fn apply(&mut self, step: &Step) -> Corrections {
        use Place::*;
        use Step::*;
        let (cache, is_deferred) = (self.hold.is_some(), self.is_deferred());
        let debt = |maybe_in_redis| {
            is_deferred.then_some(if maybe_in_redis {
                DebtKind::Unconfirmed
            } else {
                DebtKind::Owed
            })
        };
        let mut corrections = Corrections::default();
        self.place = match (self.place, step) {
            (Nowhere | InCache { .. } | InRedis(_), Asked) => Asking,
            (Nowhere | Asking, Granted(receipt)) => InRedis(*receipt),
            (Asking, NotGranted { maybe_ran }) if cache => InCache { maybe_in_redis: *maybe_ran },
            (Asking, NotGranted { .. }) => Nowhere,

            (Nowhere | InCache { .. }, &CountedLocally { hold, maybe_in_redis })
            | (Asking | Closing, &LeftBehind { hold, maybe_in_redis }) => {
                self.hold = Some(hold);
                InCache { maybe_in_redis }
            }
            (place @ (Asking | InRedis(_)), CountedLocally { hold, .. }) => {
                self.hold = Some(*hold);
                place
            }

            (Nowhere, Closed) => Settled,
            (Asking, Closed) => {
                corrections.cache = cache;
                Closing
            }
            (InRedis(receipt), Closed) => {
                (corrections.cache, corrections.redis) = (cache, Some(receipt));
                Settled
            }
            (InCache { maybe_in_redis }, Closed) => {
                (corrections.cache, corrections.debt) = (cache, debt(maybe_in_redis));
                Settled
            }
            (Closing, Granted(receipt)) => {
                corrections.redis = Some(*receipt);
                Settled
            }
            (Closing, NotGranted { maybe_ran }) => {
                corrections.debt = debt(*maybe_ran);
                Settled
            }
            (place, _) => place,
        };
        corrections
    }

    /// Whether the cache counts a deposit for which the request answers.
    pub fn is_deferred(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.terms.debt_kind == DebtKind::Deferred)
    }

    pub fn awaits_redis(&self) -> bool {
        matches!(self.place, Place::Asking | Place::Closing)
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;
    use crate::cache::{Terms, Weight};

    /// How often the cache, Redis and the debt are corrected on the way to being settled.
    fn corrections(steps: &[Step]) -> [usize; 3] {
        let (mut charge, mut counts) = (Charge::default(), [0; 3]);
        for step in steps.iter().chain(&[Closed]) {
            let made = charge.apply(step);
            let made = [made.cache, made.redis.is_some(), made.debt.is_some()];
            counts.iter_mut().zip(made).for_each(|(count, made)| *count += usize::from(made));
        }
        assert_eq!(charge.place, Place::Settled);
        counts
    }

    #[test]
    fn whoever_was_charged_is_corrected_exactly_once() {
        let local = |debt_kind| CountedLocally {
            hold: Hold::on(Terms { weight: Weight::ONE, debt_kind }),
            maybe_in_redis: false,
        };
        let (granted, lost, deposit) =
            (Granted(Receipt(1)), NotGranted { maybe_ran: true }, local(DebtKind::Deferred));
        for (steps, expected) in [
            (&[Asked, granted, Closed][..], [0, 1, 0]),
            (&[Asked, Closed, granted], [0, 1, 0]),
            (&[Asked, lost, Closed], [0, 0, 0]),
            (&[local(DebtKind::Owed), Closed], [1, 0, 0]),
            (&[deposit, Closed], [1, 0, 1]),
            (&[deposit, Asked, granted, Closed], [1, 1, 0]),
            (&[Asked, deposit, Closed, granted], [1, 1, 0]),
            (&[Asked, deposit, Closed, lost], [1, 0, 1]),
        ] {
            assert_eq!(corrections(steps), expected, "{steps:?}");
        }
    }
}
