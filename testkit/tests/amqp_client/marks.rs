//! Confirms that are known without the client.

use crate::rig::*;

#[test]
fn the_mark_gives_only_outcomes_that_are_plain_successes() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    let mark = rig.client.confirm_mark(publisher);
    let plain = rig.enqueue(publisher, to_q("plain"));
    assert_eq!(mark.outcome(&plain), None);
    rig.run();
    assert_eq!(mark.outcome(&plain), Some(Confirmed::default()));

    let unroutable = rig.enqueue(publisher, Message::to_queue("missing", ""));
    rig.run();
    assert_eq!(mark.outcome(&unroutable), None);
    assert_eq!(reason(&rig.finish(unroutable)), &Reason::Unroutable);

    let unchecked = rig.enqueue(publisher, to_q("unchecked").allow_unroutable());
    rig.run();
    assert_eq!(mark.outcome(&unchecked), None);
    assert_ne!(rig.finish(unchecked).unwrap(), Confirmed::default());

    rig.client.close_marked_publisher(publisher);
    rig.run();
    assert_eq!(rig.broker.open_channels(), 0);
}

#[test]
fn the_mark_never_makes_a_success_of_a_confirm_that_is_done() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    let mark = rig.client.confirm_mark(publisher);
    let mut withdrawn = rig.enqueue(publisher, to_q("withdrawn"));
    withdrawn.withdraw(&mut rig.client);
    let mut failed = rig.enqueue(publisher, Message::to_queue("missing", ""));
    rig.run();
    failed.advance(&mut rig.client).done().unwrap().unwrap_err();

    let plain = rig.enqueue(publisher, to_q("plain"));
    rig.run();
    assert_eq!(mark.outcome(&plain), Some(Confirmed::default()));
    assert_eq!(mark.outcome(&failed), None);
    assert_eq!(mark.outcome(&withdrawn), None);
}
