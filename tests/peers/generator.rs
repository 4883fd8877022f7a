//! Random configurations for envoyproxy/ratelimit, and requests for them. All draw on the same few
//! words, so that they meet.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::client::Request;
use crate::support::ratelimit::{self, FILTER};

const WORDS: [&str; 5] = ["ab", "abc", "b", "cab", "AB"];
const HEADERS: [&str; 3] = ["x-a", "x-b", "x-c"];
const PATHS: [&str; 7] = ["/", "/a", "/ab", "/a/b", "/A/b", "/a/b/7", "/c/12"];
const ADDRESSES: [&str; 5] =
    ["203.0.113.1", "203.0.113.2", "198.51.100.1", "2001:db8::1", "2001:db8::2"];
const PER_ROUTE: &str =
    "type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute";

pub struct Generator {
    random: Rng,
    /// The service's tree, which grows to meet the actions.
    descriptors: Vec<Value>,
    /// Earlier `rate_limits`, which routes then share.
    known: Vec<Value>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), descriptors: Vec::new(), known: Vec::new() }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    fn some(
        &mut self,
        counts: std::ops::Range<usize>,
        mut make: impl FnMut(&mut Self) -> Value,
    ) -> Vec<Value> {
        (0..self.random.usize(counts)).map(|_| make(self)).collect()
    }

    /// An HTTP connection manager, and the service's file.
    pub fn configuration(&mut self, domain: &str) -> (Value, Value) {
        let hosts: Vec<Value> = [vec!["*"], vec!["a.test", "b.*"], vec!["*.test"]][..self.random.usize(1..4)].iter().map(|domains| {
            let routes = [self.some(1..4, Self::route), vec![json!({"match": {"prefix": "/"}, "route": {"cluster": "upstream"}})]].concat();
            json!({"name": domains[0], "domains": domains, "rate_limits": self.rate_limits(0..3), "routes": routes})
        }).collect();
        let mut filter = json!({"@type": FILTER, "domain": domain, "timeout": "10s", "failure_mode_deny": true, "rate_limit_service": ratelimit::service()});
        if self.one_in(15) {
            filter["rate_limits"] = self.rate_limits(1..3).into();
        }
        let to_metadata = json!({"@type": "type.googleapis.com/envoy.extensions.filters.http.header_to_metadata.v3.Config",
            "request_rules": [{"header": "x-plan", "on_header_present": {"metadata_namespace": "plans", "key": "name"}}]});
        let router =
            json!({"@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"});
        let manager = json!({
            "@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
            "stat_prefix": domain, "use_remote_address": true, "xff_num_trusted_hops": 1,
            "http_filters": [{"name": "plans", "typed_config": to_metadata}, {"name": "envoy.filters.http.ratelimit", "typed_config": filter}, {"name": "router", "typed_config": router}],
            "route_config": {"virtual_hosts": hosts},
        });
        (manager, json!({"domain": domain, "descriptors": self.descriptors}))
    }

    fn route(&mut self) -> Value {
        let mut matches = match self.random.u8(..7) {
            0 => json!({"path": self.pick(&PATHS)}),
            1 => json!({"safe_regex": {"regex": self.pick(&["/[ac]/.*[0-9]", "/a.?"])}}),
            2 => json!({"path_separated_prefix": self.pick(&["/a", "/a/b"])}),
            _ => json!({"prefix": self.pick(&PATHS), "case_sensitive": !self.one_in(4)}),
        };
        if self.one_in(3) {
            matches["headers"] = self.some(1..3, Self::header_matcher).into();
        } else if self.one_in(6) {
            matches["query_parameters"] = json!([self.parameter_matcher()]);
        }
        if self.one_in(10) {
            return json!({"match": matches, "direct_response": {"status": 200}});
        }
        let mut route = json!({"match": matches, "route": {"cluster": self.pick(&["upstream", "other"]), "rate_limits": self.rate_limits(0..3)}});
        route["metadata"] = json!({"filter_metadata": {"plans": {"name": self.pick(&WORDS)}}});
        let own = match self.random.u8(..10) {
            0 => json!({"@type": PER_ROUTE, "vh_rate_limits": "IGNORE"}),
            1 | 2 => json!({"@type": PER_ROUTE, "vh_rate_limits": "INCLUDE"}),
            3 | 4 => json!({"@type": PER_ROUTE, "rate_limits": self.rate_limits(1..3)}),
            5 => {
                json!({"@type": "type.googleapis.com/envoy.config.route.v3.FilterConfig", "disabled": true})
            }
            _ => return route,
        };
        route["typed_per_filter_config"] = json!({"envoy.filters.http.ratelimit": own});
        route
    }

    fn string_matcher(&mut self) -> Value {
        match self.pick(&["exact", "prefix", "suffix", "contains", "safe_regex"]) {
            "safe_regex" => json!({"safe_regex": {"regex": self.pick(&["a.+", "[bc].*"])}}),
            kind => json!({kind: self.pick(&WORDS), "ignore_case": self.one_in(4)}),
        }
    }

    fn header_matcher(&mut self) -> Value {
        let mut matcher = match self.random.u8(..6) {
            0 => json!({"name": ":method", "string_match": {"exact": "POST"}}),
            1 => json!({"name": self.pick(&HEADERS), "present_match": self.random.bool()}),
            _ => json!({"name": self.pick(&HEADERS), "string_match": self.string_matcher()}),
        };
        (matcher["invert_match"], matcher["treat_missing_header_as_empty"]) =
            (json!(self.one_in(3)), json!(self.one_in(5)));
        matcher
    }

    fn parameter_matcher(&mut self) -> Value {
        if self.one_in(3) {
            json!({"name": "q", "present_match": true})
        } else {
            json!({"name": "q", "string_match": self.string_matcher()})
        }
    }

    fn rate_limits(&mut self, counts: std::ops::Range<usize>) -> Vec<Value> {
        self.some(counts, |this| {
            if !this.known.is_empty() && this.one_in(4) {
                return this.known[this.random.usize(..this.known.len())].clone();
            }
            let (actions, entries): (Vec<Value>, Vec<_>) =
                (0..this.pick(&[1, 1, 2, 2, 3])).map(|_| this.action()).unzip();
            let mut descriptors = std::mem::take(&mut this.descriptors);
            this.grow(&mut descriptors, &entries);
            this.descriptors = descriptors;
            let mut rate_limit = json!({"actions": actions});
            if this.one_in(5) {
                rate_limit["hits_addend"] = json!({"number": this.random.u8(1..4)});
            }
            this.known.push(rate_limit.clone());
            rate_limit
        })
    }

    /// With its descriptor's key and some values for it. Each key has one source.
    fn action(&mut self) -> (Value, (String, Vec<&'static str>)) {
        let (word, header, skips, words) = (
            self.pick(&WORDS),
            self.pick(&HEADERS),
            self.one_in(4),
            vec!["ab", "b", "ab*", "*b", "a*c", "*a*"],
        );
        let metadata_key = json!({"key": "plans", "path": [{"key": "name"}]});
        let (action, key, values) = match self.random.u8(..15) {
            0 | 1 => (
                json!({"generic_key": {"descriptor_value": word}}),
                "generic_key",
                vec![word, "a*"],
            ),
            2 => (
                json!({"header_value_match": {"descriptor_value": word, "expect_match": !skips, "headers": self.some(1..3, Self::header_matcher)}}),
                "header_match",
                vec![word],
            ),
            3 => (
                json!({"query_parameter_value_match": {"descriptor_value": word, "expect_match": !skips, "query_parameters": [self.parameter_matcher()]}}),
                "query_match",
                vec![word],
            ),
            4 => (
                json!({"query_parameters": {"query_parameter_name": "q", "descriptor_key": "q", "skip_if_absent": skips}}),
                "q",
                words,
            ),
            5 => (
                json!({"remote_address": {}}),
                "remote_address",
                vec![ADDRESSES[0], ADDRESSES[3], "203.0.*"],
            ),
            6 => (
                json!({"masked_remote_address": {"v4_prefix_mask_len": 24, "v6_prefix_mask_len": 64}}),
                "masked_remote_address",
                vec!["203.0.113.0/24"],
            ),
            7 => (
                json!({"destination_cluster": {}}),
                "destination_cluster",
                vec!["upstream", "other"],
            ),
            8 => (json!({"source_cluster": {}}), "source_cluster", vec!["edge"]),
            9 => (
                json!({"request_headers": {"header_name": ":method", "descriptor_key": "method"}}),
                "method",
                vec!["GET", "P*"],
            ),
            10 => (
                json!({"metadata": {"descriptor_key": "plan", "metadata_key": metadata_key, "default_value": self.pick(&["", "free"]), "skip_if_absent": skips}}),
                "plan",
                vec!["ab", "free", "a*"],
            ),
            11 => (
                json!({"metadata": {"descriptor_key": "tier", "metadata_key": metadata_key, "source": "ROUTE_ENTRY"}}),
                "tier",
                words,
            ),
            _ => (
                json!({"request_headers": {"header_name": header, "descriptor_key": header, "skip_if_absent": skips}}),
                header,
                words,
            ),
        };
        (action, (key.to_owned(), values))
    }

    fn grow(&mut self, level: &mut Vec<Value>, entries: &[(String, Vec<&'static str>)]) {
        let Some(((key, values), rest)) = entries.split_first() else { return };
        for _ in 0..self.random.usize(1..4) {
            let value = if self.one_in(3) { "" } else { self.pick(values) };
            if !level.iter().any(|it| it["key"] == *key && it["value"] == value) {
                let mut descriptor = json!({"key": key, "value": value, "shadow_mode": self.one_in(10), "share_threshold": value.contains('*') && self.random.bool(), "descriptors": []});
                if rest.is_empty() != self.one_in(8) {
                    descriptor["rate_limit"] = self.limit();
                }
                level.push(descriptor);
            }
            let own =
                level.iter_mut().find(|it| it["key"] == *key && it["value"] == value).unwrap();
            self.grow(own["descriptors"].as_array_mut().unwrap(), rest);
        }
    }

    fn limit(&mut self) -> Value {
        let mut limit = match self.one_in(8) {
            true => json!({"unlimited": true}),
            false => {
                json!({"unit": self.pick(&["hour", "hour", "DAY", "week", "month"]), "requests_per_unit": self.pick(&[0, 1, 2, 2, 3, 4, 6, 9])})
            }
        };
        match self.random.u8(..8) {
            0 | 1 => limit["name"] = json!("usual"),
            2 => limit["replaces"] = json!([{"name": "usual"}]),
            _ => {}
        }
        limit
    }

    pub fn request(&mut self) -> Request {
        let query =
            if self.one_in(2) { format!("?q={}", self.pick(&WORDS)) } else { String::new() };
        let mut request =
            Request::new(self.pick(&["GET", "POST"]), &format!("{}{query}", self.pick(&PATHS)));
        for name in HEADERS.into_iter().chain(["x-plan"]) {
            if !self.one_in(4) {
                request = request.header(name, self.pick(&WORDS));
            }
        }
        request
            .header("host", self.pick(&["a.test", "b.test", "b.org", "c.org"]))
            .header("x-forwarded-for", self.pick(&ADDRESSES))
    }
}
