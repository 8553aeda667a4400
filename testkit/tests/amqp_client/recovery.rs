//! Logins with a renewed secret, and the causes that errors name.

use crate::rig::*;

#[test]
fn a_wrong_secret_does_not_lock_the_client_out() {
    let mut rig = Rig::connected();
    rig.finish(ops::update_secret("mistyped")).unwrap();
    let start = rig.now;
    rig.cut(Net::Broker);
    assert!(rig.client.is_connected());
    assert_eq!(rig.now, start);
}

#[test]
fn a_secret_that_was_given_during_an_outage_is_used_for_the_next_login() {
    let mut rig = Rig::connected();
    rig.cut(Net::Down);
    rig.broker.config_mut().set_user("guest", "renewed");
    assert!(rig.finish(ops::update_secret("renewed")).is_err());
    rig.restore(Net::Broker);
    assert!(rig.client.is_connected());
}

#[test]
fn a_close_that_times_out_on_a_live_connection_blames_no_outage() {
    let mut rig = Rig::connected();
    rig.take_over();
    let error = rig.finish(ops::close()).unwrap_err();
    assert!(
        matches!(error, Error::Timeout { cause: None, .. }),
        "{error}"
    );
}
