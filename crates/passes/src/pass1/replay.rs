//! Replays the side-band changes in time order, to make the image.

use fastreport_format::Container;
use fastreport_image::{Builder, Image, Log, Name};

use super::changes::Change;
use super::chunk::clock_of;
use super::heirs::{CodeEvent, CodeHeirs, may_hold_code};
use super::object_key::ObjectKeys;
use super::runs::Runs;
use crate::session::Session;

pub(super) fn replay(
    changes: Runs<Change>,
    keys: &ObjectKeys,
    session: &Session,
    container: &Container,
) -> (Image, CodeHeirs) {
    let idle = Name(session.catalog.add_text(b"swapper").0);
    let mut image = Builder::new(clock_of(container), idle);
    let may_have_heirs = keys.0.iter().any(may_hold_code);
    let log = |changes: &mut dyn Iterator<Item = &Change>| {
        let mut log = Log::with_room(changes.size_hint().0);
        let mut code_events = Vec::new();
        for change in changes {
            log.add(change.of_image());
            if may_have_heirs {
                code_events.extend(CodeEvent::of(change, keys));
            }
        }
        (log, code_events)
    };
    let mut heirs = CodeHeirs::default();
    let take = |logged: Vec<(Log, Vec<CodeEvent>)>| {
        logged.iter().flat_map(|(_, events)| events).for_each(|&event| heirs.add(event));
        image.append(logged.into_iter().map(|(log, _)| log).collect());
    };
    changes.sort_into(|change| change.moment, log, take);
    (image.finish(), heirs)
}
