//! JVM method descriptors, as perf's JVMTI agent writes them:
//! `Ljava/lang/String;indexOf(II)I` is `java.lang.String.indexOf(int, int)`.

pub(super) fn demangle(name: &str) -> Option<String> {
    let (class, rest) = name.strip_prefix('L')?.split_once(';')?;
    let (method, rest) = rest.split_once('(')?;
    let (mut rest, result) = rest.split_once(')')?;
    next_type(result).filter(|(_, after)| after.is_empty())?;
    let mut parameters = Vec::new();
    while !rest.is_empty() {
        let (parameter, after) = next_type(rest)?;
        parameters.push(parameter);
        rest = after;
    }
    Some(format!("{}.{method}({})", class.replace('/', "."), parameters.join(", ")))
}

fn next_type(descriptor: &str) -> Option<(String, &str)> {
    let element = descriptor.trim_start_matches('[');
    let (code, rest) = element.split_at_checked(1)?;
    let (name, rest) = match code {
        "B" => ("byte", rest),
        "C" => ("char", rest),
        "D" => ("double", rest),
        "F" => ("float", rest),
        "I" => ("int", rest),
        "J" => ("long", rest),
        "S" => ("short", rest),
        "V" => ("void", rest),
        "Z" => ("boolean", rest),
        "L" => rest.split_once(';')?,
        _ => return None,
    };
    Some((name.replace('/', ".") + &"[]".repeat(descriptor.len() - element.len()), rest))
}
