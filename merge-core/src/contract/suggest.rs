//! Suggests the name that a user may have meant.

/// A remedy for a misspelt name: the nearest known one, or else the list.
pub(crate) fn suggest<S: AsRef<str>>(name: &str, known: &[S]) -> String {
    const LISTED: usize = 20;
    let folded = name.to_lowercase();
    let nearest = known
        .iter()
        .map(|candidate| (strsim::jaro_winkler(&folded, &candidate.as_ref().to_lowercase()), candidate.as_ref()))
        .max_by(|left, right| left.0.total_cmp(&right.0));
    match nearest {
        None => "there are none to choose from".to_owned(),
        Some((similarity, nearest)) if similarity > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) => {
            let listed: Vec<String> = known.iter().take(LISTED).map(|name| format!("`{}`", name.as_ref())).collect();
            format!("choose from {}{}", listed.join(", "), if known.len() > LISTED { ", ..." } else { "" })
        }
    }
}
