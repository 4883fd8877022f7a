//! Writes a region as a policy's conditions. Each function fails with the reason why it cannot.

use serde_json::{Map, Value, json};

use super::comparison::Comparison;
use super::region::{Clause, MAX_TERMS, Region, Term};
use crate::input::yaml::items;

/// Clauses that hold, and clauses that do not.
type Alternative<'a> = (Vec<&'a Clause>, Vec<&'a Clause>);

/// A rule's `match` and `except`, each only if it is needed.
pub fn match_and_except(region: &Region) -> Result<Map<String, Value>, String> {
    let mut common: Vec<&Vec<Clause>> = Vec::new();
    for exception in region.0.iter().flat_map(|term| &term.exceptions) {
        if !common.contains(&exception)
            && region.0.iter().all(|term| term.with(exception).is_none())
        {
            common.push(exception);
        }
    }
    let matches = alternatives(region, |exception| !common.contains(&exception))?;
    let mut fields = Map::new();
    if !matches.iter().any(|(holding, failing)| holding.is_empty() && failing.is_empty()) {
        let mut condition = written(&matches)?;
        let maps = items_mut(&mut condition).iter_mut().filter_map(Value::as_object_mut);
        for (attribute, tests) in maps.flatten() {
            let is_widened = |test: &&mut Value| {
                attribute == "path"
                    || (attribute == "method" && test.to_string().to_uppercase().contains("GET"))
            };
            items_mut(tests).iter_mut().filter(is_widened).for_each(mind_case);
        }
        fields.insert("match".to_owned(), condition);
    }
    if !common.is_empty() {
        fields.insert(
            "except".to_owned(),
            written(
                &common
                    .iter()
                    .map(|clauses| (clauses.iter().collect(), Vec::new()))
                    .collect::<Vec<_>>(),
            )?,
        );
    }
    Ok(fields)
}

/// Unless it says otherwise, a rule's `match` ignores a path's letter case and takes HEAD for GET. The originals
/// do neither.
fn mind_case(test: &mut Value) {
    if test.is_string() {
        *test = json!({"exact": test});
    }
    if ["not", "present", "ignoreCase"].iter().all(|name| test.get(name).is_none()) {
        test["ignoreCase"] = json!(false);
    }
}

pub fn items_mut(value: &mut Value) -> &mut [Value] {
    match value {
        Value::Array(items) => items,
        one => std::slice::from_mut(one),
    }
}

/// For an override, which has no `except`.
pub fn match_alone(region: &Region) -> Result<Value, String> {
    written(&alternatives(region, |_| true)?)
}

/// An exception is avoided by failing any one of its clauses.
fn alternatives<'a>(
    region: &'a Region,
    is_inline: impl Fn(&'a Vec<Clause>) -> bool,
) -> Result<Vec<Alternative<'a>>, String> {
    let mut all = Vec::new();
    for Term { clauses, exceptions } in &region.0 {
        let mut ways: Vec<Vec<&Clause>> = vec![Vec::new()];
        for exception in exceptions.iter().filter(|exception| is_inline(exception)) {
            let avoid =
                |way: Vec<&'a Clause>| match exception.iter().any(|clause| way.contains(&clause)) {
                    true => vec![way],
                    false => exception
                        .iter()
                        .map(|clause| [way.as_slice(), &[clause]].concat())
                        .collect(),
                };
            ways = ways.into_iter().flat_map(avoid).collect();
            if all.len() + ways.len() > MAX_TERMS {
                return Err(format!(
                    "a limit's requests take more than {MAX_TERMS} alternatives to describe"
                ));
            }
        }
        all.extend(ways.into_iter().map(|way| (clauses.iter().collect(), way)));
    }
    Ok(all)
}

/// Alternatives that differ in one attribute become one, with a list of tests for it.
fn written(alternatives: &[Alternative]) -> Result<Value, String> {
    let mut maps: Vec<Map<String, Value>> = Vec::new();
    for alternative in alternatives {
        let map = clauses(alternative)?;
        let merged = maps.iter_mut().any(|known| {
            let mut differing = map.iter().filter(|(name, tests)| known.get(*name) != Some(tests));
            match (differing.next(), differing.next()) {
                _ if known.len() != map.len() => false,
                (None, _) => true,
                (Some((name, tests)), None) => known
                    .get_mut(name)
                    .map(|known| {
                        let new = items(tests).iter().filter(|it| !items(known).contains(it));
                        *known = one_or_list(items(known).iter().chain(new).cloned().collect());
                    })
                    .is_some(),
                _ => false,
            }
        });
        maps.extend((!merged).then_some(map));
    }
    Ok(one_or_list(maps.into_iter().map(Value::from).collect()))
}

fn clauses((holding, failing): &Alternative) -> Result<Map<String, Value>, String> {
    let mut map = Map::new();
    for Clause { attribute, .. } in holding.iter().chain(failing) {
        let tests = |clauses: &[&Clause]| -> Result<Vec<Vec<Value>>, String> {
            clauses
                .iter()
                .filter(|it| it.attribute == *attribute)
                .map(|it| it.tests.iter().map(Comparison::written).collect())
                .collect()
        };
        let (mut holding, failing) = (tests(holding)?, tests(failing)?.concat());
        let test = match holding.len() {
            1 if failing.is_empty() => one_or_list(holding.remove(0)),
            0 if failing == [json!({"present": true})] => json!({"present": false}),
            // A map tests an attribute once, so several tests hold when none of them fails.
            _ => {
                json!({"not": one_or_list(holding.into_iter().map(|tests| json!({"not": one_or_list(tests)})).chain(failing).collect())})
            }
        };
        map.insert(attribute.clone(), test);
    }
    Ok(map)
}

pub fn one_or_list(mut values: Vec<Value>) -> Value {
    if values.len() == 1 { values.remove(0) } else { values.into() }
}
