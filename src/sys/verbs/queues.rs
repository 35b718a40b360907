//! Completion queues and queue pairs.

use std::{
    io,
    net::Ipv6Addr,
    os::fd::{AsFd, BorrowedFd},
    ptr,
    sync::Arc,
    time::Duration,
};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{
    abi,
    device::Device,
    events::{Event, Watch},
    handle::{Handle, check},
};

/// Soft-RoCE takes 7 to mean for ever.
const RETRIES: u8 = 6;

/// A completion queue with its channel, which the queue pairs of an endpoint share.
pub struct CompletionQueue {
    /// Dropped first, so that it hears nothing of a later queue at the same address.
    watch: Arc<Watch>,
    completions: Handle<abi::Cq>,
    channel: Handle<abi::CompChannel>,
    poll: abi::PollCq,
    notify: abi::ReqNotifyCq,
    post_receive: abi::PostRecv,
    post_send: abi::PostSend,
    pub device: Arc<Device>,
}

impl CompletionQueue {
    pub fn new(device: &Arc<Device>, len: usize) -> io::Result<Self> {
        let (library, context) = (device.library, device.context.as_ptr());
        let table = device.operations();
        let (Some(poll), Some(notify), Some(post_receive), Some(post_send)) =
            (table.poll_cq, table.req_notify_cq, table.post_recv, table.post_send)
        else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        // Or all ranks of a node would share one interrupt.
        let vector = (std::process::id() % table.num_comp_vectors.max(1) as u32) as i32;
        let _placeholders = crate::sys::descriptor::occupy_standard_streams();
        // SAFETY: each object is made from live ones, and is declared, and so dropped, before them.
        let queue = unsafe {
            let channel = Handle::new((library.ibv_create_comp_channel)(context), library.ibv_destroy_comp_channel)?;
            let queue = (library.ibv_create_cq)(context, len as i32, ptr::null_mut(), channel.as_ptr(), vector);
            let completions = Handle::new(queue, library.ibv_destroy_cq)?;
            let (watch, device) = (device.watches.add(completions.as_ptr())?, device.clone());
            CompletionQueue { watch, completions, channel, poll, notify, post_receive, post_send, device }
        };
        fcntl(queue.channel(), FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(queue)
    }

    /// They get new input at the first completion after [`Self::arm`], and with each [event](Self::take_events).
    ///
    /// They may stay readable, so they suit only a wait for new input.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 3] {
        [self.channel(), self.device.event_stream(), self.watch.doorbell.as_fd()]
    }

    pub fn take_events(&self) -> Vec<Event> {
        self.device.take_events(&self.watch)
    }

    fn channel(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is live, and owns the descriptor.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }

    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: the queue is live.
        check(unsafe { (self.notify)(self.completions.as_ptr(), 0) })
    }

    /// Empties the channel, and says whether it had fired.
    pub fn has_fired(&self) -> bool {
        let (library, mut queue, mut context) = (self.device.library, ptr::null_mut(), ptr::null_mut());
        let mut fired = false;
        // SAFETY: the channel is live and does not block, and names our queue.
        unsafe {
            while (library.ibv_get_cq_event)(self.channel.as_ptr(), &mut queue, &mut context) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
                fired = true;
            }
        }
        fired
    }

    /// Says how many entries it has filled.
    pub fn poll(&self, batch: &mut [abi::Wc]) -> io::Result<usize> {
        let _no_events = self.device.hold_off_events();
        // SAFETY: the queue is live, and the batch has room for that many.
        let count = unsafe { (self.poll)(self.completions.as_ptr(), batch.len() as i32, batch.as_mut_ptr()) };
        usize::try_from(count).map_err(|_| io::Error::other("the completion queue failed"))
    }
}

/// How a queue pair reaches its peer.
pub struct Path {
    pub port: u8,
    pub partition_index: u16,
    pub lid: u16,
    /// Our GID's index and the peer's GID, where packets carry a global route header.
    pub global: Option<(u8, Ipv6Addr)>,
    pub mtu: u32,
    pub traffic_class: u8,
    pub service_level: u8,
    pub queue_pair: u32,
    pub send_sequence: u32,
    pub receive_sequence: u32,
    /// How many reads the peer serves at once.
    pub reads: u8,
    /// How long the peer's NIC may stay silent.
    pub timeout: Duration,
}

/// One end of a reliable connection.
pub struct QueuePair {
    pub number: u32,
    pub max_inline: usize,
    pair: Handle<abi::Qp>,
    shared: Arc<CompletionQueue>,
}

impl QueuePair {
    pub fn new(shared: &Arc<CompletionQueue>, sends: usize, receives: usize) -> io::Result<QueuePair> {
        let (device, completions) = (&shared.device, shared.completions.as_ptr());
        let create = |max_inline_data| {
            let mut wanted = abi::QpInitAttr {
                send_cq: completions,
                recv_cq: completions,
                max_send_wr: sends as u32,
                max_recv_wr: receives as u32,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data,
                qp_type: abi::QPT_RC,
                ..Default::default()
            };
            // SAFETY: the pair is made from live objects, which `shared` keeps for longer than the pair.
            unsafe {
                let pair = (device.library.ibv_create_qp)(device.domain.as_ptr(), &mut wanted);
                let pair = Handle::new(pair, device.library.ibv_destroy_qp)?;
                // Its provider in rdma-core 47 to 56.0 corrupts what is sent inline.
                let max_inline = if device.is_broadcoms() { 0 } else { wanted.max_inline_data };
                io::Result::Ok(QueuePair {
                    number: (*pair.as_ptr()).qp_num,
                    max_inline: max_inline as usize,
                    pair,
                    shared: shared.clone(),
                })
            }
        };
        // No verb tells how much a NIC takes inline.
        create(160).or_else(|_| create(96)).or_else(|_| create(48)).or_else(|_| create(0))
    }

    /// How many reads a pair on this device serves at once.
    pub fn reads_served(&self) -> u8 {
        self.shared.device.attributes.max_qp_rd_atom.clamp(0, 16) as u8
    }

    pub fn connect(&self, path: &Path) -> io::Result<()> {
        let (sgid_index, gid) = path.global.unwrap_or((0, Ipv6Addr::UNSPECIFIED));
        let mut settings = abi::QpAttr {
            port_num: path.port,
            pkey_index: path.partition_index,
            qp_access_flags: abi::ACCESS_REMOTE_READ | abi::ACCESS_REMOTE_WRITE,
            ah_attr: abi::AhAttr {
                dgid: gid.octets(),
                sgid_index,
                hop_limit: 64,
                traffic_class: path.traffic_class,
                sl: path.service_level,
                dlid: path.lid,
                is_global: path.global.is_some().into(),
                port_num: path.port,
                ..Default::default()
            },
            path_mtu: (path.mtu / 128).max(2).ilog2(),
            dest_qp_num: path.queue_pair,
            rq_psn: path.receive_sequence,
            sq_psn: path.send_sequence,
            max_dest_rd_atomic: self.reads_served(),
            max_rd_atomic: self.shared.device.attributes.max_qp_init_rd_atom.clamp(0, path.reads.into()) as u8,
            timeout: timeout_code(path.timeout),
            retry_cnt: RETRIES,
            // Credits keep a receive posted for every packet, so these retries, 41 ms apart, should never be needed.
            rnr_retry: RETRIES,
            min_rnr_timer: 24,
            ..Default::default()
        };
        let to_receive = abi::QP_AV | abi::QP_PATH_MTU | abi::QP_DEST_QPN | abi::QP_RQ_PSN;
        let to_send = abi::QP_TIMEOUT | abi::QP_RETRY_CNT | abi::QP_RNR_RETRY | abi::QP_SQ_PSN;
        self.enter(abi::QPS_INIT, &mut settings, abi::QP_PKEY_INDEX | abi::QP_PORT | abi::QP_ACCESS_FLAGS)?;
        self.enter(abi::QPS_RTR, &mut settings, to_receive | abi::QP_MAX_DEST_RD_ATOMIC | abi::QP_MIN_RNR_TIMER)?;
        self.enter(abi::QPS_RTS, &mut settings, to_send | abi::QP_MAX_QP_RD_ATOMIC)
    }

    /// Stops the pair. Whatever is posted completes as flushed.
    pub fn halt(&self) -> io::Result<()> {
        self.enter(abi::QPS_ERR, &mut abi::QpAttr::default(), 0)
    }

    /// The sequence number of the next packet that the pair would take.
    pub fn receive_sequence(&self) -> io::Result<u32> {
        let (mut settings, query) = (abi::QpAttr::default(), self.shared.device.library.ibv_query_qp);
        // SAFETY: the pair is live, and the call only fills the two structs.
        check(unsafe { query(self.pair.as_ptr(), &mut settings, abi::QP_RQ_PSN, &mut abi::QpInitAttr::default()) })?;
        Ok(settings.rq_psn)
    }

    fn enter(&self, state: u32, settings: &mut abi::QpAttr, mask: i32) -> io::Result<()> {
        settings.qp_state = state;
        let modify = self.shared.device.library.ibv_modify_qp;
        // SAFETY: the pair is live, and the settings hold no pointers.
        check(unsafe { modify(self.pair.as_ptr(), settings, mask | abi::QP_STATE) })
    }

    /// Posts receives, given as identifier and buffer, in chains. The pair must be connected.
    ///
    /// # Safety
    /// Each buffer must be left to the NIC until its completion, or until the pair is dropped.
    pub unsafe fn post_receives(&self, mut buffers: impl Iterator<Item = (u64, abi::Sge)>) -> io::Result<()> {
        let mut chain = [(abi::RecvWr::default(), abi::Sge::default()); 16];
        loop {
            let mut head = ptr::null_mut();
            for ((request, place), (wr_id, buffer)) in chain.iter_mut().zip(&mut buffers) {
                *place = buffer;
                *request = abi::RecvWr { wr_id, next: head, sg_list: place, num_sge: 1 };
                head = request;
            }
            if head.is_null() {
                return Ok(());
            }
            // SAFETY: the chain is well formed and outlives the call; the caller answers for the buffers.
            check(unsafe { (self.shared.post_receive)(self.pair.as_ptr(), head, &mut ptr::null_mut()) })?;
        }
    }

    /// Posts the requests, each with its buffer, as one chain: the NIC's doorbell rings once.
    ///
    /// # Safety
    /// Each buffer must be left to the NIC until its request, or a later one, completes, or the pair is dropped.
    pub unsafe fn post(&self, chain: &mut [(abi::SendWr, abi::Sge)]) -> io::Result<()> {
        let mut head = ptr::null_mut();
        for (request, buffer) in chain.iter_mut().rev() {
            // Some NICs read a length of zero as 2 GiB. Intel's provider looks at the entry even if it is not counted.
            (request.next, request.num_sge) = (head, (buffer.length > 0).into());
            request.sg_list = buffer;
            head = request;
        }
        // SAFETY: the chain is well formed and outlives the call; the caller answers for the buffers.
        check(unsafe { (self.shared.post_send)(self.pair.as_ptr(), head, &mut ptr::null_mut()) })
    }
}

/// The least code, which stands for 4.096 µs × 2^code a try, with which all the tries together outlast `timeout`.
fn timeout_code(timeout: Duration) -> u8 {
    (14..31).find(|code| Duration::from_nanos(4096 << code) * u32::from(RETRIES + 1) >= timeout).unwrap_or(31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nic_retries_for_at_least_the_timeout() {
        assert_eq!([0, 1, 30, u64::MAX].map(|seconds| timeout_code(Duration::from_secs(seconds))), [14, 16, 20, 31]);
    }
}
