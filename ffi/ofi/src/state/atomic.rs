//! Atomics: those that the core has, on integers of up to 64 bits, `float` and `double`.

use std::ffi::c_int;

use nearwire::{AtomicOp, ScalarKind};

use super::{
    Lent, Port, Request, Shared,
    access::{cut, until},
    label::Compound,
    report::Ticket,
    send::check_injectable,
};
use crate::{
    abi::*,
    errno::{Errno, Result, refuse},
};

/// libfabric's three families of calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AtomicCall {
    Base,
    Fetch,
    Compare,
}

/// An operation and a type that the provider has.
#[derive(Clone, Copy)]
pub struct Atomic {
    call: AtomicCall,
    op: AtomicOp,
    kind: ScalarKind,
}

impl Atomic {
    /// Operands are copied on both sides, so one operation is kept to this size.
    pub const MOST_BYTES: usize = 16 << 20;

    pub fn new(call: AtomicCall, datatype: c_int, op: c_int) -> Result<Self> {
        let unsupported = Err(Errno(FI_EOPNOTSUPP));
        let kind = match datatype {
            FI_INT8 => ScalarKind::I8,
            FI_UINT8 => ScalarKind::U8,
            FI_INT16 => ScalarKind::I16,
            FI_UINT16 => ScalarKind::U16,
            FI_INT32 => ScalarKind::I32,
            FI_UINT32 => ScalarKind::U32,
            FI_INT64 => ScalarKind::I64,
            FI_UINT64 => ScalarKind::U64,
            FI_FLOAT => ScalarKind::F32,
            FI_DOUBLE => ScalarKind::F64,
            _ => return unsupported,
        };
        let op = match (op, call) {
            (FI_CSWAP, AtomicCall::Compare) => AtomicOp::CompareSwap,
            (_, AtomicCall::Compare) => return unsupported,
            (FI_ATOMIC_READ, AtomicCall::Fetch) => AtomicOp::Load,
            (FI_ATOMIC_WRITE, _) => AtomicOp::Swap,
            (FI_MIN, _) => AtomicOp::Min,
            (FI_MAX, _) => AtomicOp::Max,
            (FI_SUM, _) => AtomicOp::Add,
            _ if matches!(kind, ScalarKind::F32 | ScalarKind::F64) => return unsupported,
            (FI_BAND, _) => AtomicOp::And,
            (FI_BOR, _) => AtomicOp::Or,
            (FI_BXOR, _) => AtomicOp::Xor,
            _ => return unsupported,
        };
        Ok(Self { call, op, kind })
    }

    /// The size of one number.
    pub fn size(self) -> usize {
        self.kind.size()
    }

    pub fn most_numbers(self) -> usize {
        Self::MOST_BYTES / self.size()
    }
}

impl Port {
    /// Lists are in bytes. Those that the operation does not use are ignored.
    pub fn atomic(
        &mut self,
        shared: &mut Shared,
        request: Request,
        Atomic { call, op, kind }: Atomic,
        [operands, expected, results]: [Lent<'_>; 3],
        targets: &[fi_rma_iov],
    ) -> Result {
        let len = if call == AtomicCall::Base { operands.len() } else { results.len() };
        if len > Atomic::MOST_BYTES {
            return Err(refuse(
                FI_EMSGSIZE,
                format_args!("an atomic takes up to {} bytes, not {len}", Atomic::MOST_BYTES),
            ));
        }
        check_injectable(if request.flags & FI_INJECT == 0 { 0 } else { len })?;
        let peer = self.peer_to_access(shared, request, targets, false)?;
        let lists = [
            (op != AtomicOp::Load).then_some(operands.parts()),
            (call == AtomicCall::Compare).then_some(expected.parts()),
            (call != AtomicCall::Base).then_some(results.parts()),
        ];
        let ticket = Ticket::new(request, if call == AtomicCall::Base { FI_WRITE } else { FI_READ });
        self.launch(peer, ticket, Compound::default(), cut(shared, peer, lists, targets)?, |mut raw, piece, word| {
            let ([operands, expected, results], count) = (piece.local, piece.len / kind.size());
            // SAFETY: the memory is lent. The core copies the operands, as an inject needs.
            unsafe { raw.atomic(piece.target, op, kind, count, operands, expected, results, until(request), word) }
        })
    }
}
