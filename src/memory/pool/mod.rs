//! The pool of shared buffers. `docs/buffers.md` describes it.
//!
//! A buffer's handles and its loans all share one [`Lease`], so its slot comes back only when the last of them has gone.
//! A reader whose link ends may still be reading. So what it holds is *abandoned*: the pool gets the room back and never
//! touches those pages again. Their file is *retired*, and they go when that has closed and nobody maps it.
//!
//! Any thread may drop a buffer, so the pool has locks. The ledger's comes before the stock's, and neither is held
//! while pages are reserved or freed.

mod arena;
mod borrowed;
mod buffer;
mod files;
mod loans;
mod returns;
mod stock;

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

pub(crate) use arena::{Arena, PoolFile};
pub(crate) use borrowed::BorrowedFile;
pub use buffer::{SharedBuffer, SharedBufferMut};
pub(crate) use files::MOST_FILES;
#[cfg(test)]
pub(crate) use returns::ReturnWord;
pub(crate) use returns::Returns;

use self::{arena::Slot, files::Files, loans::Ledger, stock::Stock};
use crate::{
    Error, ErrorKind, Peer, Result,
    lock::lock,
    log::{Size, first_time, log},
    stats::{Gauge, Stats},
    sys::{cgroup, fork::Birth, headroom, host::page_size, segment::SegmentResult},
};

/// Other processes in the cgroup may be reserving too, so its limit is read again after this many bytes.
const RESERVED_AT_ONCE: usize = 4 << 20;
/// While readers hold buffers, the pool waits for those rather than take the last of a cgroup's memory, which is this
/// fraction of its limit.
const HEADROOM: u64 = 16;
/// The library's own buffers make the pool no larger than this.
const MOST_FOR_SPARES: usize = 4 << 20;

/// Tells the endpoint that a waiter may find room now, or that a file has closed.
pub(crate) type Notify = Arc<dyn Fn() + Send + Sync + std::panic::RefUnwindSafe>;

pub(crate) struct BufferPool {
    limit: usize,
    page: usize,
    stock: Mutex<Stock>,
    ledger: Mutex<Ledger>,
    /// `None` for a private pool, for which nobody waits.
    files: Option<Files>,
    /// Whether somebody waits for room. It changes under the stock's lock.
    is_wanted: AtomicBool,
    is_closed: AtomicBool,
    stats: Arc<Stats>,
    birth: Birth,
}

/// A slot that is in use. Dropping it puts that back.
pub(crate) struct Lease {
    slot: Option<Box<Slot>>,
    pool: Arc<BufferPool>,
}

/// What a pool can give at once.
pub(crate) enum Claim {
    Ready(SharedBufferMut),
    Room(Room),
}

/// Room under the limit for a buffer that has no pages yet.
pub(crate) struct Room {
    pool: Arc<BufferPool>,
    len: usize,
    /// What is booked for it, until a lease takes that over.
    booked: usize,
    freed: Vec<Slot>,
}

/// Taking buffers.
impl BufferPool {
    /// A pool whose buffers local peers can map.
    pub fn shared(limit: usize, stats: Arc<Stats>, notify: Notify) -> Arc<Self> {
        stats.pool_limit.set(limit as u64);
        Self::new(limit, stats, Some(Files::new(notify)))
    }

    /// Warm memory for receives. Their own limits bound it.
    pub fn private(stats: Arc<Stats>) -> Arc<Self> {
        Self::new(isize::MAX as usize, stats, None)
    }

    fn new(limit: usize, stats: Arc<Stats>, files: Option<Files>) -> Arc<Self> {
        let (stock, ledger, is_wanted, is_closed) = Default::default();
        let (limit, birth) = (limit.min(isize::MAX as usize), Birth::now());
        Arc::new(Self { limit, page: page_size(), stock, ledger, files, is_wanted, is_closed, stats, birth })
    }

    /// It makes no system call. `None` if the pool is full: the endpoint is then notified when that may have changed.
    #[inline]
    pub fn claim(self: &Arc<Self>, len: usize) -> Result<Option<Claim>> {
        let pages = (len.saturating_sub(1) | (self.page - 1)).saturating_add(1);
        if pages > self.limit {
            return Err(self.too_large(len));
        }
        let ready = self.reuse(len, pages).or_else(|| self.reclaim(len, pages));
        Ok(ready.map(Claim::Ready).or_else(|| self.claim_room(len, pages).map(Claim::Room)))
    }

    /// A buffer for the library, which can do without. It waits for nothing, and frees nothing of a pool that the
    /// program has made larger than [`MOST_FOR_SPARES`].
    pub fn take_spare(self: &Arc<Self>, len: usize) -> Option<SharedBufferMut> {
        // With few lengths, one collective's buffers suit the next.
        let (pages, limit) = (len.next_power_of_two().max(self.page), self.limit.min(MOST_FOR_SPARES));
        self.reuse(len, pages).or_else(|| self.reclaim(len, pages)).or_else(|| {
            let freed = self.with_stock(|stock| (stock.reserved <= limit).then(|| stock.make_room(pages, limit))?)?;
            Room { pool: self.clone(), len, booked: pages, freed }.fill().ok()?
        })
    }

    #[inline]
    fn reuse(self: &Arc<Self>, len: usize, pages: usize) -> Option<SharedBufferMut> {
        let slot = lock(&self.stock).reuse(pages)?;
        Some(self.lease(slot, len))
    }

    /// Takes back what readers have dropped, until one of those buffers suits. It passes the stock by.
    #[inline]
    fn reclaim(&self, len: usize, pages: usize) -> Option<SharedBufferMut> {
        let mut ledger = lock(&self.ledger);
        let (count, is_wanted) = (ledger.readers().len(), self.is_wanted.load(Relaxed));
        let (first, mut found) = (ledger.cursor.min(count), None);
        let suits = |slot: &Slot| stock::suits(slot.len(), pages) && !slot.arena().is_retired();
        ledger.cursor = (first..count).chain(0..first).find(|&place| {
            ledger.readers()[place].collect_with(is_wanted, |buffer| {
                if found.is_none() {
                    found = buffer.recycle(len, suits);
                }
            });
            found.is_some()
        })?;
        // Or readers would go on ringing. Any other waiter asks again.
        if is_wanted {
            self.restock(|_| ());
        }
        found
    }

    #[cold]
    fn claim_room(self: &Arc<Self>, len: usize, pages: usize) -> Option<Room> {
        let freed = self.with_stock(|stock| {
            stock.make_room(pages, self.limit).or_else(|| {
                self.is_wanted.store(true, Relaxed);
                None
            })
        });
        if freed.is_none() {
            self.collect_all();
        }
        freed.map(|freed| Room { pool: self.clone(), len, booked: pages, freed })
    }

    #[inline]
    fn lease(self: &Arc<Self>, slot: Box<Slot>, len: usize) -> SharedBufferMut {
        SharedBufferMut::leased(Lease { slot: Some(slot), pool: self.clone() }, len)
    }

    #[cold]
    fn too_large(&self, len: usize) -> Error {
        let (len, limit) = (Size(len as u64), Size(self.limit as u64));
        let message = format!("a shared buffer of {len} does not fit the pool's {limit}. Raise NEARWIRE_POOL_LIMIT");
        Error::new(ErrorKind::TooLarge, message)
    }

    /// Why the pool gives no buffer now.
    pub fn explain_lack(&self) -> String {
        let stock = lock(&self.stock);
        let (used, limit) = (Size(stock.in_use() as u64), Size(self.limit as u64));
        match stock.shortages.first_key_value() {
            Some((_, why)) => format!("{used} are in use, and this process {why}"),
            None => format!("{used} of the pool's {limit} (NEARWIRE_POOL_LIMIT) are in use"),
        }
    }

    /// Changes the stock, and then the figure that `nearwire top` shows.
    #[inline]
    fn with_stock<R>(&self, work: impl FnOnce(&mut Stock) -> R) -> R {
        let mut stock = lock(&self.stock);
        let result = work(&mut stock);
        self.gauge().set(stock.reserved as u64);
        result
    }

    fn gauge(&self) -> &Gauge {
        if self.files.is_some() { &self.stats.pool_bytes } else { &self.stats.recv_buffer_bytes }
    }

    /// As [`with_stock`](Self::with_stock), for work that may give a waiter its room.
    #[inline]
    fn restock<R>(&self, work: impl FnOnce(&mut Stock) -> R) -> R {
        let was_wanted = || self.is_wanted.load(Relaxed) && self.is_wanted.swap(false, Relaxed);
        let (result, was_wanted) = self.with_stock(|stock| (work(stock), was_wanted()));
        self.files.iter().filter(|_| was_wanted).for_each(|files| (files.notify)());
        result
    }
}

/// Growing and shrinking.
impl BufferPool {
    /// It leaves `headroom` bytes of the cgroup's free. An error is worded to follow "this process".
    fn new_slot(&self, len: usize, headroom: usize) -> SegmentResult<Slot> {
        let Some(files) = &self.files else { return Slot::private(len) };
        let slot = files.carve(len).or_else(|why| {
            if first_time("private buffer") {
                log!(WARN, "shared buffers are copied to local peers, as this process {why}");
            }
            Slot::private(len)
        })?;
        for at in (0..len).step_by(RESERVED_AT_ONCE) {
            headroom::check_memory(len - at + headroom)?;
            headroom::check_machine(len - at)?;
            let reserved = slot.reserve(at, RESERVED_AT_ONCE.min(len - at));
            reserved.map_err(|error| format!("cannot reserve {}: {error}", Size(len as u64)))?;
        }
        Ok(slot)
    }

    /// The headroom for a new slot, if that could be had once readers have given back what they hold. Otherwise a wait
    /// would never end, so the slot is made now or not at all.
    fn headroom_for(&self, len: usize) -> Option<usize> {
        let lent: u64 = lock(&self.ledger).readers().iter().map(loans::Reader::bytes_held).sum();
        if lent == 0 {
            return None;
        }
        let (free, limit) = match cgroup::tightest_memory() {
            Some(memory) => (memory.free(), memory.limit),
            None => (headroom::available_memory()?, 0),
        };
        let stock = lock(&self.stock);
        // A buffer may be lent to many, and `len` has been booked.
        let to_come = lent.min((stock.in_use() - len) as u64) + (stock.reserved - stock.in_use()) as u64;
        (free + to_come > len as u64 + limit / HEADROOM).then_some((limit / HEADROOM) as usize)
    }

    /// Frees what has lain idle, and has those that wait for the system's memory try again. Call it every second.
    pub fn tick(&self) {
        self.collect_all();
        drop(self.with_stock(Stock::tick));
        if !lock(&self.stock).shortages.is_empty() {
            self.restock(|stock| stock.shortages.clear());
        }
    }

    /// Frees every idle slot. True if there was any.
    pub fn free_unused(&self) -> bool {
        !self.with_stock(Stock::remove_unused).is_empty()
    }

    /// From now on a buffer's pages go as soon as it is dropped.
    pub fn close(&self) {
        if !self.birth.is_inherited() {
            self.is_closed.store(true, Relaxed);
            (0..).map_while(|_| lock(&self.ledger).pop()).for_each(|reader| self.abandon_loans_of(reader));
            self.free_unused();
        }
    }
}

/// Lending buffers to the peer with an index.
impl BufferPool {
    pub fn add_reader(&self, peer: Peer, returns: Returns) {
        lock(&self.ledger).add(peer, returns);
    }

    /// Where the buffer lies, if it is this pool's.
    #[inline]
    pub fn slot_of<'a>(&self, buffer: &'a SharedBuffer) -> Option<&'a Slot> {
        buffer.lease().filter(|lease| std::ptr::eq(&*lease.pool, self)).map(Lease::slot)
    }

    /// Gives the loan's number. `None` if the peer holds as many as it may.
    #[inline]
    pub fn lend(&self, index: u32, buffer: &SharedBuffer) -> Option<u64> {
        let mut ledger = lock(&self.ledger);
        let (reader, is_wanted) = (ledger.reader(index)?, self.is_wanted.load(Relaxed));
        let loan = reader.lend(buffer).or_else(|| reader.collect(is_wanted).then(|| reader.lend(buffer))?)?;
        // The waiter has asked only those for a doorbell that had loans by then.
        if is_wanted {
            reader.collect(true);
        }
        Some(loan as u64)
    }

    /// Ends a loan that the peer has never read.
    pub fn recall(&self, index: u32, loan: u64) -> Option<SharedBuffer> {
        lock(&self.ledger).reader(index)?.recall(loan.try_into().ok()?)
    }

    /// The peers that may map a file which has closed since the last call.
    pub fn readers_to_tell(&self) -> Vec<u32> {
        let has_closed_any = self.files.as_ref().is_some_and(Files::take_news);
        let mut ledger = lock(&self.ledger);
        if has_closed_any { ledger.readers().iter().map(loans::Reader::index).collect() } else { Vec::new() }
    }

    /// Follows a doorbell from the peer.
    pub fn collect_from(&self, index: u32) {
        if self.is_wanted.load(Relaxed) {
            lock(&self.ledger).reader(index).map(|reader| reader.collect(true));
        }
    }

    fn collect_all(&self) {
        let mut ledger = lock(&self.ledger);
        let is_wanted = self.is_wanted.load(Relaxed);
        ledger.readers().iter_mut().for_each(|reader| _ = reader.collect(is_wanted));
    }

    /// The peer's link has ended.
    pub fn remove_reader(&self, index: u32) {
        let reader = lock(&self.ledger).remove(index);
        reader.into_iter().for_each(|reader| self.abandon_loans_of(reader));
    }

    fn abandon_loans_of(&self, mut reader: loans::Reader) {
        reader.collect(false);
        let held = reader.recall_all();
        if !held.is_empty() {
            held.iter().filter_map(SharedBuffer::lease).for_each(|lease| lease.slot().abandon());
            self.restock(|stock| stock.make_stale(|slot, _| slot.arena().is_retired()));
        }
    }
}

impl Claim {
    /// Reserves the buffer's pages if it has none, which may take long. `None` if the system cannot spare them and
    /// readers may give others back: the caller then waits, as for a full pool.
    #[inline]
    pub fn finish(self) -> Result<Option<SharedBufferMut>> {
        match self {
            Self::Ready(buffer) => Ok(Some(buffer)),
            Self::Room(room) => room.fill(),
        }
    }
}

impl Room {
    #[cold]
    pub fn fill(mut self) -> Result<Option<SharedBufferMut>> {
        self.freed.clear();
        let (pool, pages) = (self.pool.clone(), self.booked);
        let headroom = pool.headroom_for(pages);
        let new_slot = || pool.new_slot(pages, headroom.unwrap_or(0));
        match new_slot().or_else(|why| if pool.free_unused() { new_slot() } else { Err(why) }) {
            Ok(slot) => {
                self.booked = 0;
                Ok(Some(pool.lease(Box::new(slot), self.len)))
            }
            Err(why) if headroom.is_some() => {
                drop(self);
                lock(&pool.stock).shortages.insert(pages, why);
                Ok(None)
            }
            Err(why) => Err(Error::new(ErrorKind::System, format!("cannot make a shared buffer: this process {why}"))),
        }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if self.booked > 0 && !self.pool.birth.is_inherited() {
            self.pool.restock(|stock| stock.reserved -= self.booked);
        }
    }
}

impl Lease {
    #[inline]
    fn slot(&self) -> &Slot {
        self.slot.as_ref().expect("a lease has its slot until it is dropped")
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        let pool = &self.pool;
        if let Some(slot) = self.slot.take().filter(|_| !pool.birth.is_inherited()) {
            drop(pool.restock(|stock| stock.put(slot)));
            if pool.is_closed.load(Relaxed) {
                pool.free_unused();
            }
        }
    }
}
