//! The lines that `-I` adds to the header.

use fastreport_format::Features;

/// The CPUs and NUMA nodes.
pub(crate) fn cpus(features: &Features) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(topology) = features.cpu_topology() {
        let siblings = [
            ("sockets", &topology.socket_siblings),
            ("dies   ", &topology.die_siblings),
            ("threads", &topology.thread_siblings),
        ];
        for (label, lists) in siblings {
            lines.extend(lists.iter().map(|cpus| format!("sibling {label} : {cpus}")));
        }
        for (cpu, place) in topology.places.iter().enumerate() {
            let die = place.die.map(|die| format!(" Die ID {die},")).unwrap_or_default();
            lines.push(format!("CPU {cpu}: Core ID {},{die} Socket ID {}", place.core, place.socket));
        }
    }
    for node in features.numa_nodes().unwrap_or_default() {
        let number = node.number;
        let memory = format!("total = {} kB, free = {} kB", node.total_kilobytes, node.free_kilobytes);
        lines.extend([format!("node{number} meminfo  : {memory}"), format!("node{number} cpu list : {}", node.cpus)]);
    }
    lines
}

pub(crate) fn caches(features: &Features) -> Vec<String> {
    let Some(caches) = features.caches() else { return Vec::new() };
    let lines =
        caches.iter().map(|cache| format!(" L{} {:15} {:>8} [{}]", cache.level, cache.kind, cache.size, cache.cpus));
    std::iter::once("CPU cache info:".to_owned()).chain(lines).collect()
}

pub(crate) fn memory(features: &Features) -> Vec<String> {
    let Some(memory) = features.memory_topology() else { return Vec::new() };
    let mut lines = vec![format!("memory nodes (nr {}, block size {:#x}):", memory.nodes.len(), memory.block_bytes)];
    for node in &memory.nodes {
        let bytes = memory.block_bytes.saturating_mul(node.blocks().count() as u64);
        let unit = (bytes.max(1).ilog2() as usize / 10).min(3);
        let size = format!("{}{}", bytes >> (10 * unit), ["B", "K", "M", "G"][unit]);
        lines.push(format!(" {:3} [{size}]: {}", node.number, ranges(node.blocks())));
    }
    lines
}

pub(crate) fn hybrid(features: &Features) -> Vec<String> {
    let Some(kinds) = features.hybrid_cpus() else { return Vec::new() };
    let lines = kinds.iter().map(|(pmu, cpus)| format!("{pmu} cpu list : {cpus}"));
    std::iter::once("hybrid cpu system:".to_owned()).chain(lines).collect()
}

/// Rising numbers as `0-23,32`.
fn ranges(numbers: impl Iterator<Item = u64>) -> String {
    let mut numbers = numbers.peekable();
    let mut texts = Vec::new();
    while let Some(first) = numbers.next() {
        let mut last = first;
        while let Some(next) = numbers.next_if_eq(&(last + 1)) {
            last = next;
        }
        texts.push(if last == first { first.to_string() } else { format!("{first}-{last}") });
    }
    texts.join(",")
}
