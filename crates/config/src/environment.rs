//! Replaces `${NAME}` with the environment's value.

/// `text` with each `${NAME}` replaced. `$${` stands for a literal `${`. Values are not expanded again.
pub(crate) fn expand(mut text: &str) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            text = after;
            continue;
        }
        let (name, rest) = after.split_once('}').ok_or("`${` has no closing `}`; write `$${` for the text itself")?;
        match std::env::var(name) {
            Ok(value) if value.is_empty() => return Err(format!("the environment variable {name} is empty")),
            Ok(value) => expanded.push_str(&value),
            Err(std::env::VarError::NotPresent) => return Err(format!("the environment variable {name} is not set")),
            Err(std::env::VarError::NotUnicode(_)) => {
                return Err(format!("the environment variable {name} is not UTF-8"));
            }
        }
        text = rest;
    }
    Ok(expanded + text)
}

/// The names that [`expand`] would look up.
pub(crate) fn names(text: &str) -> impl Iterator<Item = &str> {
    let starts = text.match_indices("${").filter(|(at, _)| !text[..*at].ends_with('$'));
    starts.filter_map(|(at, mark)| Some(text[at + mark.len()..].split_once('}')?.0))
}

/// Puts `${NAME}` back wherever `message` quotes a value that `written` took from the environment, since it may be a
/// secret.
pub(crate) fn redact(message: String, written: &str) -> String {
    names(written).fold(message, |message, name| match std::env::var(name).as_deref().map(str::trim) {
        Ok(value) if !value.is_empty() => message.replace(value, &format!("${{{name}}}")),
        _ => message,
    })
}
