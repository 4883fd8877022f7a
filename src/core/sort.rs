//! One sort for every type. The standard library's is several KB of code for each type and order, which
//! every proxy would compile when it starts. With it, the module had 7% more code to compile.

use std::cmp::Ordering;

/// Equal items keep their order.
pub fn by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    if items.is_sorted_by(|first, second| compare(first, second).is_le()) {
        return;
    }
    let compare_at = |first: usize, second: usize| {
        items.get(first).zip(items.get(second)).map_or(Ordering::Equal, |(a, b)| compare(a, b))
    };
    for (place, other) in swaps(items.len(), &compare_at) {
        items.swap(place, other);
    }
}

pub fn by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    by(items, |first, second| key(first).cmp(&key(second)));
}

pub fn ascending<T: Ord>(items: &mut [T]) {
    by(items, T::cmp);
}

/// The swaps that put the items in order.
#[inline(never)]
fn swaps(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<(usize, usize)> {
    let mut sources: Vec<usize> = (0..count).collect();
    sources.sort_unstable_by(|first, second| compare(*first, *second).then(first.cmp(second)));
    let mut swaps = Vec::new();
    // Each cycle of the permutation in turn.
    for start in 0..count {
        let mut place = start;
        while let Some(source) = sources.get_mut(place).map(|it| std::mem::replace(it, place))
            && source != start
            && source != place
        {
            swaps.push((place, source));
            place = source;
        }
    }
    swaps
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..200 {
            let mut items: Vec<(u8, usize)> =
                (0..length).map(|place| (random.u8(..20), place)).collect();
            let mut expected = items.clone();
            expected.sort_by_key(|(key, _)| *key);
            super::by_key(&mut items, |(key, _)| *key);
            assert_eq!(items, expected);
        }
    }
}
