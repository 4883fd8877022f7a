//! What Redis's clock shows, which decides the window that a request belongs to.

use crate::time::{Monotonic, Now, RedisTime, Span};

/// The longest that a heartbeat's answer is taken to have been on its way.
const LATEST_HEARTBEAT: Span = Span::seconds(4);

/// It goes by the proxy's own clock until an answer from Redis rules that out.
#[derive(Default)]
pub struct RedisClock {
    /// What it showed at an instant.
    known: Option<(Monotonic, RedisTime)>,
    last_heartbeat: Option<(Monotonic, RedisTime)>,
}

impl RedisClock {
    pub fn time(&self, now: Now) -> RedisTime {
        self.known.map_or(RedisTime(now.wall.0), |(then, time)| time + (now.monotonic - then))
    }

    /// Redis showed `time` at some point in the last `delay`.
    pub fn observe(&mut self, time: RedisTime, delay: Span, now: Now) {
        let estimate = Some(self.time(now)).filter(|it| (time..=time + delay).contains(it));
        self.known = Some((now.monotonic, estimate.unwrap_or(time)));
    }

    /// Takes the time in the process's last heartbeat, and when that came.
    pub fn hear(&mut self, heartbeat: Option<(Monotonic, RedisTime)>, now: Now) {
        if std::mem::replace(&mut self.last_heartbeat, heartbeat) != heartbeat
            && let Some((then, time)) = heartbeat
        {
            self.observe(time + (now.monotonic - then), LATEST_HEARTBEAT, now);
        }
    }
}
