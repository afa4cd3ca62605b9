//! A client's two connections, and which one does what.
//!
//! A broker in alarm stops reading a connection that publishes, acks included, so consuming has a
//! connection of its own. `connect` opens the first; it takes whichever role is needed first, and
//! the second is opened only if the other role is needed too.

use std::sync::{Arc, OnceLock};

use crate::io::{Link, Setup, now};
use crate::proto::{Patience, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Publishing,
    Consuming,
}

/// Every handle holds this. When the last one goes, both connections close in good order.
pub struct Links {
    pub setup: Arc<Setup>,
    pub both: [Arc<Link>; 2],
    role_of_first: OnceLock<Role>,
    by_role: [OnceLock<Arc<Link>>; 2],
}

impl Links {
    pub fn new(setup: Setup) -> Self {
        let setup = Arc::new(setup);
        let both = Link::pair(&setup);
        Self { setup, both, role_of_first: OnceLock::new(), by_role: Default::default() }
    }

    pub fn first(&self) -> &Arc<Link> {
        &self.both[0]
    }

    pub fn for_role(&self, role: Role) -> &Arc<Link> {
        self.by_role[role as usize].get_or_init(|| {
            let is_second = *self.role_of_first.get_or_init(|| role) != role;
            let link = &self.both[usize::from(is_second)];
            if role == Role::Consuming {
                link.with(|session| session.take_consuming_role());
            }
            link.start(Patience::KeepTrying);
            link.clone()
        })
    }

    /// The connection for requests that either could make: one that an alarm does not hold up.
    pub fn for_requests(&self) -> &Arc<Link> {
        match self.by_role[Role::Consuming as usize].get() {
            Some(consuming) => consuming,
            None if self.first().with(|session| session.status()) == Status::Blocked => {
                self.for_role(Role::Consuming)
            }
            None => self.first(),
        }
    }

    pub fn begin_close(&self) {
        self.both.iter().for_each(|link| link.with(|session| session.close(now())));
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.begin_close();
    }
}
