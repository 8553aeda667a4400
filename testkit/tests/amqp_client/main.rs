//! The AMQP client, driven by hand in virtual time against a script or the in-memory broker.

mod blame;
mod calls;
mod channels;
mod closing;
mod consuming;
mod cuts;
#[path = "../driver/mod.rs"]
mod driver;
mod gate;
mod limits;
mod marks;
mod memory;
mod read_ahead;
mod recovery;
mod rig;
mod settling;
mod stuck;
mod violations;
