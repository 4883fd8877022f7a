//! Where each value of a YAML text begins.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use serde_saphyr::granit_parser::{Event, Parser};
use weir_core::policy::shown;

/// By a hash of the document and the path, so that deep nesting costs no memory.
#[derive(Default)]
pub struct Lines {
    hasher: RandomState,
    lines: HashMap<u64, usize>,
}

/// A list or a map that is being read.
struct Open {
    path_length: usize,
    is_map: bool,
    /// A map's keys count too.
    children: usize,
}

impl Lines {
    pub fn of(text: &str) -> Self {
        let (mut lines, mut path, mut open) = (Self::default(), String::new(), Vec::<Open>::new());
        let mut document = 0;
        for (event, span) in
            Parser::new_from_str(text.trim_start_matches('\u{feff}')).map_while(Result::ok)
        {
            let (scalar, opens) = match &event {
                Event::Scalar { value, .. } => (value.as_ref(), None),
                Event::Alias { .. } => ("", None),
                Event::MappingStart { .. } => ("", Some(true)),
                Event::SequenceStart { .. } => ("", Some(false)),
                Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                    open.pop();
                    document += usize::from(open.is_empty());
                    continue;
                }
                _ => continue,
            };
            match open.last_mut() {
                None if opens.is_none() => {
                    document += usize::from(!matches!(scalar, "" | "~" | "null"));
                    continue;
                }
                None => path.clear(),
                Some(parent) => {
                    if !parent.is_map || parent.children % 2 == 0 {
                        path.truncate(parent.path_length);
                        path += &match (parent.is_map, path.is_empty()) {
                            (false, _) => format!("[{}]", parent.children),
                            (true, true) => shown(scalar),
                            (true, false) => format!(".{}", shown(scalar)),
                        };
                    }
                    parent.children += 1;
                }
            }
            lines
                .lines
                .entry(lines.hasher.hash_one((document, path.as_str())))
                .or_insert(span.start.line());
            open.extend(opens.map(|is_map| Open { path_length: path.len(), is_map, children: 0 }));
        }
        lines
    }

    pub fn find(&self, document: usize, path: &str) -> Option<usize> {
        let ends = path.rmatch_indices(['.', '[']).map(|(end, _)| end);
        [path.len()].into_iter().chain(ends).chain([0]).find_map(|end| {
            self.lines.get(&self.hasher.hash_one((document, &path[..end]))).copied()
        })
    }
}
