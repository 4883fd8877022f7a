//! Exact paths and path templates, as a tree of segments.

use rustc_hash::FxHashMap;

use super::{Case, PatternId};
use crate::uri;

/// Nodes refer to each other by place, so that no template is deep enough to overflow the stack.
#[derive(Default)]
pub(super) struct Templates {
    nodes: Vec<Node>,
    longest_segment: usize,
}

#[derive(Default)]
struct Node {
    literals: FxHashMap<Vec<u8>, usize>,
    variable: Option<usize>,
    ends_here: Option<PatternId>,
    /// The template that ends in `/**` here.
    takes_the_rest: Option<PatternId>,
}

impl Templates {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn insert(&mut self, segments: Vec<Option<Vec<u8>>>, is_open_ended: bool, id: PatternId) {
        let mut place = 0;
        self.nodes.resize_with(self.nodes.len().max(1), Node::default);
        for segment in segments {
            let fresh = self.nodes.len();
            self.longest_segment = self.longest_segment.max(segment.as_ref().map_or(0, Vec::len));
            let Some(node) = self.nodes.get_mut(place) else { return };
            place = match segment {
                Some(text) => *node.literals.entry(text).or_insert(fresh),
                None => *node.variable.get_or_insert(fresh),
            };
            self.nodes.extend((place == fresh).then(Node::default));
        }
        if let Some(node) = self.nodes.get_mut(place) {
            *if is_open_ended { &mut node.takes_the_rest } else { &mut node.ends_here } = Some(id);
        }
    }

    pub fn find(&self, path: &[u8], case: Case, found: &mut impl FnMut(PatternId)) {
        let Some(root) = self.nodes.first() else { return };
        let (mut reached, mut next) = (vec![root], Vec::new());
        for segment in uri::segments(uri::without_final_slash(path)) {
            let text =
                (segment.len() <= case.reach(self.longest_segment)).then(|| case.apply(segment));
            for node in reached.drain(..) {
                let literal = text.as_deref().and_then(|text| node.literals.get(text)).copied();
                let children =
                    literal.into_iter().chain(node.variable.filter(|_| !segment.is_empty()));
                next.extend(children.filter_map(|child| self.nodes.get(child)));
            }
            std::mem::swap(&mut reached, &mut next);
            if reached.is_empty() {
                return;
            }
            reached.iter().filter_map(|node| node.takes_the_rest).for_each(&mut *found);
        }
        reached.iter().filter_map(|node| node.ends_here).for_each(found);
    }
}
