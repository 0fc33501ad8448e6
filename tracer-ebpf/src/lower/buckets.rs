//! Finds a value's histogram bucket. This is [`Buckets::index`] in generated code.

use tracer_common::buckets::{Buckets, HDR_BITS, LogLinear, POWERS_ZERO};

use crate::build::Builder;
use crate::ir::Operand;

pub fn index(b: &Builder, buckets: Buckets, value: Operand) -> Operand {
    let mirrored = |middle: u32, distance| b.add(b.with_sign_of(distance, value), middle);
    match buckets {
        Buckets::Powers => {
            let size = b.abs(value);
            // Only the most negative value is as large as 2⁶³, and it shares the first bucket.
            let size = b.sub(size, b.lshr(size, 63));
            mirrored(POWERS_ZERO, b.add(b.log2(size), b.lshr(b.sub(0, size), 63)))
        }
        Buckets::Linear { low, step, levels } => {
            let level = b.udiv(b.sub(value, low), step);
            b.select(
                value.less(low),
                0,
                b.add(b.select(level.above(levels), levels, level), 1),
            )
        }
        Buckets::LogLinear(scale) => mirrored(scale.middle(), distance(b, scale, b.abs(value))),
        Buckets::Hdr => {
            let shift = b.sub(b.log2(b.or(value, 1 << HDR_BITS)), HDR_BITS);
            let start = b.shl(shift, HDR_BITS);
            let index = b.add(b.add(start, b.lshr(value, b.and(shift, 63))), 1);
            b.and(index, b.xor(b.ashr(value, 63), -1))
        }
    }
}

/// How many buckets from the middle a value of this size is.
fn distance(b: &Builder, scale: LogLinear, size: Operand) -> Operand {
    let LogLinear {
        factor,
        low,
        high,
        steps,
    } = scale;
    b.stable_routine(
        &format!("llquantize_{factor}_{low}_{high}_{steps}"),
        [size],
        |[size]| {
            b.return_if(size.below(scale.power(low)), 0);
            for magnitude in low..=high {
                let end = scale.power(magnitude + 1);
                b.when(size.below(end), || {
                    let step = match end.is_multiple_of(steps.into()) {
                        true => b.udiv(size, end / u64::from(steps)),
                        false => b.udiv(b.mul(size, steps), end),
                    };
                    let first = i64::from(1 + (magnitude - low) * scale.per_magnitude());
                    b.ret(b.add(step, first - i64::from(steps / factor)));
                });
            }
            scale.middle().into()
        },
    )
}
