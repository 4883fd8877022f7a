//! Where a check's units are charged, and how that changes.

use crate::cache::{Hold, Liability};
use crate::limit::Receipt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Charge {
    Nowhere,
    /// A call is out. If the request stopped waiting for it, the cache may have been charged too.
    Asking {
        local: Option<Hold>,
    },
    InRedis {
        receipt: Receipt,
        local: Option<Hold>,
    },
    /// The hold's terms say whether Redis is owed the units.
    Locally {
        hold: Hold,
        maybe_in_redis: bool,
    },
    /// The cost is final and the cache knows it, but the call is still out. Redis is corrected only
    /// once it has answered, since a resend can overtake.
    Closing {
        local: Option<Hold>,
    },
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Corrections {
    pub cache: Option<Hold>,
    pub redis: Option<Receipt>,
    /// A deposit that Redis never confirmed, whose final cost becomes a debt.
    pub debt: Option<(Hold, bool)>,
}

impl Charge {
    pub fn after(self, step: Step) -> (Self, Corrections) {
        use Charge::*;
        use Step::*;
        let none = Corrections::default();
        let debt = |local: Option<Hold>, maybe_in_redis| {
            local
                .filter(|hold| hold.terms.liability == Liability::Deferred)
                .map(|hold| (hold, maybe_in_redis))
        };
        match (self, step) {
            (Nowhere | Locally { .. } | InRedis { .. }, Asked) => {
                (Asking { local: self.hold() }, none)
            }
            (Nowhere | Asking { .. }, Granted(receipt)) => {
                (InRedis { receipt, local: self.hold() }, none)
            }
            (Asking { local: None }, NotGranted { .. }) => (Nowhere, none),
            (Asking { local: Some(hold) }, NotGranted { maybe_ran }) => {
                (Locally { hold, maybe_in_redis: maybe_ran }, none)
            }

            (Nowhere | Locally { .. }, CountedLocally { hold, maybe_in_redis })
            | (Asking { .. } | Closing { .. }, LeftBehind { hold, maybe_in_redis }) => {
                (Locally { hold, maybe_in_redis }, none)
            }
            (Asking { .. }, CountedLocally { hold, .. }) => (Asking { local: Some(hold) }, none),
            (InRedis { receipt, .. }, CountedLocally { hold, .. }) => {
                (InRedis { receipt, local: Some(hold) }, none)
            }

            (Nowhere, Closed) => (Settled, none),
            (Asking { local }, Closed) => (Closing { local }, Corrections { cache: local, ..none }),
            (InRedis { receipt, local }, Closed) => {
                (Settled, Corrections { cache: local, redis: Some(receipt), ..none })
            }
            (Locally { hold, maybe_in_redis }, Closed) => (
                Settled,
                Corrections { cache: Some(hold), debt: debt(Some(hold), maybe_in_redis), ..none },
            ),
            (Closing { .. }, Granted(receipt)) => {
                (Settled, Corrections { redis: Some(receipt), ..none })
            }
            (Closing { local }, NotGranted { maybe_ran }) => {
                (Settled, Corrections { debt: debt(local, maybe_ran), ..none })
            }
            _ => (self, none),
        }
    }

    pub fn hold(self) -> Option<Hold> {
        match self {
            Self::Asking { local } | Self::InRedis { local, .. } | Self::Closing { local } => local,
            Self::Locally { hold, .. } => Some(hold),
            Self::Nowhere | Self::Settled => None,
        }
    }

    pub fn awaits_redis(self) -> bool {
        matches!(self, Self::Asking { .. } | Self::Closing { .. })
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;
    use crate::cache::{Terms, Weight};

    /// How often the cache, Redis and the debt are corrected on the way to being settled.
    fn corrections(steps: &[Step]) -> [usize; 3] {
        let (mut charge, mut counts) = (Charge::Nowhere, [0; 3]);
        for step in steps.iter().chain(&[Closed]) {
            let made;
            (charge, made) = charge.after(*step);
            let made = [made.cache.is_some(), made.redis.is_some(), made.debt.is_some()];
            counts.iter_mut().zip(made).for_each(|(count, made)| *count += usize::from(made));
        }
        assert_eq!(charge, Charge::Settled);
        counts
    }

    #[test]
    fn whoever_was_charged_is_corrected_exactly_once() {
        let local = |liability| CountedLocally {
            hold: Hold::on(Terms { weight: Weight::ONE, liability }),
            maybe_in_redis: false,
        };
        let (granted, lost, deposit) =
            (Granted(Receipt(1)), NotGranted { maybe_ran: true }, local(Liability::Deferred));
        for (steps, expected) in [
            (&[Asked, granted, Closed][..], [0, 1, 0]),
            (&[Asked, Closed, granted], [0, 1, 0]),
            (&[Asked, lost, Closed], [0, 0, 0]),
            (&[local(Liability::Owed), Closed], [1, 0, 0]),
            (&[deposit, Closed], [1, 0, 1]),
            (&[deposit, Asked, granted, Closed], [1, 1, 0]),
            (&[Asked, deposit, Closed, granted], [1, 1, 0]),
            (&[Asked, deposit, Closed, lost], [1, 0, 1]),
        ] {
            assert_eq!(corrections(steps), expected, "{steps:?}");
        }
    }
}
