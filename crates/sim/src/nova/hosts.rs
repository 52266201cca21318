//! What Nova's hosts do with a server, one write at a time and in Nova's order.

use serde_json::json;

use super::cloud::{Call, Cloud, Group, Guest, Kind, MIGRATION, Operation, Row, Shares};
use super::coverage::{Fault, Feature, Outcome};
use super::messages::{Selection, Uuid, cast, host_name};
use super::trace::Fact;
use super::world::World;

/// One server's attempt on one node.
struct Attempt {
    call: Call,
    server: usize,
    node: usize,
    alternates: Vec<Selection>,
}

fn save_figures(cloud: &mut Cloud, node: usize) {
    cloud.nodes[node].saved = cloud.nodes[node].claimed.clone();
}

fn drop_guest(cloud: &mut Cloud, node: usize, server: usize) {
    cloud.nodes[node].claimed.retain(|guest| guest.server != server);
    cloud.servers[server].chosen.remove(&node);
}

fn free_allocations(cloud: &mut Cloud, node: usize, server: usize) {
    let mut shares = cloud.held(server);
    shares.retain(|&(other, _), _| other != node);
    cloud.hold(server, shares);
}

impl World {
    /// Makes a change after a while, and then goes on.
    pub fn step(
        &mut self,
        change: impl FnOnce(&mut Cloud) + 'static,
        then: impl FnOnce(&mut Self) + 'static,
    ) {
        let longest = [20, 20, 200, 1000][self.rng.usize(..4)];
        self.within(longest, move |world| {
            world.edit(change);
            then(world);
        });
    }

    pub fn send_to_host(&mut self, call: Call, server: usize, node: usize, alternates: Vec<Selection>) {
        let (is_boot, attempt) =
            (call.operation == Operation::Boot, Attempt { call, server, node, alternates });
        if !is_boot {
            return self.step(|_| {}, move |world| world.claim(attempt));
        }
        let cell = self.cloud.nodes[node].cell;
        let row = Row { cell, vm_state: "building", task: Some("scheduling"), ..Row::default() };
        self.step(
            move |cloud| cloud.servers[server].row = Some(row),
            move |world| {
                world.step(move |cloud| cloud.row(server).task = None, move |world| world.claim(attempt))
            },
        );
    }

    /// The host names itself in the row, or a move in the migration context. Its figures follow.
    fn claim(&mut self, attempt: Attempt) {
        let Attempt { server, node, call: Call { spec, operation, .. }, .. } = attempt;
        let host = &self.cloud.nodes[node];
        let is_free = |&cell: &usize| {
            let taken =
                host.claimed.iter().filter(|it| it.spec.kind == spec.kind && it.numa_cell == cell).count();
            host.slots_for(spec.kind).is_none_or(|slots| taken < slots[cell])
        };
        let Some(numa_cell) = self.rng.choice(Vec::from_iter((0..2).filter(is_free))) else {
            self.note(Fact::Bounced { server, node, kind: spec.kind });
            return self.fail(attempt);
        };
        self.edit(|cloud| {
            cloud.nodes[node].claimed.push(Guest { server, spec, numa_cell });
            match (operation, spec.kind) {
                (Operation::Boot, _) => cloud.row(server).host = Some(node),
                (Operation::LiveMigrate, Kind::Plain | Kind::Gpu) => {}
                _ => cloud.row(server).has_migration_context = true,
            }
        });
        self.tempt(spec, if operation == Operation::Boot { 10 } else { 1 });
        self.step(move |cloud| save_figures(cloud, node), move |world| world.work(attempt));
    }

    /// The host checks the server's group again, as Nova's do.
    fn work(&mut self, attempt: Attempt) {
        let Attempt { server, node, call: Call { spec, operation, .. }, .. } = attempt;
        let others = self
            .cloud
            .servers
            .iter()
            .enumerate()
            .filter(|(at, it)| *at != server && it.spec.group == spec.group);
        let breaks_group = others.filter_map(|(_, other)| other.host()).any(|host| match spec.group {
            Some(group) => (host == node) == (group == Group::Apart),
            None => false,
        });
        if breaks_group || (self.is_under(Fault::FailedBuild, 0) && self.one_in(3)) {
            return self.fail(attempt);
        }
        let task = match operation {
            Operation::Boot => "spawning",
            Operation::Resize => "resize_migrating",
            Operation::LiveMigrate => "migrating",
            Operation::Evacuate => "rebuild_spawning",
        };
        self.step(move |cloud| cloud.row(server).task = Some(task), move |world| world.arrive(attempt));
    }

    fn arrive(&mut self, Attempt { call, server, node, .. }: Attempt) {
        let Call { spec, source, operation, .. } = call;
        if self.cloud.servers[server].chosen.contains(&node) {
            self.count(match operation {
                Operation::Boot => Outcome::Booted,
                Operation::Resize => Outcome::Resized,
                Operation::LiveMigrate => Outcome::Migrated,
                Operation::Evacuate => Outcome::Evacuated,
            });
        }
        let take_over = move |cloud: &mut Cloud| {
            cloud.row(server).host = Some(node);
            cloud.servers[server].spec = spec;
            cloud.servers[server].chosen.retain(|it| *it == node);
        };
        let finish = move |cloud: &mut Cloud| {
            let row = cloud.row(server);
            (row.vm_state, row.task, row.has_migration_context) = ("active", None, false);
        };
        let free_source = move |cloud: &mut Cloud| {
            let Some(source) = source else { return };
            drop_guest(cloud, source, server);
            save_figures(cloud, source);
            free_allocations(cloud, source, server);
            cloud.hold(MIGRATION + server, Shares::new());
        };
        // After a live migration it is the source that announces the server.
        let announcer = source.filter(|_| operation == Operation::LiveMigrate).unwrap_or(node);
        self.step(take_over, move |world| {
            world.step(finish, move |world| {
                world.cast_from_host("update_instance_info", announcer, server);
                world.step(free_source, move |world| _ = world.conductor.busy.remove(&server));
            });
        });
    }

    fn fail(&mut self, Attempt { call, server, node, alternates }: Attempt) {
        let is_boot = call.operation == Operation::Boot;
        let abort = move |cloud: &mut Cloud| {
            drop_guest(cloud, node, server);
            let row = cloud.row(server);
            row.has_migration_context = false;
            if is_boot {
                (row.host, row.task) = (None, Some("scheduling"));
            }
        };
        let clean_up = move |cloud: &mut Cloud| {
            save_figures(cloud, node);
            free_allocations(cloud, node, server);
        };
        let was_chosen = self.cloud.servers[server].chosen.contains(&node);
        self.step(abort, move |world| {
            world.step(clean_up, move |world| {
                if was_chosen && !alternates.is_empty() {
                    world.count(Outcome::Alternate);
                }
                world.tempt(call.spec, 2);
                world.try_alternates(call, server, alternates);
            });
        });
    }

    pub fn delete(&mut self, server: usize) {
        let node = self.cloud.servers[server].host().expect("it is settled");
        self.conductor.busy.insert(server);
        self.count(Outcome::Deleted);
        self.edit(|cloud| {
            cloud.row(server).task = Some("deleting");
            cloud.servers[server].is_abandoned = true;
        });
        let free = move |cloud: &mut Cloud| {
            drop_guest(cloud, node, server);
            save_figures(cloud, node);
            cloud.hold(server, Shares::new());
        };
        self.step(free, move |world| {
            world.cast_from_host("delete_instance_info", node, server);
            world.tempt(world.cloud.servers[server].spec, 3);
            world.step(move |cloud| cloud.row(server).is_deleted = true, |_| {});
        });
    }

    fn cast_from_host(&mut self, method: &str, node: usize, server: usize) {
        if self.layout.has(Feature::HostCasts) {
            self.fan_out(&cast(
                method,
                json!({"host_name": host_name(node), "instance_uuid": Uuid::Server.of(server)}),
            ));
        }
    }
}
