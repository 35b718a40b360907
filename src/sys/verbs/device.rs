//! Open devices, and their ports.

use std::{
    ffi::{CStr, c_void},
    fs, io,
    net::Ipv6Addr,
    sync::{Arc, Mutex, Weak},
};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{
    abi,
    events::Watches,
    handle::{Handle, check},
    library::Library,
};
use crate::{lock::lock, sys::descriptor::occupy_standard_streams};

/// The bit of a partition key without which its holder reaches only those that have it.
pub const FULL_MEMBER: u16 = 0x8000;
/// The key of a subnet that is not partitioned, and the only one on Ethernet.
pub const DEFAULT_PARTITION: u16 = 0xffff;
/// A port offers no more partitions than this.
const MOST_PARTITIONS: usize = 4;
/// Each entry of a table of partitions costs a command to the firmware, so a gap this long is taken for its end.
const LONGEST_GAP: u16 = 8;

/// An open device with its protection domain. A process opens each once, so a registration serves all its endpoints.
pub struct Device {
    pub name: String,
    pub attributes: abi::DeviceAttr,
    pub library: &'static Library,
    pub(super) watches: Watches,
    pub(super) domain: Handle<c_void>,
    pub(super) context: Handle<abi::Context>,
}

/// A port as it is now.
pub struct Port {
    pub number: u8,
    pub active: bool,
    pub ethernet: bool,
    /// Whether packets need a global route header even inside the subnet.
    pub needs_route_header: bool,
    pub lid: u16,
    pub mtu: u32,
    pub max_message: usize,
    pub gigabits: u32,
    /// What the site has set for all of its traffic.
    pub traffic_class: u8,
    /// The usable addresses, with their indices: those of RoCE v2 on Ethernet, the first on InfiniBand.
    pub gids: Vec<(u8, Ipv6Addr)>,
    /// The partition keys, with their indices, best first.
    pub partitions: Vec<(u16, u16)>,
}

impl Device {
    /// The name of each device, and the device or why it cannot be used.
    #[allow(clippy::type_complexity)]
    pub fn all() -> Result<Vec<(String, Result<Arc<Device>, String>)>, String> {
        static OPEN: Mutex<Vec<Weak<Device>>> = Mutex::new(Vec::new());
        let library = Library::get()?;
        let mut open = lock(&OPEN);
        open.retain(|device| device.upgrade().is_some_and(|device| !device.is_inherited() && !device.has_failed()));
        let (mut count, _placeholders) = (0, occupy_standard_streams());
        // SAFETY: `count` is a valid place for the length.
        let list = unsafe { (library.ibv_get_device_list)(&mut count) };
        if list.is_null() {
            return match io::Error::last_os_error() {
                // The kernel has no RDMA support, or hides it.
                error if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::ENOENT)) => Ok(Vec::new()),
                error => Err(format!("cannot list the RDMA devices: {error}")),
            };
        }
        let devices = (0..count as usize).map(|index| {
            // SAFETY: the list holds `count` devices, each with a terminated name.
            let (entry, name) = unsafe { (&**list.add(index), CStr::from_ptr((**list.add(index)).name.as_ptr())) };
            let name = name.to_string_lossy().into_owned();
            if entry.transport_type != abi::TRANSPORT_IB {
                return (name, Err("it is neither InfiniBand nor RoCE".into()));
            }
            if let Some(device) = open.iter().filter_map(Weak::upgrade).find(|device| device.name == name) {
                return (name, Ok(device));
            }
            // SAFETY: the entry is live until the list is freed.
            let device = unsafe { Device::open(library, *list.add(index), &name) }.map(Arc::new);
            open.extend(device.iter().map(Arc::downgrade));
            (name, device.map_err(|error| format!("cannot open it ({error}); check access to /dev/infiniband")))
        });
        let devices = devices.collect();
        // SAFETY: open devices outlive the list, and nothing else refers to it.
        unsafe { (library.ibv_free_device_list)(list) };
        Ok(devices)
    }

    unsafe fn open(library: &'static Library, entry: *mut abi::Device, name: &str) -> io::Result<Device> {
        let mut attributes = abi::DeviceAttr::default();
        // Before the driver makes its first queue.
        library.fork_keeps_pages();
        // SAFETY: the caller gives a live entry. The domain is declared, and so dropped, before the context.
        let device = unsafe {
            let context = Handle::new((library.ibv_open_device)(entry), library.ibv_close_device)?;
            check((library.ibv_query_device)(context.as_ptr(), &mut attributes))?;
            let domain = Handle::new((library.ibv_alloc_pd)(context.as_ptr()), library.ibv_dealloc_pd)?;
            Device { name: name.into(), attributes, library, watches: Watches::default(), domain, context }
        };
        fcntl(device.event_stream(), FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(device)
    }

    pub(super) fn is_broadcoms(&self) -> bool {
        self.attributes.vendor_id == 0x14e4
    }

    pub fn firmware(&self) -> String {
        let bytes = self.attributes.fw_ver.iter().take_while(|&&byte| byte != 0).map(|byte| byte.to_ne_bytes()[0]);
        String::from_utf8_lossy(&Vec::from_iter(bytes)).into()
    }

    /// Whether this process is a fork of the one that opened the device.
    pub fn is_inherited(&self) -> bool {
        self.context.is_inherited()
    }

    /// The provider's entry points for the data path, which `verbs.h` calls from inline functions.
    pub(super) fn operations(&self) -> abi::Context {
        // SAFETY: the context is live, and its table does not change.
        unsafe { *self.context.as_ptr() }
    }

    pub fn ports(&self) -> io::Result<Vec<Port>> {
        let query = |number| {
            let mut port = abi::PortAttr::default();
            // SAFETY: the context is live, and `port` is at least as large as the library's structure.
            check(unsafe { (self.library.ibv_query_port)(self.context.as_ptr(), number, &mut port) }).map(|()| port)
        };
        let ports = (1..=self.attributes.phys_port_cnt).map(query).collect::<io::Result<Vec<_>>>()?;
        let table = self.gid_table(ports.iter().map(|port| port.gid_tbl_len as usize).sum());
        let describe = |(port, number): (&abi::PortAttr, u8)| {
            let (ethernet, active) = (port.link_layer == abi::LINK_LAYER_ETHERNET, port.state == abi::PORT_ACTIVE);
            let keys = self.partition_keys(number, if active && !ethernet { port.pkey_tbl_len } else { 0 });
            let gids = match &table {
                _ if !ethernet => self.gid(number, 0).into_iter().collect(),
                Some(table) => table
                    .iter()
                    .filter(|entry| entry.port_num == number.into() && entry.gid_type == abi::GID_TYPE_ROCE_V2)
                    .filter_map(|entry| Some((entry.gid_index.try_into().ok()?, entry.gid.into())))
                    .collect(),
                None => self.roce_gids_from_sysfs(number),
            };
            Port {
                number,
                active,
                ethernet,
                needs_route_header: ethernet || port.flags & abi::QPF_GRH_REQUIRED != 0,
                lid: port.lid,
                mtu: 128 << port.active_mtu.clamp(abi::MTU_256, abi::MTU_4096),
                max_message: port.max_msg_sz as usize,
                gigabits: gigabits(port.active_width, port.active_speed),
                traffic_class: self.traffic_class(number),
                gids,
                partitions: best_partitions(keys),
            }
        };
        Ok(ports.iter().zip(1..=u8::MAX).map(describe).collect())
    }

    fn traffic_class(&self, port: u8) -> u8 {
        let read = |path: String| fs::read_to_string(path).unwrap_or_default();
        default_traffic_class(
            &read(format!("/sys/class/infiniband/{}/tc/{port}/traffic_class", self.name)),
            &read(format!("/sys/kernel/config/rdma_cm/{}/ports/{port}/default_roce_tos", self.name)),
        )
    }

    fn gid_table(&self, capacity: usize) -> Option<Vec<abi::GidEntry>> {
        let query = self.library._ibv_query_gid_table?;
        let mut table = vec![abi::GidEntry::default(); capacity];
        // SAFETY: the table has room for `capacity` entries of the stated size.
        let count =
            unsafe { query(self.context.as_ptr(), table.as_mut_ptr(), capacity, 0, size_of::<abi::GidEntry>()) };
        table.truncate(count.try_into().ok()?);
        Some(table)
    }

    fn gid(&self, port: u8, index: u8) -> Option<(u8, Ipv6Addr)> {
        let mut gid = [0; 2];
        // SAFETY: the context is live, and `gid` has the size and alignment of `union ibv_gid`.
        check(unsafe { (self.library.ibv_query_gid)(self.context.as_ptr(), port, index.into(), &mut gid) }).ok()?;
        let [prefix, interface] = gid.map(|half| u128::from(u64::from_be(half)));
        Some((index, Ipv6Addr::from(prefix << 64 | interface)))
    }

    fn partition_keys(&self, port: u8, count: u16) -> impl Iterator<Item = (u16, u16)> {
        (0..count).filter_map(move |index| {
            let mut key = 0;
            // SAFETY: the context is live, and `key` is a place for the answer.
            let code = unsafe { (self.library.ibv_query_pkey)(self.context.as_ptr(), port, index.into(), &mut key) };
            (code == 0).then_some((index, u16::from_be(key)))
        })
    }

    /// For a library too old to give the table with its types.
    fn roce_gids_from_sysfs(&self, port: u8) -> Vec<(u8, Ipv6Addr)> {
        let types = format!("/sys/class/infiniband/{}/ports/{port}/gid_attrs/types", self.name);
        let is_v2 = |index: &u8| fs::read_to_string(format!("{types}/{index}")).is_ok_and(|it| it.trim() == "RoCE v2");
        (0..=u8::MAX).filter(is_v2).filter_map(|index| self.gid(port, index)).collect()
    }
}

/// NVIDIA's driver has a class for all of a port's traffic, before its rules for single flows. Other sites set the one
/// that the kernel's RDMA connection manager uses.
fn default_traffic_class(of_driver: &str, of_manager: &str) -> u8 {
    let global = of_driver.lines().find_map(|line| line.strip_prefix("Global tclass="));
    global.unwrap_or(of_manager).trim().parse().unwrap_or(0)
}

/// Where a subnet is shared out among tenants, index 0 often holds a limited key, which reaches only its managers.
fn best_partitions(table: impl Iterator<Item = (u16, u16)>) -> Vec<(u16, u16)> {
    let mut keys: Vec<(u16, u16)> = Vec::new();
    for (index, key) in table {
        if key & !FULL_MEMBER != 0 {
            keys.push((index, key));
        } else if index - keys.last().map_or(0, |&(last, _)| last) >= LONGEST_GAP {
            break;
        }
    }
    keys.sort_by_key(|(_, key)| key & FULL_MEMBER == 0);
    keys.truncate(MOST_PARTITIONS);
    if keys.is_empty() { vec![(0, DEFAULT_PARTITION)] } else { keys }
}

/// The nominal rate, from the one-bit codes for the number of lanes and the speed of each.
fn gigabits(width: u8, speed: u8) -> u32 {
    let pick = |table: &[u32], code: u8| table.get(code.trailing_zeros() as usize).copied().unwrap_or(1);
    pick(&[1, 4, 8, 12, 2], width) * pick(&[25, 50, 100, 100, 140, 250, 500, 1000], speed) / 10
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_follow_lanes_and_speed() {
        assert_eq!([gigabits(2, 32), gigabits(2, 128), gigabits(16, 64), gigabits(1, 1)], [100, 400, 100, 2]);
    }

    #[test]
    fn a_ports_class_is_its_drivers_or_else_the_connection_managers() {
        let rule = "src_ip=10.0.0.2,tclass=40\n";
        let files = [(&*format!("Global tclass=106\n{rule}"), "96\n"), (rule, "96\n"), ("", "")];
        assert_eq!(files.map(|(driver, manager)| default_traffic_class(driver, manager)), [106, 96, 0]);
    }

    #[test]
    fn full_partitions_come_first_and_empty_entries_never() {
        assert_eq!(best_partitions((0..).zip([0x7fff, 0x8000, 0x800c, 0])), [(2, 0x800c), (0, 0x7fff)]);
        assert_eq!(best_partitions((0..).zip([0, 0])), [(0, 0xffff)]);
        let mut table = (0..128).map(|index| (index, if index == 8 { 0x8001 } else { 0 }));
        assert_eq!((best_partitions(&mut table), table.len()), (vec![(8, 0x8001)], 111));
    }

    #[test]
    #[ignore = "needs a RoCE device: run it under tools/rdma-guest"]
    fn the_table_of_partitions_can_be_read() {
        let device = Device::all().unwrap().remove(0).1.unwrap();
        assert_eq!(device.partition_keys(1, 2).collect::<Vec<_>>(), [(0, DEFAULT_PARTITION)]);
    }

    #[test]
    #[ignore = "needs a RoCE device: run it under tools/rdma-guest"]
    fn old_libraries_find_the_same_addresses() {
        let device = Device::all().unwrap().remove(0).1.unwrap();
        let port = device.ports().unwrap().remove(0);
        assert!(!port.gids.is_empty());
        assert_eq!(device.roce_gids_from_sysfs(port.number), port.gids);
    }
}
